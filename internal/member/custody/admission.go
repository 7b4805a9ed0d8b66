package custody

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
)

// Open and shared invites have a limit of their own, so that strangers cannot crowd out the invited.
const (
	maxBindings     = 100_000
	maxOpenBindings = 20_000
)

// An Admission is an entry's memory of the invites that it has bound.
type Admission struct {
	manifest *manifest.Manifest
	key      crypto.PrivKey
	bindings map[Binding]bool
	used     map[peer.ID]bool // by invite
	stages   map[peer.ID]int  // by subject
}

// NewAdmission resumes from the bindings that Redeem has had saved.
func NewAdmission(m *manifest.Manifest, entry crypto.PrivKey, saved []Binding) *Admission {
	a := &Admission{manifest: m, key: entry, bindings: map[Binding]bool{}, used: map[peer.ID]bool{}, stages: map[peer.ID]int{}}
	for _, binding := range saved {
		a.remember(binding)
	}
	return a
}

func (a *Admission) remember(b Binding) {
	a.bindings[b], a.used[b.Invite], a.stages[b.Subject] = true, true, b.Stage
}

// Redeem binds an invite to the first key that claims it; that key may ask again at any time.
// No grant is given unless save has made the new binding durable.
func (a *Admission) Redeem(application Application, from peer.ID, now time.Time, revoked func(Member) bool, save func(Binding) error) (Grant, error) {
	invite, member, err := application.open(a.manifest)
	switch {
	case err != nil:
		return Grant{}, fmt.Errorf("%w; ask the publisher for a new invite", err)
	case !invite.Entry.MatchesPrivateKey(a.key):
		return Grant{}, fmt.Errorf("the invite must be redeemed at entry %s", invite.Entry)
	case member.ID != from:
		return Grant{}, errors.New("the invite was claimed for another key")
	case revoked(member):
		return Grant{}, ErrRevoked
	}
	binding := Binding{Invite: invite.ID, Subject: member.ID, Stage: member.Stage}
	if !a.bindings[binding] {
		if err := a.mayBind(invite, member, now); err != nil {
			return Grant{}, err
		}
		if err := save(binding); err != nil {
			return Grant{}, err
		}
		a.remember(binding)
	}
	return application.bind(a.key, member)
}

func (a *Admission) mayBind(invite Invite, member Member, now time.Time) error {
	stage, known := a.stages[member.ID]
	switch {
	case !invite.isForMany() && a.used[invite.ID]:
		return errors.New("the invite has already been used by another peer; ask the publisher for a new one")
	case !now.Before(invite.Expires):
		return fmt.Errorf("the invite expired at %s; ask the publisher for a new one", invite.Expires.Format(time.RFC3339))
	case known && stage != member.Stage:
		return errors.New("this key already has another role, and keeps it for good; join with a new --dir")
	case len(a.bindings) >= maxBindings, invite.isForMany() && len(a.bindings) >= maxOpenBindings:
		return errors.New("this entry has admitted as many peers as it can; ask the publisher for an invite that names another")
	}
	return nil
}

// Found makes the grant of a peer whose folder the publisher writes itself.
func Found(m *manifest.Manifest, publisher crypto.PrivKey, subject peer.ID, invite Invite, rand io.Reader) (Grant, error) {
	invite.Model, invite.Entry = m.CID, m.Publisher
	ticket, err := NewTicket(publisher, invite, nil, rand)
	if err != nil {
		return Grant{}, err
	}
	application, err := ticket.Apply(subject, NoStage)
	if err != nil {
		return Grant{}, err
	}
	_, member, err := application.open(m)
	if err != nil {
		return Grant{}, err
	}
	return application.bind(publisher, member)
}
