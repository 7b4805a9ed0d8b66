package client

import (
	"cmp"
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

// A Tuning is a stretch of a run at one entry. One goroutine uses it, and after an error only closes it.
type Tuning struct {
	protocol.Ready
	client  *Client
	channel *wire.Channel
	replies chan wire.Packet
	stop    func() bool
}

// Tune begins at the first entry that has a route. If none has, it returns the first refusal. The stretch ends with ctx.
func (c *Client) Tune(ctx context.Context, begin protocol.Begin) (*Tuning, error) {
	var tried []peer.ID
	var refusal error
	for {
		entry, err := c.findEntry(ctx, tried)
		if err != nil {
			return nil, cmp.Or(refusal, err)
		}
		t, err := c.tuneAt(ctx, entry, begin)
		if err == nil {
			return t, nil
		}
		if tried = append(tried, entry); wire.CodeOf(refusal) == "" {
			refusal = err
		}
	}
}

func (c *Client) tuneAt(ctx context.Context, entry peer.ID, begin protocol.Begin) (*Tuning, error) {
	c.payArrears(ctx, entry)
	channel, err := protocol.Line().Open(ctx, c.host, entry)
	if wire.IsUnsupported(err) {
		return nil, wire.Refuse(wire.Unavailable, "the entry is still starting, or too old to train; if it stays so, ask the publisher to upgrade it")
	} else if err != nil {
		return nil, err
	}
	c.scout()
	t := &Tuning{client: c, channel: channel, replies: make(chan wire.Packet, 2), stop: context.AfterFunc(ctx, func() { channel.Close(nil) })}
	go t.read()
	channel.Send(protocol.KindBegin, begin)
	if err := t.await(protocol.KindReady, &t.Ready); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// read goes on while the tuner is busy, so that the entry's pings are answered.
func (t *Tuning) read() {
	defer close(t.replies)
	defer t.channel.Watch()()
	for packet, err := t.channel.Receive(); err == nil; packet, err = t.channel.Receive() {
		if packet.Kind > protocol.KindSaved {
			continue
		}
		select {
		case t.replies <- packet:
		default:
			t.channel.Close(errUnasked)
		}
	}
}

var errUnasked = wire.Refuse(wire.Failed, "the entry sent a reply that was not asked for")

func (t *Tuning) await(kind wire.Kind, reply any) error {
	packet, open := <-t.replies
	if !open {
		return t.channel.Err()
	} else if packet.Kind != kind {
		return errUnasked
	}
	return packet.Decode(reply)
}

// Teach pays for a lesson, and returns what came of it.
func (t *Tuning) Teach(lesson train.Minibatch) (mark protocol.Mark, err error) {
	t.channel.Send(protocol.KindLesson, lesson)
	if err := t.await(protocol.KindCharged, new(struct{})); err != nil {
		if wire.CodeOf(err) == "" { // A refusal comes after everything that was charged.
			t.client.ledger.Doubt(t.channel.Peer(), lesson.Price())
		}
		return mark, err
	}
	t.client.ledger.Owe(t.channel.Peer(), lesson.Price(), 0)
	err = t.await(protocol.KindMark, &mark)
	return mark, err
}

// Save makes a checkpoint or, if it is final, the pieces of a version.
func (t *Tuning) Save(final bool) (saved protocol.Saved, err error) {
	t.channel.Send(protocol.KindSave, protocol.Save{Final: final})
	if err = t.await(protocol.KindSaved, &saved); err == nil && len(saved.Pieces) != len(t.client.Manifest.Stages) {
		err = errUnasked
	}
	return saved, err
}

// Close frees the route.
func (t *Tuning) Close() {
	t.stop()
	t.channel.Close(nil)
}
