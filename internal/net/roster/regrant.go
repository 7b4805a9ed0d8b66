package roster

import (
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
)

// followGrant takes up a grant that another of a client's processes has redeemed. An entry goes by the last that a key
// has shown, so this process would otherwise keep taking the new credit, or the right to tune, from that one.
func (r *Roster) followGrant() {
	var grant custody.Grant
	if !r.self.IsClient() || r.dir.Read(folder.Grant, &grant) != nil || string(grant.Invite.Payload) == string(r.OwnCredential().Grant.Invite.Payload) {
		return
	}
	if member, err := grant.Verify(r.self.Manifest); err == nil && member.ID == r.self.ID && member.IsClient() {
		r.record(custody.Credential{Grant: grant}, custody.Standing{Member: member})
	}
}
