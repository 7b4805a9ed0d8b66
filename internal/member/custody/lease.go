package custody

import (
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// A Lease lets a holder serve, fork and download for a short while.
type Lease struct {
	Subject peer.ID `json:"subject"`
	Invite  peer.ID `json:"invite"`
	// RunKey is a key that the leased process keeps only in memory.
	RunKey  peer.ID   `json:"run_key,omitempty"`
	Expires time.Time `json:"expires"`
}

// Domain implements signed.Statement.
func (Lease) Domain() string { return "gimbal/lease/1" }

// A Tenancy is a lease together with the grant of the entry that signed it.
type Tenancy struct {
	Lease  signed.Value[Lease] `json:"lease"`
	Issuer Grant               `json:"issuer"`
}

// NewTenancy leases a member's stage to it until the given time.
func NewTenancy(entry crypto.PrivKey, entryGrant Grant, member Member, runKey peer.ID, until time.Time) (Tenancy, error) {
	lease, err := signed.Sign(entry, Lease{Subject: member.ID, Invite: member.Invite, RunKey: runKey, Expires: until.UTC()})
	return Tenancy{Lease: lease, Issuer: entryGrant}, err
}

// A Credential is what a peer shows to others.
type Credential struct {
	Grant   Grant    `json:"grant"`
	Tenancy *Tenancy `json:"tenancy,omitempty"`
}

// A Standing is what a credential says.
type Standing struct {
	Member
	LeaseEnds time.Time // zero without a lease
	RunKey    peer.ID
	Issuer    Member
}

// Verify returns the standing that the credential proves. It knows nothing of revocations.
func (c Credential) Verify(m *manifest.Manifest) (Standing, error) {
	member, err := c.Grant.Verify(m)
	if err != nil || c.Tenancy == nil {
		return Standing{Member: member}, err
	}
	issuer, err := c.Tenancy.Issuer.Verify(m)
	if err != nil {
		return Standing{}, err
	}
	lease, err := c.Tenancy.Lease.Open(issuer.ID)
	if err != nil {
		return Standing{}, err
	}
	if !issuer.IsEntry() || member.IsClient() || lease.Subject != member.ID || lease.Invite != member.Invite {
		return Standing{}, errors.New("the lease is not an entry's lease to this holder")
	}
	return Standing{Member: member, LeaseEnds: lease.Expires, RunKey: lease.RunKey, Issuer: issuer}, nil
}

// Leased reports whether the member may serve now. An entry's grant is its delegation, and needs no lease.
func (s Standing) Leased(now time.Time, revoked *Revocations) bool {
	return !revoked.Covers(s.Member) && (s.IsEntry() || now.Before(s.LeaseEnds) && !revoked.Covers(s.Issuer))
}

// MayFetchShard says why a member may not have a stage's shard, or nil if it may.
func (s Standing) MayFetchShard(stage int, now time.Time, revoked *Revocations) error {
	switch {
	case revoked.Covers(s.Member):
		return ErrRevoked
	case s.Stage != stage:
		return fmt.Errorf("your grant is not for stage %d, and a peer gets only its own stage's shard", stage)
	case !s.Leased(now, revoked):
		return errors.New("your lease has lapsed; reach an entry to renew it, and check this machine's clock")
	}
	return nil
}
