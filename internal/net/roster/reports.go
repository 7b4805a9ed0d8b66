package roster

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/p2p"
)

// A report is recent for 1/recentPart of a lease's term. Peers greet each other at each renewal, a third of a term apart,
// so each of those greetings asks for a new report.
const recentPart = 4

// requireReport makes sure that this peer has itself checked a recent report of a member that needs one.
func (r *Roster) requireReport(ctx context.Context, member custody.Member) error {
	r.mu.Lock()
	due := r.lacksReport(member, r.self.Manifest.Lease/recentPart)
	r.mu.Unlock()
	if !due {
		return nil
	}
	// The challenge goes on if the caller gives up, so that a slow VM's report is there for the next caller.
	done := make(chan error, 1)
	r.host.Go(func() {
		_, err, _ := r.challenges.Do(string(member.ID), func() (any, error) { return nil, r.Challenge(r.host.Context(), member.ID) })
		done <- err
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Challenge asks a VM for a new report, and checks it.
func (r *Roster) Challenge(ctx context.Context, id peer.ID) error {
	asked := time.Now()
	if err := Challenge(ctx, r.host, r.verifier, id); err != nil {
		return fmt.Errorf("peer %s fails attestation: %w", p2p.Short(id), err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attested[id] = asked
	return nil
}

// unproven reports whether a member needs a report, and has shown this peer none for a whole lease. The caller holds r.mu.
func (r *Roster) unproven(member custody.Member) bool {
	return r.lacksReport(member, r.self.Manifest.Lease)
}

func (r *Roster) lacksReport(member custody.Member, within time.Duration) bool {
	return member.Attested && member.ID != r.self.ID && time.Since(r.attested[member.ID]) > within
}
