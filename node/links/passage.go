package links

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
)

// A Break is a failure between this peer and a neighbour. The session needs another route.
type Break struct {
	Neighbour peer.ID
	Cause     error
}

func (b *Break) Error() string {
	return fmt.Sprintf("the link with peer %s failed: %v", p2p.Short(b.Neighbour), b.Cause)
}

func (b *Break) Unwrap() error { return b.Cause }

var errErased = errors.New("the link has been erased")

// An arrival has a packet of its own, or an index in a bundle.
type arrival struct {
	header frameHeader
	packet wire.Packet
	bundle *bundle
	index  int
	port   *port
}

type side struct {
	*link
	id      transform.LinkID
	channel *wire.Channel
	unwatch func()
}

// A Passage is one session's way through this peer: in by one link and out by another.
// One goroutine uses it. While it is open, a silent neighbour is noticed within seconds.
type Passage struct {
	path     *dataPath
	session  Session
	party    Party // nil in a Duplex
	format   rowFormat
	in, out  side
	servedAt uint32
	arrivals chan arrival
	// gradients is nil except in a Duplex.
	gradients chan arrival
	faults    chan error
	states    stage.Scratch
	// frame is the one that Receive returned last, whose memory the next one reuses.
	frame Frame
}

// Open starts to accept a session's frames. Both links must be live.
func (l *Links) Open(session Session, in, out transform.LinkID, party Party) (*Passage, error) {
	return l.open(&Passage{session: session, party: party, arrivals: make(chan arrival, MaxInFlight)}, in, out)
}

func (l *Links) open(p *Passage, in, out transform.LinkID) (*Passage, error) {
	live := l.View().live
	p.path, p.format, p.faults = l.path, l.path.format, make(chan error, 1)
	p.in, p.out = side{id: in, channel: live[in]}, side{id: out, channel: live[out]}
	if !l.path.add(p) {
		return nil, wire.Refuse(wire.Unavailable, "a link of the route is not live")
	}
	p.in.unwatch, p.out.unwatch = p.in.channel.Watch(), p.out.channel.Watch()
	p.out.mu.Lock()
	defer p.out.mu.Unlock()
	p.servedAt = p.out.served
	return p, nil
}

func (s side) usable(want transform.Side) bool {
	return s.link != nil && s.side == want && s.channel != nil && s.channel.Err() == nil
}

func (p *Passage) fail(err error) {
	select {
	case p.faults <- err:
	default:
	}
}

// Next is the peer to which frames go.
func (p *Passage) Next() peer.ID { return p.out.neighbour }

// Upstream wraps a fault in what the previous peer sent.
func (p *Passage) Upstream(cause error) error { return &Break{p.in.neighbour, cause} }

func (p *Passage) downstream(cause error) error { return &Break{p.out.neighbour, cause} }

// Rotations counts those of the link out since the session opened.
func (p *Passage) Rotations() int {
	p.out.mu.Lock()
	defer p.out.mu.Unlock()
	return int(p.out.served - p.servedAt)
}

// Waiting counts the frames that Receive would return at once.
func (p *Passage) Waiting() int { return len(p.arrivals) }

// Receive returns the next frame and its states, in this stage's basis. They last until the next call.
// Its error is a *Break, or the cause of ctx's end.
func (p *Passage) Receive(ctx context.Context) (Frame, []float32, error) {
	a, err := p.await(ctx, p.arrivals)
	if err != nil {
		return Frame{}, nil, err
	}
	defer a.port.release()
	cross := p.crossAlone
	if a.bundle == nil {
		defer a.packet.Release()
	} else {
		defer a.bundle.release()
		cross = p.crossBundled
	}
	x, err := cross(a)
	if err != nil {
		return Frame{}, nil, p.Upstream(err)
	}
	seals, growth := append(p.frame.Seals[:0], a.header.Seals...), p.frame.Growth
	growth.Set(a.header.Growth)
	p.frame = a.header.Frame
	p.frame.Seals, p.frame.Growth = seals, growth
	return p.frame, x, nil
}

func (p *Passage) crossAlone(a arrival) ([]float32, error) {
	rows, err := a.header.Format.countRows(a.packet.Body, p.path.width)
	if err != nil {
		return nil, err
	}
	x := p.states.Rows(rows, p.path.width)
	if err = a.header.Format.decode(x, a.packet.Body, p.path.width); err == nil && len(x) > 0 {
		a.port.Apply(p.path.pool, x, x)
	}
	return x, err
}

func (p *Passage) crossBundled(a arrival) ([]float32, error) {
	crossed, err := a.bundle.states(a.index, a.port, p.path)
	x := p.states.Rows(len(crossed)/p.path.width, p.path.width)
	copy(x, crossed)
	return x, err
}

func (p *Passage) await(ctx context.Context, queue <-chan arrival) (arrival, error) {
	if ctx.Err() != nil { // The session's successor may be waiting for its cache.
		return arrival{}, context.Cause(ctx)
	}
	select {
	case a := <-queue:
		return a, nil
	case err := <-p.faults:
		return arrival{}, err
	case <-p.in.channel.Done():
		return arrival{}, p.Upstream(p.in.channel.Err())
	case <-p.out.channel.Done():
		return arrival{}, p.downstream(p.out.channel.Err())
	case <-ctx.Done():
		return arrival{}, context.Cause(ctx)
	}
}

// Send passes states in this stage's basis to the next stage, with the rest of their batch, and may overwrite x.
// If the link has failed, it or the next Receive says so.
func (p *Passage) Send(frame Frame, x []float32) error {
	if p.path.outbox.hold(p, frame, x) {
		return nil
	}
	return p.send(frame, x, func(*port) {})
}

// send calls use with the port that it applies, while that cannot be retired.
func (p *Passage) send(frame Frame, x []float32, use func(*port)) error {
	p.out.mu.Lock()
	defer p.out.mu.Unlock()
	port := p.out.newest
	if port == nil {
		return p.downstream(errErased)
	}
	if use(port); len(x) > 0 {
		port.Apply(p.path.pool, x, x)
	}
	frame.Rotations += p.out.served - p.servedAt
	p.write(p.out, kindFrame, frameHeader{Epoch: port.epoch, Frame: frame, Format: p.format}, x)
	return nil
}

func (p *Passage) write(by side, kind wire.Kind, header frameHeader, x []float32) {
	header.Session, header.Link = p.session, by.id
	width := p.path.width
	packet := wire.Borrow(kind, header.size(), len(x)/width*header.Format.rowBytes(width))
	header.appendTo(packet.Header[:0])
	header.Format.appendRows(packet.Body[:0], x, width)
	by.channel.SendPacket(packet)
}

// Close drops the frames that are still queued. Call it once.
func (p *Passage) Close() {
	p.path.remove(p)
	p.in.unwatch()
	p.out.unwatch()
	for len(p.arrivals) > 0 {
		(<-p.arrivals).port.release()
	}
}
