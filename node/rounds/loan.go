package rounds

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/diloco"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/internal/train/replica"
)

const (
	maxLoans = 256
	// A replica that nobody has borrowed for so long gives its memory back.
	idleReplica = 10 * time.Minute
)

var errRecalled = errors.New("the round closed before this minibatch ended")

// lender shares the live replica among sessions.
type lender struct {
	// desk is held to make a loan, and throughout anything that needs the replica to itself. It guards the rest.
	desk  *semaphore.Weighted
	loans *semaphore.Weighted
	out   atomic.Int64

	live      *replica.Replica
	livePlace train.Place
	training  string
	optimiser replica.Optimiser
	start     diloco.Start
	lent      time.Time
	// term ends the loans that are out.
	term   context.Context
	recall context.CancelFunc
}

func newLender() lender {
	term, recall := context.WithCancel(context.Background())
	return lender{desk: semaphore.NewWeighted(1), loans: semaphore.NewWeighted(maxLoans), term: term, recall: recall}
}

// A Loan is the use of the live replica, for a minibatch or a step.
type Loan struct {
	Replica *replica.Replica
	Place   train.Place
	// Ctx ends if the round closes meanwhile. The borrower must then return the loan, for which the round waits.
	Ctx    context.Context
	Return func()
}

func (l *lender) recallAll(ctx context.Context) error {
	l.recall()
	l.term, l.recall = context.WithCancel(context.Background())
	err := l.loans.Acquire(ctx, maxLoans)
	if err == nil {
		l.loans.Release(maxLoans)
	}
	return err
}

// takeBack ends every loan, and allows none until done.
func (l *lender) takeBack(ctx context.Context) (done func(), err error) {
	if err := l.desk.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := l.recallAll(ctx); err != nil {
		l.desk.Release(1)
		return nil, err
	}
	return func() { l.desk.Release(1) }, nil
}

func (l *lender) drop() {
	if l.live != nil {
		l.live.Close()
		l.live = nil
	}
}

// Borrow lends the replica for the round after the holder's checkpoint. Many loans may be out at once.
func (h *Holder) Borrow(ctx context.Context, round int, optimiser replica.Optimiser, batchTokens int) (*Loan, error) {
	if err := h.desk.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer h.desk.Release(1)
	h.mu.Lock()
	err := h.check(round - 1)
	if err == nil {
		err = h.need(pretrain.Load{Holders: 1, Minibatches: int(h.out.Load()) + 1, BatchTokens: batchTokens})
	}
	stale := err == nil && (!h.hasReplica(optimiser) || h.start != h.core.Start())
	h.mu.Unlock()
	if stale {
		err = h.refresh(ctx, round, optimiser)
	}
	if err != nil {
		return nil, err
	}
	if !h.loans.TryAcquire(1) {
		return nil, wire.RefuseBusy(time.Second, "this holder is already training %d minibatches", maxLoans)
	}
	h.out.Add(1)
	h.lent = time.Now()
	ctx, cancel := context.WithCancelCause(ctx)
	forget := context.AfterFunc(h.term, func() { cancel(errRecalled) })
	return &Loan{h.live, h.livePlace, ctx, sync.OnceFunc(func() {
		forget()
		cancel(nil)
		h.out.Add(-1)
		h.loans.Release(1)
	})}, nil
}

func (h *Holder) hasReplica(optimiser replica.Optimiser) bool {
	return h.live != nil && h.training == h.core.Training && h.optimiser == optimiser
}

// refresh brings the replica to the holder's checkpoint.
func (h *Holder) refresh(ctx context.Context, round int, optimiser replica.Optimiser) (err error) {
	if err := h.recallAll(ctx); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.check(round - 1); err != nil {
		return err
	}
	if !h.hasReplica(optimiser) {
		h.drop()
		h.livePlace, h.training = h.place, h.core.Training
		h.live, err = h.NewReplica(h.place, h.core.Weights(nil), optimiser)
	} else if values := h.core.Rebase(h.start); values != nil {
		err = h.live.Set(values)
	}
	if err != nil {
		h.drop()
		return wire.Refuse(wire.Unavailable, "this holder of stage %d cannot train: %v", h.place.Number, err)
	}
	h.optimiser, h.start = optimiser, h.core.Start()
	return nil
}

func (h *Holder) dropWhenIdle() {
	for backoff.Sleep(h.ctx, idleReplica/10, nil) && h.desk.Acquire(h.ctx, 1) == nil {
		if h.live != nil && h.out.Load() == 0 && time.Since(h.lent) > idleReplica {
			h.drop()
			h.mu.Lock()
			_ = h.reserve(pretrain.Load{Holders: 1}) // It is less than before.
			h.mu.Unlock()
		}
		h.desk.Release(1)
	}
}
