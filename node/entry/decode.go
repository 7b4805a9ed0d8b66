package entry

import (
	"context"

	"github.com/gimbal/gimbal/internal/compute/speculate"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/node/draft"
)

// A decoder turns the states that come back into tokens, and sends those round again with guesses at the next ones.
type decoder struct {
	carrier carrier
	stage   *stage.Stage
	gate    *gate
	picker  *picker
	head    *stage.Head
	guesser *speculate.Guesser
	draft   *draft.Session // or nil
	// end is the length of the prompt and the longest answer.
	end, width, vocab int
}

func (a *answers) newDecoder(request query.Request, carrier carrier, picker *picker, earlier *prefix) *decoder {
	c := a.manifest.Config
	d := &decoder{
		carrier: carrier, stage: a.stage, gate: a.admission.gate, picker: picker, head: a.stage.NewHead(),
		end: len(request.Prompt) + request.Room(c), width: c.Width, vocab: c.Vocab,
	}
	frameTokens := stage.DecodeTokens
	if a.noSpeculation || request.NoSpeculation || request.Private || request.Copies() > 1 {
		frameTokens = 1
	}
	var model speculate.Model
	if a.draft != nil && frameTokens > 1 {
		var before *draft.Session
		if earlier != nil {
			before = earlier.draft
		}
		if d.draft = a.draft.Begin(len(request.Prompt), d.end, request.Sampling, before); d.draft != nil {
			model = d.draft
		}
	}
	d.guesser = speculate.New(request.Prompt, d.end-1, frameTokens, model) // The last token does not go round.
	return d
}

func (d *decoder) run(ctx context.Context, emit func(query.Token) error) error {
	if err := d.carrier.send(ctx, 0, d.guesser.Known()); err != nil {
		return err
	}
	isDue := d.carrier.isDue
	for {
		position, tokens := d.guesser.Next(d.costs(), isDue)
		if len(tokens) > 0 {
			if err := d.carrier.send(ctx, position, tokens); err != nil {
				return err
			}
			continue
		}
		states, err := d.carrier.receive(ctx)
		if err != nil {
			return err
		}
		if done, err := d.draw(states, emit); done || err != nil {
			return err
		}
	}
}

// costs adds the entry's own stage and sessions to the holders'.
func (d *decoder) costs() speculate.Costs {
	costs := d.carrier.costs()
	own, _ := d.stage.TokenTime()
	costs.Compute += own
	costs.Sessions += d.gate.running()
	return costs
}

// draw picks a token from each state, and stops at the first that differs from the guess sent after it.
func (d *decoder) draw(states []float32, emit func(query.Token) error) (done bool, err error) {
	for len(states) > 0 {
		n := min(len(states), stage.HeadRows*d.width)
		logits, err := d.head.Logits(states[:n])
		if err != nil {
			return false, err
		}
		for states = states[n:]; len(logits) > 0; logits = logits[d.vocab:] {
			position := len(d.guesser.Known())
			token, last, err := d.picker.pick(logits[:d.vocab], position)
			if err == nil {
				err = emit(token)
			}
			if done = last || position+1 == d.end; done || err != nil || !d.guesser.Confirm(token.ID) {
				return done, err
			}
		}
	}
	return false, nil
}
