package folder

import (
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/member/custody"
)

// grantsFile has all of a client's grants, once it has several, newest first. Grant is the one that it shows.
const grantsFile Name = "grants.json"

// Grants returns those that a client can fall back on. After damage there are none, until their invites are passed again.
func (d Dir) Grants() []custody.Grant {
	var grants []custody.Grant
	if d.Read(grantsFile, &grants) != nil {
		return nil
	}
	return grants
}

// KeepGrants adds to them, each as the newest. It needs the folder's lock.
func (d Dir) KeepGrants(added ...custody.Grant) error {
	var grants []custody.Grant
	if err := d.ReadIfPresent(grantsFile, &grants); errors.Is(err, ErrDamaged) {
		grants = nil
	} else if err != nil {
		return err
	}
	for _, grant := range added {
		if !slices.ContainsFunc(grants, func(g custody.Grant) bool { return slices.Equal(g.Invite.Payload, grant.Invite.Payload) }) {
			grants = slices.Insert(grants, 0, grant)
		}
	}
	return d.Write(grantsFile, grants)
}
