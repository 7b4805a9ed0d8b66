// Package approval has the rules by which a stage of a model that was born untrained admits its holders. Each stage has a chain
// of steps from its founder, and each step needs the votes of those whom the steps before it left on the roll.
// Nothing that the publisher signs has any part in it. docs/internals/pretraining.md gives the reasons.
package approval

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/base/signed"
)

// Limits on a stage.
const (
	MaxRoll  = 64
	MaxSteps = 10_000
	// MaxBallotBytes is room for a whole roll in each list.
	MaxBallotBytes = 8 << 10
)

// A Head names a chain by all that has happened in it. The empty chain has the empty one.
type Head string

// A Ballot is all that one key wants at one head. A key that is not on the roll applies by asking for its own admission.
type Ballot struct {
	Model cid.Cid `json:"model"`
	Stage int     `json:"stage"`
	Head  Head    `json:"head"`
	// Operator is the name on an applicant's invite. The publisher chose it, so it is only for showing.
	Operator string    `json:"operator,omitempty"`
	Admit    []peer.ID `json:"admit,omitempty"`
	Drop     []peer.ID `json:"drop,omitempty"`
	// Resigns holds at any head, since its signer has left and will sign nothing more.
	Resigns bool `json:"resigns,omitempty"`
}

// Domain implements signed.Statement.
func (Ballot) Domain() string { return "gimbal/ballot/1" }

// A Vote is a signed ballot.
type Vote = signed.Value[Ballot]

// A Step admits one key, or drops some.
type Step struct {
	Admit peer.ID   `json:"admit,omitempty"`
	Drop  []peer.ID `json:"drop,omitempty"`
	Votes []Vote    `json:"votes"`
}

// A Holder is a key on a roll, or one that has applied.
type Holder struct {
	ID       peer.ID
	Operator string
}

// A Chain is a stage's steps, all checked. It never changes, so it is safe for concurrent use.
type Chain struct {
	model   cid.Cid
	stage   int
	steps   []Step
	heads   []Head
	founder Holder
	roll    []Holder
	dropped []peer.ID
}

// New returns the chain of a stage that nobody has founded.
func New(model cid.Cid, stage int) Chain { return Chain{model: model, stage: stage} }

// Steps returns the steps, which the caller must not change.
func (c Chain) Steps() []Step { return c.steps }

// HeadAt names the chain's first so many steps.
func (c Chain) HeadAt(length int) Head {
	if length == 0 {
		return ""
	}
	return c.heads[length-1]
}

// Head names the whole chain.
func (c Chain) Head() Head { return c.HeadAt(len(c.steps)) }

// Founder is the zero Holder until there is one.
func (c Chain) Founder() Holder { return c.founder }

// Roll lists the approved holders, the earliest first. The caller must not change it.
func (c Chain) Roll() []Holder { return c.roll }

// Has reports whether a key is on the roll.
func (c Chain) Has(id peer.ID) bool {
	return slices.ContainsFunc(c.roll, func(h Holder) bool { return h.ID == id })
}

// Dropped reports whether a key has been on the roll and is no longer. It cannot come back.
func (c Chain) Dropped(id peer.ID) bool { return slices.Contains(c.dropped, id) }

// Majority is the number of votes that admit a key.
func (c Chain) Majority() int { return len(c.roll)/2 + 1 }

// Extend returns the chain with one more step, if the votes in that carry it.
func (c Chain) Extend(step Step) (Chain, error) {
	if len(c.steps) >= MaxSteps || len(step.Votes) > MaxRoll+1 || len(step.Drop) > MaxRoll {
		return c, fmt.Errorf("a stage has at most %d holders, and %d changes of them", MaxRoll, MaxSteps)
	}
	poll := c.Count(step.Votes)
	if len(poll.votes) != len(step.Votes) {
		return c, errors.New("a vote is forged, repeated, or not for this point in this stage's chain")
	}
	next := c
	switch {
	case step.Admit != "" && len(step.Drop) == 0 && poll.admits(step.Admit):
		next.roll = append(slices.Clip(c.roll), Holder{step.Admit, printable.Line(poll.ballots[step.Admit].Operator)})
		if len(c.steps) == 0 {
			next.founder = next.roll[0]
		}
	case step.Admit == "" && poll.drops(step.Drop):
		next.roll = slices.DeleteFunc(slices.Clone(c.roll), func(h Holder) bool { return slices.Contains(step.Drop, h.ID) })
		next.dropped = slices.Concat(c.dropped, step.Drop)
	default:
		return c, errors.New("the step lacks the votes of the stage's approved holders")
	}
	// The votes are left out, so that two entries who take one step on different votes still have one chain.
	head := sha256.Sum256(fmt.Appendf(nil, "%s %d %q %q %q", c.model, c.stage, c.Head(), step.Admit, step.Drop))
	next.steps, next.heads = append(slices.Clip(c.steps), step), append(slices.Clip(c.heads), Head(hex.EncodeToString(head[:])))
	return next, nil
}

// Wishes are what a holder's operator has decided. The holder votes for them at each head until they are met.
type Wishes struct {
	Admit []peer.ID `json:"admit,omitempty"`
	Drop  []peer.ID `json:"drop,omitempty"`
}

// Open returns the wishes that the chain has yet to meet.
func (c Chain) Open(w Wishes) Wishes {
	return Wishes{
		Admit: slices.DeleteFunc(slices.Clone(w.Admit), func(id peer.ID) bool { return c.Has(id) || c.Dropped(id) }),
		Drop:  slices.DeleteFunc(slices.Clone(w.Drop), func(id peer.ID) bool { return !c.Has(id) }),
	}
}

// Ballot is a holder's vote for its operator's wishes.
func (c Chain) Ballot(w Wishes) Ballot {
	w = c.Open(w)
	return Ballot{Model: c.model, Stage: c.stage, Head: c.Head(), Admit: w.Admit, Drop: w.Drop}
}

// Application asks to join the chain as it is now, or to found it. Since no other chain can use it, a holder that the true chain
// admits is never on a false one, where it would pass the weights on to whoever made that.
func (c Chain) Application(h Holder) Ballot {
	return Ballot{Model: c.model, Stage: c.stage, Head: c.Head(), Operator: h.Operator, Admit: []peer.ID{h.ID}}
}

// Resignation takes its signer off the roll.
func (c Chain) Resignation() Ballot { return Ballot{Model: c.model, Stage: c.stage, Resigns: true} }
