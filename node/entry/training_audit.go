package entry

import (
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// suspect makes a stage's holder a last resort, and audits the gradients that it sends. The run's guard settles a tie between routes.
func (s *trainingSession) suspect(stage int) {
	id := s.route.peers()[stage]
	s.sessions.Router.Suspect(id)
	_, err := s.audits.compare(auditKind{
		need: session.Need{Trains: true}, suspect: id,
		run: func(route routing.Route, prompt *auditPrompt) (audit.Trace, error) {
			trace, _, err := s.traceGradient(route, prompt)
			return trace, err
		},
		settle: func(route routing.Route, prompt *auditPrompt) (bool, error) {
			s.audits.spent.Add(int64(len(prompt.tokens)))
			_, outcome, err := s.traceGradient(route, prompt)
			if errors.Is(err, links.ErrNotFinite) {
				return false, nil
			}
			return err == nil && s.guard.Accepts(outcome), err
		},
	})
	if err != nil {
		s.log.Info("cannot audit the sender of a bad gradient", "peer", p2p.Short(id), "error", err)
	}
}

// traceGradient runs a minibatch like any other, on a new adapter. Its trace is the length of the gradient that comes back for
// each token, since in quantised shards the directions differ too much between honest routes.
func (s *trainingSession) traceGradient(route routing.Route, prompt *auditPrompt) (trace audit.Trace, outcome train.Outcome, err error) {
	other, err := s.opener.openTraining(s.route.ctx, route, s.settings)
	if err != nil {
		return nil, outcome, err
	}
	defer other.close()
	other.onGradient = func(x []float32) {
		for row := range slices.Chunk(x, s.manifest.Config.Width) {
			trace = append(trace, []float32{float32(train.Norm(train.Squares(row)))})
		}
	}
	tokens := prompt.tokens[:min(len(prompt.tokens), s.settings.Window)]
	outcome, err = other.runMinibatch(train.Minibatch{Sequences: []train.Sequence{{Tokens: tokens[:len(tokens)-1], Targets: tokens[1:]}}, Rate: 1})
	if err == nil && !outcome.IsFinite() {
		err = links.ErrNotFinite
	}
	return trace, outcome, err
}
