package roster

import (
	"slices"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
)

// followGrant takes up a grant that another of a client's processes has redeemed. An entry goes by the last that a key
// has shown, so this process would otherwise keep taking the new credit, or the right to tune, from that one.
// If that grant's invite is revoked, it takes the newest whose invite is not.
func (r *Roster) followGrant() {
	var grant custody.Grant
	if !r.self.IsClient() || r.dir.Read(folder.Grant, &grant) == nil && r.show(grant) {
		return
	}
	for _, other := range r.dir.Grants() {
		if !r.isShownRevoked() || r.show(other) {
			return
		}
	}
}

// show makes a grant the one that this client shows, unless it is unsound or revoked.
func (r *Roster) show(grant custody.Grant) bool {
	if slices.Equal(grant.Invite.Payload, r.OwnCredential().Grant.Invite.Payload) {
		return !r.isShownRevoked()
	}
	credential := custody.Credential{Grant: grant}
	standing, err := r.Check(credential)
	if err != nil || standing.ID != r.self.ID || !standing.IsClient() {
		return false
	}
	r.record(credential, standing)
	return true
}

func (r *Roster) isShownRevoked() bool { return r.IsRevoked(r.self.ID) }
