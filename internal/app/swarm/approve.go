package swarm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/node"
)

// No operator is there to be asked in a swarm, so a lost holder is dropped at once.
const absence = 100 * time.Millisecond

// Approve has every running holder of a peer's stage vote for it, and waits until all have it on their rolls.
// It does nothing where no approval is needed.
func (s *Swarm) Approve(ctx context.Context, p *Peer) error {
	if !s.Manifest.Untrained {
		return nil
	}
	return s.vote(ctx, p.Stage, node.Approval{Admit: []string{p.ID}}, func(other *Peer) bool {
		return p.Approvals().IsSettled() && other.Approvals().Admits(p.Stage, p.Approvals().Self.ID)
	})
}

// Lose stops a peer for good. In a model that was born untrained, the other holders of its stage then drop it from their roll.
func (s *Swarm) Lose(ctx context.Context, name string) error {
	p := s.Peer(name)
	if err := s.Stop(name); err != nil || !s.Manifest.NeedsApproval(p.Stage) {
		return err
	}
	return s.vote(ctx, p.Stage, node.Approval{Lost: []string{p.ID}, Force: true}, func(other *Peer) bool {
		return !other.Approvals().Chain(p.Stage).Has(p.Approvals().Self.ID)
	})
}

// vote also gives a vote to holders that are admitted meanwhile.
func (s *Swarm) vote(ctx context.Context, stage int, a node.Approval, isMetAt func(*Peer) bool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for voted := map[*Peer]bool{}; ; {
		met := true
		for _, p := range slices.DeleteFunc(s.Peers(), func(p *Peer) bool { return p.Stage != stage && p.Stage != 0 }) {
			if p.Stage == stage && !p.Approvals().IsSettled() && !slices.Contains(a.Admit, p.ID) {
				continue
			}
			if isMetAt(p) {
				continue
			}
			if met = false; s.Manifest.NeedsApproval(p.Stage) && p.Approvals().IsSettled() && !voted[p] {
				s.voting.Lock()
				_, err := node.Approve(s.Dir(p.Name), a)
				s.voting.Unlock()
				if voted[p] = true; err != nil {
					return fmt.Errorf("%s: %w", p.Name, err)
				}
			}
		}
		if met {
			return nil
		}
		if !backoff.Sleep(ctx, 20*time.Millisecond, nil) {
			return fmt.Errorf("the holders of stage %d did not agree on %+v: %w", stage, a, ctx.Err())
		}
	}
}
