package roster

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// presence is signed with the run key, which a lease names and which is never saved. Leases are public, so without it
// a copy of a folder could borrow the lease of its running original.
type presence struct {
	To peer.ID `json:"to"`
}

func (presence) Domain() string { return "gimbal/presence/1" }

// A Presence shows one peer that its sender is the very process that was leased.
type Presence = signed.Value[presence]

// RunKey names this process's run key.
func (r *Roster) RunKey() peer.ID { return r.runID }

// Present makes a presence for a peer.
func (r *Roster) Present(to peer.ID) (Presence, error) {
	return signed.Sign(r.runKey, presence{To: to})
}

// RunOf returns the run key that made a presence for this peer.
func (r *Roster) RunOf(shown Presence) (peer.ID, error) {
	if statement, err := shown.Open(shown.Signer); err != nil || statement.To != r.self.ID {
		return "", wire.Refuse(wire.Invalid, "an arrival must be signed with its run key")
	}
	return shown.Signer, nil
}

// IsPresent checks a holder's presence against its lease, and a VM's report. An entry has no lease to check.
func (r *Roster) IsPresent(ctx context.Context, from peer.ID, shown Presence) bool {
	standing, err := r.Standing(from)
	if err == nil {
		err = r.requireReport(ctx, standing.Member)
	}
	if err != nil || standing.IsEntry() {
		return err == nil
	}
	statement, err := shown.Open(standing.RunKey)
	return err == nil && statement.To == r.self.ID
}
