package node

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
)

// So many joiners are named in warnings, since the publisher can invite any number.
const maxApplicantWarnings = 5

// RollStatus is a key that its stage has approved, or that asks it to.
type RollStatus struct {
	Peer     string `json:"peer"`
	Operator string `json:"operator"`
	// State is "approved", "absent" (approved, but offline), "revoked" (it still has its vote) or "waiting".
	State string `json:"state"`
	// Votes are for admitting one that is waiting, and for dropping any other.
	Votes int `json:"votes,omitempty"`
}

// describeRoll says who holds this peer's stage of a model that was born untrained, and what its operator has to decide.
func (n *Node) describeRoll(s *Status) {
	s.Founders = n.approvals.Founders()
	if n.holder == nil || !n.self.Manifest.NeedsApproval(s.Stage) {
		return
	}
	chain, poll := n.approvals.Chain(s.Stage), n.approvals.Poll(s.Stage)
	votes, command := chain.Has(n.self.ID), "peernode approve --dir "+n.dirWord()
	var wishes approval.Wishes
	_ = n.dir.ReadIfPresent(folder.Wishes, &wishes) // Without them, the operator is asked again.
	for _, h := range chain.Roll() {
		row := RollStatus{Peer: h.ID.String(), Operator: h.Operator, State: "approved", Votes: len(poll.Droppers(h.ID))}
		trouble := ""
		if n.members.IsRevoked(h.ID) {
			row.State, trouble = "revoked", "has been revoked by the publisher"
		} else if h.ID != n.self.ID && slices.Contains(n.approvals.Absent(), h.ID) && !n.host.IsConnected(h.ID) {
			row.State, trouble = "absent", "is offline"
		}
		switch s.Roll = append(s.Roll, row); {
		case !votes:
		case slices.Contains(wishes.Drop, h.ID):
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s keeps its vote until %d of the %d holders drop it, or all who would remain do and it has been away for %s; so far %d have",
				holderName(h), chain.Majority(), len(chain.Roll()), n.approvals.Absence, row.Votes))
		case trouble != "":
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s %s, and still has a vote; if its operator tells you that it is gone for good, run `%s --lost %s`", holderName(h), trouble, command, h.ID))
		}
	}
	for i, h := range poll.Applicants() {
		s.Roll = append(s.Roll, RollStatus{Peer: h.ID.String(), Operator: h.Operator, State: "waiting", Votes: len(poll.Admitters(h.ID))})
		if votes && i < maxApplicantWarnings && !slices.Contains(wishes.Admit, h.ID) {
			s.Warnings = append(s.Warnings, fmt.Sprintf("a peer that the publisher calls %q asks for this stage's weights; if that person tells you themselves that the key is theirs, run `%s %s`",
				h.Operator, command, h.ID))
		}
	}
	if n.approvals.HasParted() {
		s.Warnings = append(s.Warnings, "an entry tells of other approved holders than this peer knows, so it takes no vote from here; compare `peernode status` with the stage's other operators")
	}
}

func holderName(h approval.Holder) string {
	return fmt.Sprintf("%s (%s)", h.Operator, p2p.Short(h.ID))
}

func (n *Node) dirWord() string {
	path, err := filepath.Abs(string(n.given))
	if err != nil {
		path = string(n.given)
	}
	return printable.ShellWord(path)
}

// whyUnapproved is for a holder that has an entry.
func (n *Node) whyUnapproved() (why string, passing bool) {
	stage := n.self.Stage
	chain := n.approvals.Chain(stage)
	switch {
	case chain.Dropped(n.self.ID):
		return fmt.Sprintf("the holders of stage %d have dropped it for good; run `peernode leave --force`, and to come back, join with a new invite and a new --dir", stage), false
	case n.dir.Has(folder.Links):
		return fmt.Sprintf("it has lost %s, and no entry has yet told it of its approval again", folder.Approvals), false
	case len(chain.Steps()) == 0:
		return fmt.Sprintf("it is asking to found stage %d, which needs the first entry to be running", stage), true
	case len(chain.Roll()) == 0:
		return fmt.Sprintf("every holder of stage %d has left, and its weights with them, so the model must be published anew", stage), false
	}
	has := n.approvals.Poll(stage).Admitters(n.self.ID)
	var others []string
	for _, h := range chain.Roll() {
		if !slices.Contains(has, h.ID) {
			others = append(others, holderName(h))
		}
	}
	return fmt.Sprintf("it needs %s from the holders of stage %d, and has %d; ask %s yourself to run `peernode approve %s` with their holder's --dir",
		english.Plural(chain.Majority(), "vote", ""), stage, len(has), english.WordSeries(others, "or"), n.self.ID), false
}

// warnOfLoneHolders is for weights that no recovery file can make again. An entry speaks for every stage.
func (n *Node) warnOfLoneHolders(s *Status) {
	if !n.self.Manifest.Untrained && n.inForce().Release == nil && (n.rounds == nil || n.rounds.Status().Round == 0) {
		return
	}
	loss := "the model"
	if !n.self.Manifest.Untrained {
		loss = "the training"
	}
	warn := func(stage int, remedy string) {
		s.Warnings = append(s.Warnings, fmt.Sprintf("stage %d has one holder, and no recovery file can replace it, so %s is lost if that is; %s", stage, loss, remedy))
	}
	if n.holder != nil {
		standing := n.holder.Standing()
		isOther := func(id peer.ID) bool {
			return n.approvals.Admits(s.Stage, id) && !slices.Contains(n.approvals.Absent(), id)
		}
		if len(standing.Entries) > 0 && n.approvals.IsSettled() && !slices.ContainsFunc(standing.Sponsors, isOther) {
			warn(s.Stage, "have the publisher invite another")
		}
		return
	}
	for stage := range n.self.Manifest.Stages {
		invite := fmt.Sprintf("run `peernode invite --stage %d --operator NAME`", stage)
		if stage == 0 {
			invite = "run another entry, with `peernode invite --stage 0`"
		}
		if len(n.approvals.Holders(stage)) == 1 {
			warn(stage, invite)
		}
	}
}
