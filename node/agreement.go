package node

import (
	"cmp"
	"fmt"
	"os"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/revisions"
)

// An agreement is a file in the folder, so that only its operator can lower a holder's pay.
type agreement struct {
	Pay int64 `json:"pay"`
}

// Terms are what a holder works for, and what the latest revision offers it, in credits. See revision.Revision.Pay.
type Terms struct {
	Revision       int
	Agreed, Offers int64
	IsEntry        bool
}

// Agree has the holder in a folder, running or not, work for the pay of the latest revision that it knows. It returns the terms
// as they were, and writes nothing if that pay is no lower.
func Agree(dir string) (Terms, error) {
	d := folder.Dir(dir)
	self, err := d.Membership()
	if err != nil {
		return Terms{}, err
	}
	if self.IsClient() {
		return Terms{}, fmt.Errorf("%s is a client's folder, which earns nothing; give --dir a holder's", dir)
	}
	state, err := revisions.Read(d, self.Manifest)
	if err != nil {
		return Terms{}, err
	}
	latest := state.Latest()
	terms := Terms{Revision: latest.Number, Offers: latest.Pay(self.Stage), IsEntry: self.IsEntry()}
	floor, bound := state.Floor()
	if terms.Agreed = floor; !bound || revisions.IsPublishers(self.Manifest, self.Member) {
		terms.Agreed = terms.Offers
	}
	if terms.Offers >= terms.Agreed {
		return terms, nil
	}
	return terms, AgreeTo(dir, terms.Offers)
}

// AgreeTo is Agree for any pay, and for the --dir of an attested peer, which has no other file there.
func AgreeTo(dir string, pay int64) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return folder.Dir(dir).Write(folder.Agreement, agreement{pay})
}

func (n *Node) takeAgreement() {
	var a agreement
	if n.given.Read(folder.Agreement, &a) != nil || n.revisions.State().Latest().Number == 0 || !n.revisions.State().IsBound() {
		return
	}
	if n.revisions.Change(func(s *revision.State) { s.Agree(a.Pay) }) == nil {
		_ = os.Remove(n.given.Path(folder.Agreement)) // If it stays, so does the agreement.
	}
}

// explainDecline is empty if the holder works under the revision.
func (n *Node) explainDecline(r *revision.Revision) string {
	floor, bound := n.revisions.State().Floor()
	if !bound || n.revisions.Agrees(r) {
		return ""
	}
	unit, command := "for a token through a layer", "peernode agree"
	if n.self.IsEntry() {
		unit = "of each token's price, after its holders' pay"
	}
	if n.self.Attested {
		command += fmt.Sprintf(" --pay %d", r.Pay(n.self.Stage))
	}
	return fmt.Sprintf("revision %d lowers its pay from %d to %d credits %s; to work for that, run `%s` with this peer's --dir, and otherwise `peernode leave`",
		r.Number, floor, r.Pay(n.self.Stage), unit, command)
}

// describeRevisions says what the peer is doing about a revision that is pending.
func (n *Node) describeRevisions(s *Status) {
	state := n.revisions.State()
	latest := state.Latest()
	if latest.ID == state.InForce().ID {
		return
	}
	p := n.progress()
	s.Pending = &PendingStatus{Revision: latest.Number, Model: latest.Name, Why: cmp.Or(p.Why, "it is ready, and waits for an entry to put it in force")}
	if n.stateOf(latest).stalled && !p.Ready {
		s.Warnings = append(s.Warnings, fmt.Sprintf("it cannot take revision %d yet, since %s", latest.Number, p.Why))
	}
	if decline := n.explainDecline(latest); decline != "" {
		s.Pending.Why, s.Warnings = "it has not agreed to the pay", append(s.Warnings, decline)
	}
}
