package entry

import (
	"context"
	"errors"
	"sync"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
)

// Teach takes a valid lesson round the ring and, if it learns, its gradient back. Nothing changes until a step is ordered.
func (c *Circuit) Teach(l train.Minibatch) (train.Outcome, error) {
	outcome, err := c.teach(l)
	if errors.Is(err, links.ErrNotFinite) {
		c.entry.audits.noteDisagreement()
	}
	return outcome, c.entry.abandon(err)
}

func (c *Circuit) teach(l train.Minibatch) (outcome train.Outcome, err error) {
	plan, batches := l.Pack(len(c.route))
	c.duplex.Returns = plan.Learn
	ends := &entryEnds{Circuit: c, unsent: batches, room: make(chan struct{}, train.Depth(0, len(c.route)))}
	var scoring sync.WaitGroup
	scoring.Go(func() {
		if err := ends.score(batches, &outcome); err != nil {
			c.cancel(c.locate(err))
		}
	})
	results, err := c.order(func(int) control.Order { return control.Order{Plan: &plan} }, ends)
	if err != nil {
		c.cancel(err)
	} else if !plan.Learn { // The last batch may still be on its way.
		c.stalled.Reset(c.stall)
	}
	scoring.Wait()
	c.stalled.Stop()
	for _, r := range results {
		outcome.Stages = append(outcome.Stages, r.Norms)
	}
	return outcome, context.Cause(c.ctx)
}

// entryEnds is both ends of a lesson's pipeline: stage 0 draws its rows from it, while score takes those of the last stage.
type entryEnds struct {
	*Circuit
	unsent []train.Sequence
	// room has a place for each batch that the holders must be able to queue.
	room chan struct{}
}

func (e *entryEnds) tokens(x []float32) int { return len(x) / e.entry.self.Manifest.Config.Width }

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
	e.leave(x)
	return e.duplex.SendStates(x)
}

func (e *entryEnds) ReceiveGradient(x []float32) error {
	err := e.land(x, e.duplex.ReceiveGradient(e.ctx, x))
	if err == nil && e.onGradient != nil {
		e.onGradient(x)
	}
	return err
}

// SendGradient drops it, since the embedding is not trained.
func (*entryEnds) SendGradient([]float32) error { return nil }

// leave and land count a batch's way round, in either direction.
func (e *entryEnds) leave(x []float32) {
	e.tab.send(e.tokens(x))
	e.entry.ledger.OwnWork(e.tokens(x), e.layers(0))
}

func (e *entryEnds) land(x []float32, err error) error {
	if err == nil {
		e.tab.land(e.tokens(x))
		e.stalled.Reset(e.stall)
	}
	return err
}

func (e *entryEnds) score(batches []train.Sequence, outcome *train.Outcome) error {
	var x []float32
	var squares float64
	for _, batch := range batches {
		x = xslices.Resize(x, len(batch.Tokens)*e.entry.self.Manifest.Config.Width)
		if err := e.land(x, e.duplex.ReceiveStates(e.ctx, x)); err != nil {
			return err
		}
		select {
		case <-e.room:
		default:
			return e.duplex.Upstream(errors.New("a batch came back that was not sent"))
		}
		loss, err := e.head.Loss(x, batch.Targets, e.duplex.Returns)
		if outcome.Loss += loss; err != nil {
			return err
		}
		if e.duplex.Returns {
			squares += train.Squares(x)
			e.leave(x)
			if err := e.duplex.SendGradient(x); err != nil {
				return err
			}
		}
	}
	outcome.Sent = train.Norm(squares)
	return nil
}
