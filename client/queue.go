package client

import (
	"context"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	// An entry runs this many answers at once. More would only use up its queue, its rates and libp2p's streams.
	maxAnswering = 32
	maxWaiting   = 1024
	// How long an answer waits, in all, for its turn and for a busy entry.
	answerPatience = time.Minute
	// How long a greeting or another short call waits for a busy entry.
	callPatience = 5 * time.Second
	retryHint    = 5 * time.Second
)

// A queue lets some of a client's answers go to the ring, and keeps the rest waiting in order.
type queue struct{ answering, present chan struct{} }

func newQueue() queue {
	return queue{answering: make(chan struct{}, maxAnswering), present: make(chan struct{}, maxAnswering+maxWaiting)}
}

func (q queue) enter(ctx context.Context) (leave func(), err error) {
	select {
	case q.present <- struct{}{}:
	default:
		return nil, wire.RefuseBusy(retryHint, "this client already has %d answers running and %d waiting", maxAnswering, maxWaiting)
	}
	select {
	case q.answering <- struct{}{}:
		return func() { <-q.answering; <-q.present }, nil
	case <-time.After(answerPatience):
		err = wire.RefuseBusy(retryHint, "the request waited %s behind this client's other answers", answerPatience)
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	<-q.present
	return nil, err
}

// whileBusy repeats an attempt that is refused as busy, no sooner than it is told to and no later than the deadline, which an attempt may move.
func whileBusy(ctx context.Context, deadline *time.Time, attempt func() error) error {
	pause := backoff.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}
	for {
		err := attempt()
		if wire.CodeOf(err) != wire.Busy {
			return err
		}
		if wait := max(wire.AsRefusal(err).Retry(), pause.Next()); wait > time.Until(*deadline) || !backoff.Sleep(ctx, wait, nil) {
			return err
		}
	}
}

// patiently is whileBusy for a short call.
func patiently(ctx context.Context, call func() error) error {
	return whileBusy(ctx, new(time.Now().Add(callPatience)), call)
}
