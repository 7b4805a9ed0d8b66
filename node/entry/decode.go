package entry

import (
	"cmp"
	"context"
	"time"

	"github.com/gimbal/gimbal/internal/compute/speculate"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/compute/tree"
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
	end, vocab int
}

func (a *answers) newDecoder(request query.Request, carrier carrier, picker *picker, earlier *prefix) *decoder {
	c := a.manifest.Config
	d := &decoder{
		carrier: carrier, stage: a.stage, gate: a.admission.gate, picker: picker, head: a.stage.NewHead(),
		end: len(request.Prompt) + request.Room(c), vocab: c.Vocab,
	}
	answer := speculate.Answer{
		Prompt: request.Prompt, Limit: d.end - 1, // The last token does not go round.
		FrameTokens: 1, Sampling: request.Sampling, Stops: request.Stops, Now: time.Now,
	}
	if !a.noSpeculation && !request.NoSpeculation && !request.Private && request.Copies() == 1 {
		answer.FrameTokens = stage.DecodeTokens
		if head := a.drafter.head(); head != nil {
			answer.Head = head.NewStepper()
		}
		if a.draft != nil {
			if d.draft = a.draft.Begin(request.Prompt, d.end, cmp.Or(earlier, &prefix{}).draft); d.draft != nil {
				answer.Model = d.draft
			}
		}
	}
	d.guesser = speculate.New(answer)
	return d
}

func (d *decoder) run(ctx context.Context, emit func(query.Token) error) error {
	d.carrier.put(d.guesser.Known()...)
	if err := d.carrier.send(ctx, tree.Frame{}); err != nil {
		return err
	}
	isDue := d.carrier.isDue
	for {
		var err error
		if states, likely := d.guesser.States(stage.HeadRows); len(states) > 0 {
			var done bool
			if done, err = d.draw(states, likely, emit); done {
				return err
			}
		} else if frame := d.guesser.Next(d.route(), isDue); len(frame.Tokens) > 0 {
			err = d.carrier.send(ctx, frame)
		} else {
			err = d.receive(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (d *decoder) receive(ctx context.Context) error {
	states, restart, err := d.carrier.receive(ctx)
	switch {
	case err != nil:
	case restart:
		d.guesser.Restart(states)
	default:
		d.guesser.Arrived(states)
	}
	return err
}

// route adds the entry's own stage and sessions to the holders'.
func (d *decoder) route() speculate.Route {
	route := d.carrier.route()
	own, _ := d.stage.TokenTime()
	route.Compute += own
	route.Sessions += d.gate.running()
	return route
}

// draw picks a token from each state, for as long as the next state is that token's.
func (d *decoder) draw(states []float32, likely []int32, emit func(query.Token) error) (done bool, err error) {
	logits, err := d.head.Logits(states)
	if err != nil {
		return false, err
	}
	for i := 0; ; i++ {
		position := len(d.guesser.Known())
		token, last, err := d.picker.pick(logits[i*d.vocab:][:d.vocab], position)
		if err == nil {
			err = emit(token)
		}
		if done = last || position+1 == d.end; done || err != nil {
			return done, err
		}
		d.carrier.put(token.ID)
		if d.guesser.Confirm(token.ID); i == len(likely) || likely[i] != token.ID {
			return false, nil
		}
	}
}
