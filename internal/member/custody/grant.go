package custody

import (
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// NoStage is a client's stage.
const NoStage = -1

// A Claim is signed with an invite's one-time key. The entry never sees that key, so a stolen entry cannot make members.
type Claim struct {
	Subject peer.ID `json:"subject"`
	Stage   int     `json:"stage"`
}

// Domain implements signed.Statement.
func (Claim) Domain() string { return "gimbal/claim/1" }

// A Binding is an entry's word that it accepted a claim while the invite was unused and unexpired.
type Binding struct {
	Invite  peer.ID `json:"invite"`
	Subject peer.ID `json:"subject"`
	Stage   int     `json:"stage"`
}

// Domain implements signed.Statement.
func (Binding) Domain() string { return "gimbal/binding/1" }

// An Application is what a joiner sends to the entry. It holds no secret.
type Application struct {
	Invite signed.Value[Invite] `json:"invite"`
	Claim  signed.Value[Claim]  `json:"claim"`
}

// A Grant proves membership to anyone who has the manifest.
type Grant struct {
	Application
	Binding signed.Value[Binding] `json:"binding"`
	// Delegation, if there is one, makes a holder's grant that of a client.
	Delegation *signed.Value[Delegation] `json:"delegation,omitempty"`
}

// A Member is what a grant says.
type Member struct {
	ID       peer.ID
	Stage    int // NoStage for a client
	Operator string
	Invite   peer.ID
	Credit   uint64
	// Cap is a shared invite's. Earner is set in a client that spends that holder's earnings, and has its Invite.
	Cap    uint64
	Earner peer.ID
	// Attested says that the grant is worth nothing without a report. A founder is never attested: the publisher runs it.
	Attested bool
	// Tune is set in a client that may train.
	Tune bool
}

// IsEntry reports whether the member holds stage 0.
func (m Member) IsEntry() bool { return m.Stage == 0 }

// IsClient reports whether the member holds no stage.
func (m Member) IsClient() bool { return m.Stage == NoStage }

// IsOwn reports whether the member's name says that the publisher runs it. That decides which remedies it is offered, and gives it no right.
func (m Member) IsOwn() bool {
	return m.Operator == "publisher" || strings.HasPrefix(m.Operator, "founder-")
}

// ErrNoTuning is why most clients may not train.
var ErrNoTuning = errors.New("tuning needs a grant from the publisher, since whoever trains can probe the model; ask for a line from `peernode invite --tune --operator NAME`, and pass it to --join")

// Apply claims the ticket for a key. Only an open invite leaves the stage to the joiner.
func (t *Ticket) Apply(subject peer.ID, openStage int) (Application, error) {
	claim := Claim{Subject: subject, Stage: t.Invite.Stage}
	switch t.Invite.Role {
	case Client:
		claim.Stage = NoStage
	case OpenHolder:
		claim.Stage = openStage
	}
	key, _, err := t.key()
	if err != nil {
		return Application{}, err
	}
	signedClaim, err := signed.Sign(key, claim)
	return Application{Invite: t.signed, Claim: signedClaim}, err
}

func (a Application) open(m *manifest.Manifest) (Invite, Member, error) {
	invite, err := a.Invite.Open(m.Publisher)
	if err != nil {
		return invite, Member{}, err
	}
	if !invite.Model.Equals(m.CID) {
		return invite, Member{}, errors.New("the invite is for another model")
	}
	claim, err := a.Claim.Open(invite.ID)
	if err != nil {
		return invite, Member{}, err
	}
	if claim.Subject.Validate() != nil || !invite.allows(m, claim.Stage) {
		return invite, Member{}, fmt.Errorf("the invite does not cover stage %d", claim.Stage)
	}
	return invite, Member{
		ID: claim.Subject, Stage: claim.Stage, Operator: printable.Line(invite.Operator), Invite: invite.ID, Credit: invite.Credit, Cap: invite.Cap,
		Attested: invite.Role == AttestedHolder, Tune: invite.Tune && invite.Role == Client,
	}, nil
}

func (i Invite) allows(m *manifest.Manifest, stage int) bool {
	switch i.Role {
	case Client:
		return stage == NoStage
	case Holder:
		return m.HasStage(stage) && stage == i.Stage && (!m.IsAttested(stage) || i.Entry == m.Publisher)
	case AttestedHolder:
		return m.IsAttested(stage) && stage == i.Stage
	case OpenHolder:
		return m.InRing(stage) && m.Stages[stage].Custody == manifest.Open
	}
	return false
}

func (a Application) bind(binder crypto.PrivKey, member Member) (Grant, error) {
	binding, err := signed.Sign(binder, Binding{Invite: member.Invite, Subject: member.ID, Stage: member.Stage})
	return Grant{Application: a, Binding: binding}, err
}

// BindOwn makes the grant of a VM, which needs no entry: the one that the invite names may have restarted too.
func (a Application) BindOwn(m *manifest.Manifest, key crypto.PrivKey) (Grant, error) {
	_, member, err := a.open(m)
	if err != nil {
		return Grant{}, err
	}
	return a.bind(key, member)
}

// Verify returns the member that the grant names. It knows nothing of revocations or reports.
func (g Grant) Verify(m *manifest.Manifest) (Member, error) {
	invite, member, err := g.open(m)
	if err != nil {
		return Member{}, err
	}
	binder := invite.Entry
	if member.Attested {
		binder = member.ID
	}
	binding, err := g.Binding.Open(binder)
	if err != nil {
		return Member{}, err
	}
	if binding != (Binding{Invite: member.Invite, Subject: member.ID, Stage: member.Stage}) {
		return Member{}, errors.New("the grant's binding is for another claim")
	}
	if g.Delegation != nil {
		return member.delegate(*g.Delegation)
	}
	return member, nil
}
