package client

import (
	"cmp"
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

// A TuningSession is the part of a run that uses one entry and one route. One goroutine uses it, and after an error only closes it.
type TuningSession struct {
	protocol.Ready
	client  *Client
	channel *wire.Channel
	replies chan wire.Packet
	stop    func() bool
}

// OpenTuning begins at the first entry that has a route. If none has, it returns the first refusal. The session ends with ctx.
func (c *Client) OpenTuning(ctx context.Context, begin protocol.Begin) (*TuningSession, error) {
	if err := c.checkPrice(); err != nil {
		return nil, err
	}
	begin.Revision = c.revision.ID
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

func (c *Client) tuneAt(ctx context.Context, entry peer.ID, begin protocol.Begin) (*TuningSession, error) {
	c.payArrears(ctx, entry)
	channel, err := protocol.Line().Open(ctx, c.host, entry)
	if wire.IsUnsupported(err) {
		return nil, wire.Refuse(wire.Unavailable, "the entry is still starting; try again in a moment")
	} else if err != nil {
		return nil, err
	}
	c.discoverEntries()
	t := &TuningSession{client: c, channel: channel, replies: make(chan wire.Packet, 2), stop: context.AfterFunc(ctx, func() { channel.Close(nil) })}
	c.host.Go(t.read)
	channel.Send(protocol.KindBegin, begin)
	if err := t.await(protocol.KindReady, &t.Ready); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// read goes on while the tuner is busy, so that the entry's pings are answered.
func (t *TuningSession) read() {
	defer close(t.replies)
	defer t.channel.Watch()()
	for packet, err := t.channel.Receive(); err == nil; packet, err = t.channel.Receive() {
		select {
		case t.replies <- packet:
		default:
			t.channel.Close(errUnasked)
		}
	}
}

var errUnasked = wire.Refuse(wire.Failed, "the entry sent a reply that was not asked for")

func (t *TuningSession) await(kind wire.Kind, reply any) error {
	packet, open := <-t.replies
	if !open {
		return t.channel.Err()
	} else if packet.Kind != kind {
		return errUnasked
	}
	return packet.Decode(reply)
}

// Step pays for a minibatch, has the ring run it, and returns the result.
func (t *TuningSession) Step(minibatch train.Minibatch) (result protocol.StepResult, err error) {
	t.channel.Send(protocol.KindMinibatch, minibatch)
	if err := t.await(protocol.KindCharged, new(struct{})); err != nil {
		if wire.CodeOf(err) == "" { // A refusal comes after everything that was charged.
			t.client.ledger.Doubt(t.channel.Peer(), minibatch.Price())
		}
		return result, err
	}
	t.client.ledger.Owe(t.channel.Peer(), minibatch.Price(), t.client.Manifest.Prices)
	err = t.await(protocol.KindResult, &result)
	return result, err
}

// Save makes a checkpoint or, if it is final, the pieces of a version.
func (t *TuningSession) Save(final bool) (saved protocol.Saved, err error) {
	t.channel.Send(protocol.KindSave, protocol.Save{Final: final})
	if err = t.await(protocol.KindSaved, &saved); err == nil && len(saved.Pieces) != len(t.client.Manifest.Stages) {
		err = errUnasked
	}
	return saved, err
}

// Close frees the route.
func (t *TuningSession) Close() {
	t.stop()
	t.channel.Close(nil)
}
