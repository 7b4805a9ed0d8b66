package wire

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/time/rate"
)

const (
	openTimeout = 10 * time.Second
	// How long a closing channel may take to deliver what is queued.
	lingerTimeout = 5 * time.Second
	// Closing a connection drops what it has not sent.
	evictionDelay = time.Second
	maxQueued     = 4096 // packets
)

// A Line is a protocol of lasting channels. Every field is required.
type Line struct {
	Protocol  protocol.ID
	MaxPacket int  // bytes
	MaxQueue  int  // bytes waiting to be sent; more closes the channel
	Opens     Rate // of channels
	Packets   Rate // received on one channel; a faster sender is slowed down
}

// Serve accepts channels on h, and closes each when its handler returns.
func (l Line) Serve(h host.Host, guard Guard, handle func(*Channel)) {
	var relayed movers
	serve(h, l.Protocol+moveSuffix, l.Opens, openTimeout, guard, relayed.accept)
	serve(h, l.Protocol, l.Opens, openTimeout, guard, func(_ context.Context, stream network.Stream) error {
		stream, ticket, forget := relayed.enrol(stream)
		defer forget()
		if err := (Packet{Kind: kindAccept, Header: ticket}).write(stream); err != nil {
			return err
		}
		channel := l.start(ownerOf(h), stream)
		defer channel.Close(nil)
		handle(channel)
		return nil
	})
}

// Open opens a channel, or returns the other peer's refusal. The caller must close it.
func (l Line) Open(ctx context.Context, h host.Host, to peer.ID) (*Channel, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	stream, err := newStream(ctx, h, to, l.Protocol)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	answer, err := await(stream, kindAccept, 0)
	if err != nil {
		_ = stream.Reset()
		return nil, err
	}
	if len(answer.Header) == 0 {
		return l.start(ownerOf(h), stream), nil
	}
	relayed := newMovable(stream)
	channel := l.start(ownerOf(h), relayed)
	channel.owner.Go(func() { relayed.moveWhenDirect(h, l.Protocol, answer.Header, channel.done) })
	return channel, nil
}

// ErrClosed is why a channel ended when one end simply closed it.
var ErrClosed = errors.New("the connection closed")

// A Channel carries packets both ways, in order. One goroutine must keep calling Receive; any may Send.
type Channel struct {
	line    Line
	owner   owner
	stream  network.Stream
	reader  *bufio.Reader
	pace    *rate.Limiter
	pulse   pulse
	queue   chan Packet
	queued  atomic.Int64 // bytes
	closing sync.Once
	done    chan struct{}
	cause   error // set before done closes
}

func (l Line) start(o owner, stream network.Stream) *Channel {
	_ = stream.SetDeadline(time.Time{})
	c := &Channel{
		line:   l,
		owner:  o,
		stream: stream,
		pace:   rate.NewLimiter(rate.Limit(l.Packets.PerSecond), l.Packets.Burst),
		queue:  make(chan Packet, maxQueued),
		done:   make(chan struct{}),
	}
	c.reader = bufio.NewReaderSize(countingReader{stream, &c.pulse.heardBytes}, 8192)
	c.owner.Go(c.writeQueued)
	c.owner.Go(c.beat)
	return c
}

// Peer is the other end.
func (c *Channel) Peer() peer.ID { return c.stream.Conn().RemotePeer() }

// Conn is the connection under the channel.
func (c *Channel) Conn() network.Conn { return c.stream.Conn() }

// Done is closed when the channel ends.
func (c *Channel) Done() <-chan struct{} { return c.done }

// Err is nil while the channel is open, and then says why it ended.
func (c *Channel) Err() error {
	select {
	case <-c.done:
		return c.cause
	default:
		return nil
	}
}

// SendPacket queues a packet and never blocks. A packet is lost only together with its channel.
func (c *Channel) SendPacket(packet Packet) {
	if c.queued.Add(int64(packet.size())) <= int64(c.line.MaxQueue) {
		select {
		case c.queue <- packet:
			return
		default:
		}
	}
	c.abort(errors.New("the peer reads too slowly"))
}

// Send queues a packet with a JSON header.
func (c *Channel) Send(kind Kind, header any) {
	packet, err := NewPacket(kind, header, nil)
	if err != nil {
		c.Close(err)
		return
	}
	c.SendPacket(packet)
}

// Receive returns the next packet, or why the channel ended: the other end's Refusal, if it gave one.
func (c *Channel) Receive() (Packet, error) {
	c.pulse.handling.Store(false)
	defer c.pulse.handling.Store(true)
	for {
		if !c.pace.Allow() {
			time.Sleep(c.pace.Reserve().Delay())
		}
		packet, err := readPacket(c.reader, c.stream.Scope(), c.line.MaxPacket)
		switch {
		case CodeOf(err) != "":
			c.Close(err)
		case errors.Is(err, io.EOF):
			c.abort(ErrClosed)
		case err != nil:
			c.abort(fmt.Errorf("%w: %w", ErrClosed, err))
		case packet.Kind == kindRefusal:
			c.abort(packet.refusal())
		}
		if err := c.Err(); err != nil {
			return Packet{}, err
		}
		if packet.Kind >= FirstKind {
			return packet, nil
		}
		c.hearPulse(packet)
	}
}

// Close delivers what is queued, then the reason if there is one, and ends the channel.
func (c *Channel) Close(reason error) {
	c.closing.Do(func() {
		c.cause = ErrClosed
		if reason != nil {
			c.cause = reason
			select {
			case c.queue <- refusalPacket(reason):
			default:
			}
		}
		_ = c.stream.SetReadDeadline(time.Now())
		_ = c.stream.SetWriteDeadline(time.Now().Add(lingerTimeout))
		close(c.done)
	})
}

// Evict is Close for a peer that must not keep its connection, since a copy of a folder shares the original's peer ID.
func (c *Channel) Evict(reason error) {
	c.Close(reason)
	time.AfterFunc(evictionDelay, func() { _ = c.stream.Conn().Close() })
}

func (c *Channel) abort(cause error) {
	c.closing.Do(func() {
		c.cause = cause
		close(c.done)
		c.owner.Go(func() { _ = c.stream.Reset() }) // It can wait on a full connection, and senders must not.
	})
}

func (c *Channel) writeQueued() {
	defer func() { _ = c.stream.Close() }()
	for {
		var packet Packet
		select {
		case packet = <-c.queue:
		case <-c.done:
			select {
			case packet = <-c.queue:
			default:
				return
			}
		}
		if err := packet.write(c.stream); err != nil {
			// The reader meets the same failure, after any refusal that the peer sent first.
			_ = c.stream.SetReadDeadline(time.Now().Add(lingerTimeout))
			<-c.done
			return
		}
		c.queued.Add(-int64(packet.size()))
	}
}

// Expect reads the next packet, which must be of that kind and come within so long.
func (c *Channel) Expect(kind Kind, within time.Duration, message any) error {
	late := time.AfterFunc(within, func() { c.Close(Refuse(Invalid, "no request came within %s", within)) })
	defer late.Stop()
	packet, err := c.Receive()
	if err != nil {
		return err
	}
	if packet.Kind != kind {
		return Refuse(Invalid, "the first packet must be of kind %d", kind)
	}
	return packet.Decode(message)
}
