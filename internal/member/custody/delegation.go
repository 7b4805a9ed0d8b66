package custody

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// A Delegation is a holder's word that another key may spend its earnings. A client needs a key of its own to run beside the holder.
type Delegation struct {
	Invite  peer.ID `json:"invite"` // the holder's, which ties it to one model
	Subject peer.ID `json:"subject"`
}

// Domain implements signed.Statement.
func (Delegation) Domain() string { return "gimbal/delegation/1" }

// MaySpend says why a holder has no earnings to spend.
func (m Member) MaySpend() error {
	switch {
	case m.IsEntry():
		return errors.New("an entry reports its own work, which earns it no credit")
	case m.Attested:
		return errors.New("a VM's key, and so its earnings, last only until it stops")
	case m.IsClient():
		return errors.New("a client earns nothing")
	}
	return nil
}

// Delegate turns a holder's grant into that of a client, which pays with what the holder has earned.
func (g Grant) Delegate(m *manifest.Manifest, holder crypto.PrivKey, subject peer.ID) (Grant, error) {
	member, err := g.Verify(m)
	if err != nil {
		return Grant{}, err
	}
	delegation, err := signed.Sign(holder, Delegation{Invite: member.Invite, Subject: subject})
	g.Delegation = &delegation
	return g, errors.Join(member.MaySpend(), err)
}

func (m Member) delegate(value signed.Value[Delegation]) (Member, error) {
	delegation, err := value.Open(m.ID)
	if err = errors.Join(m.MaySpend(), err); err != nil {
		return Member{}, err
	}
	if delegation.Invite != m.Invite || delegation.Subject == m.ID || delegation.Subject.Validate() != nil {
		return Member{}, errors.New("the delegation is not from this grant to another key")
	}
	return Member{ID: delegation.Subject, Stage: NoStage, Operator: m.Operator, Invite: m.Invite, Earner: m.ID}, nil
}
