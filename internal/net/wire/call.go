package wire

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// A Call is a protocol of one JSON request and one JSON reply.
type Call[Request, Reply any] struct {
	Protocol   protocol.ID
	MaxRequest int // bytes
	MaxReply   int
	Timeout    time.Duration
	Rate       Rate
	// MaxAtOnce bounds the replies being made and sent, for all peers together. It is the only optional field.
	MaxAtOnce int
}

const defaultAtOnce = 256

// A Guard decides whether a peer may use a protocol, before any of its bytes are read. Nil admits everyone.
type Guard func(ctx context.Context, from peer.ID) error

// Body travels as raw bytes beside the JSON of the request or reply that embeds it.
type Body struct {
	Bytes []byte `json:"-"`
}

func (b *Body) body() *[]byte { return &b.Bytes }

type withBody interface{ body() *[]byte }

// Serve answers the call on h. The handler's error goes to the caller as a Refusal.
func (c Call[Request, Reply]) Serve(h host.Host, guard Guard, handle func(ctx context.Context, from peer.ID, request Request) (Reply, error)) {
	turns := newTurns(cmp.Or(c.MaxAtOnce, defaultAtOnce))
	serve(h, c.Protocol, c.Rate, c.Timeout, guard, func(ctx context.Context, stream network.Stream) error {
		request, err := receive[Request](stream, c.MaxRequest)
		if err != nil {
			return err
		}
		from := stream.Conn().RemotePeer()
		if err := turns.take(from); err != nil {
			return err
		}
		defer turns.give(from)
		reply, err := handle(ctx, from, request)
		if err != nil {
			return err
		}
		if err := send(stream, &reply); err != nil {
			return err
		}
		return stream.Close()
	})
}

// Do makes the call.
func (c Call[Request, Reply]) Do(ctx context.Context, h host.Host, to peer.ID, request Request) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	stream, err := newStream(ctx, h, to, c.Protocol)
	if err != nil {
		return reply, err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	// A peer may refuse without reading, which over TCP leaves a long write waiting for ever, and over QUIC fails it.
	var writing sync.WaitGroup
	writing.Go(func() { _ = send(stream, &request) })
	if reply, err = receive[Reply](stream, c.MaxReply); err != nil {
		_ = stream.Reset()
	}
	writing.Wait()
	_ = stream.Close()
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return reply, err
}

func newStream(ctx context.Context, h host.Host, to peer.ID, id protocol.ID) (network.Stream, error) {
	stream, err := h.NewStream(network.WithAllowLimitedConn(ctx, "relayed peers are members too"), to, id)
	return stream, busyIfLimited(explainUnsupported(h, to, err))
}

// serve is how every handler opens: deadline, rate, guard. If handle succeeds, it has taken over the stream.
func serve(h host.Host, id protocol.ID, rate Rate, timeout time.Duration, guard Guard, handle func(context.Context, network.Stream) error) {
	limiter, open := NewLimiter(rate), ownerOf(h).Context()
	h.SetStreamHandler(id, func(stream network.Stream) {
		ctx, cancel := context.WithTimeout(open, timeout)
		defer cancel()
		_ = stream.SetDeadline(time.Now().Add(timeout))
		from := stream.Conn().RemotePeer()
		err := limiter.Take(from, time.Now())
		if err == nil && guard != nil {
			err = guard(ctx, from)
		}
		if err == nil {
			err = handle(ctx, stream)
		}
		if err != nil && open.Err() != nil { // The caller must see a peer that is gone, and not one that refuses.
			_ = stream.Reset()
		} else if err != nil {
			_ = refusalPacket(err).write(stream)
			_ = stream.Close()
		}
	})
}

func send(stream network.Stream, message any) error {
	var body []byte
	if carrier, ok := message.(withBody); ok {
		body = *carrier.body()
	}
	packet, err := NewPacket(FirstKind, message, body)
	if err != nil {
		return err
	}
	return packet.write(stream)
}

// await returns the next packet, which must be of that kind, or the refusal that comes in its place.
func await(stream network.Stream, kind Kind, limit int) (Packet, error) {
	packet, err := readPacket(stream, stream.Scope(), limit)
	if err == nil {
		err = packet.refusal()
	}
	if err == nil && packet.Kind != kind {
		err = Refuse(Invalid, "a message of kind %d came in place of one of kind %d", packet.Kind, kind)
	}
	return packet, busyIfLimited(err)
}

func receive[T any](stream network.Stream, limit int) (message T, err error) {
	packet, err := await(stream, FirstKind, limit)
	if err != nil {
		return message, err
	}
	if carrier, ok := any(&message).(withBody); ok {
		*carrier.body() = packet.Body
	}
	err = packet.Decode(&message)
	return message, err
}
