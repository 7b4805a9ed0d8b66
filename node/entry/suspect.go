package entry

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// Suspect makes a stage's holder a last resort, and audits the gradients that it sends. The run's judge settles a tie between routes.
func (c *Circuit) Suspect(stage int, judge train.GradientGuard) {
	e, id := c.entry, c.route[stage].Peer
	e.suspicion.strike([]peer.ID{id}, time.Now())
	_, err := e.audits.compare(probe{
		need: need{trains: true}, suspect: id,
		run: func(route routing.Route, d *decoy) (audit.Trace, error) {
			trace, _, err := c.rehearse(route, d)
			return trace, err
		},
		settle: func(route routing.Route, d *decoy) (bool, error) {
			e.audits.spent.Add(int64(len(d.prompt)))
			_, outcome, err := c.rehearse(route, d)
			if errors.Is(err, links.ErrNotFinite) {
				return false, nil
			}
			return err == nil && judge.Accepts(outcome), err
		},
	})
	if err != nil {
		e.log.Info("cannot audit the sender of a bad gradient", "peer", p2p.Short(id), "error", err)
	}
}

// rehearse is a lesson like any other, on a new adapter. Its trace is the length of the gradient that comes back for each
// token, since in quantised shards the directions differ too much between honest routes.
func (c *Circuit) rehearse(route routing.Route, d *decoy) (trace audit.Trace, outcome train.Outcome, err error) {
	other, err := c.entry.openCircuit(c.ctx, route, c.settings)
	if err != nil {
		return nil, outcome, err
	}
	defer other.Close()
	other.onGradient = func(x []float32) {
		for row := range slices.Chunk(x, c.entry.self.Manifest.Config.Width) {
			trace = append(trace, []float32{float32(train.Norm(train.Squares(row)))})
		}
	}
	tokens := d.prompt[:min(len(d.prompt), c.settings.Window)]
	outcome, err = other.teach(train.Minibatch{Sequences: []train.Sequence{{Tokens: tokens[:len(tokens)-1], Targets: tokens[1:]}}, Rate: 1})
	if err == nil && !outcome.IsFinite() {
		err = links.ErrNotFinite
	}
	return trace, outcome, err
}
