package entry

import (
	"context"
	"errors"
	"sync"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/control"
)

// runMinibatch takes a valid minibatch round the ring and, if it is for learning, its gradient back.
// No weight changes until a step is ordered.
func (r *trainingRoute) runMinibatch(minibatch train.Minibatch) (outcome train.Outcome, err error) {
	plan, batches := minibatch.Pack(len(r.route))
	r.duplex.ExpectGradients(plan.Learn)
	ends := &entryEnds{trainingRoute: r, unsent: batches, unlearnt: batches, room: make(chan struct{}, train.Depth(0, len(r.route)))}
	var scoring sync.WaitGroup
	scoring.Go(func() {
		if err := ends.score(batches, plan.Learn, &outcome); err != nil {
			r.cancel(r.locate(err))
		}
	})
	results, err := r.order(func(int) control.Order { return control.Order{Plan: &plan} }, ends)
	if err != nil {
		r.cancel(err)
	} else if !plan.Learn { // The last batch may still be on its way.
		r.silence.Reset(r.timeout)
	}
	scoring.Wait()
	r.silence.Stop()
	for _, result := range results {
		outcome.Stages = append(outcome.Stages, result.Norms)
	}
	return outcome, context.Cause(r.ctx)
}

// entryEnds is both ends of a minibatch's pipeline: stage 0 draws its rows from it, while score takes those of the last stage.
type entryEnds struct {
	*trainingRoute
	unsent, unlearnt []train.Sequence
	// room has a place for each batch that the holders must be able to queue.
	room chan struct{}
}

func (e *entryEnds) tokens(x []float32) int { return len(x) / e.manifest.Config.Width }

func (e *entryEnds) ReceiveStates(x []float32) error {
	select {
	case e.room <- struct{}{}:
	case <-e.ctx.Done():
		return context.Cause(e.ctx)
	}
	tokens := e.unsent[0].Tokens
	e.unsent = e.unsent[1:]
	return e.run.Embed(tokens, x)
}

func (e *entryEnds) SendStates(x []float32) error {
	if e.onStates != nil {
		e.onStates(x)
	}
	e.countSent(e.tokens(x))
	return e.duplex.SendStates(x)
}

func (e *entryEnds) ReceiveGradient(x []float32) error {
	err := e.returned(x, e.duplex.ReceiveGradient(e.ctx, x))
	if err == nil && e.onGradient != nil {
		e.onGradient(x)
	}
	return err
}

func (e *entryEnds) SendGradient(x []float32) error {
	tokens := e.unlearnt[0].Tokens
	if e.unlearnt = e.unlearnt[1:]; e.onEmbedding == nil {
		return nil
	}
	return e.onEmbedding(tokens, x)
}

// returned counts a batch that has come round, in either direction.
func (e *entryEnds) returned(x []float32, err error) error {
	if err == nil {
		if !e.unbilled {
			e.payments.returned(e.tokens(x))
		}
		e.silence.Reset(e.timeout)
	}
	return err
}

func (e *entryEnds) score(batches []train.Sequence, learn bool, outcome *train.Outcome) error {
	var x []float32
	var squares float64
	for _, batch := range batches {
		x = xslices.Resize(x, len(batch.Tokens)*e.manifest.Config.Width)
		if err := e.returned(x, e.duplex.ReceiveStates(e.ctx, x)); err != nil {
			return err
		}
		select {
		case <-e.room:
		default:
			return e.duplex.Upstream(errors.New("a batch came back that was not sent"))
		}
		loss, err := e.head.Loss(x, batch.Targets, learn)
		if outcome.Loss += loss; err != nil {
			return err
		}
		if learn {
			squares += train.Squares(x)
			e.countSent(e.tokens(x))
			if err := e.duplex.SendGradient(x); err != nil {
				return err
			}
		}
	}
	outcome.Sent = train.Norm(squares)
	return nil
}
