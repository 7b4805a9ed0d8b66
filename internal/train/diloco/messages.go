package diloco

import (
	"encoding/json"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
)

const (
	// MaxHolders of a stage take part in a round. Any others follow the checkpoints, and stand by.
	MaxHolders = 16
	// MaxProgress bounds Record.Progress, in bytes.
	MaxProgress = 16 << 10
	maxTokens   = 1 << 40
	maxRound    = 1 << 40
)

// A Record is an entry's word that a round has closed, at every stage.
type Record struct {
	// Training names the publication, and the weights that its training began from.
	Training string `json:"training"`
	Round    int    `json:"round"`
	Roots    []Hash `json:"roots"`
	// Progress is the trainer's own.
	Progress json.RawMessage `json:"progress,omitempty"`
}

// Domain implements signed.Statement.
func (Record) Domain() string { return "gimbal/round/1" }

// Mark names a stage's checkpoint.
func (r Record) Mark(stage int) Mark { return Mark{r.Round, r.Roots[stage]} }

type signedRecord = signed.Value[Record]

func openRecord(value signedRecord, training string, stages int) (Record, error) {
	r, err := value.Open(value.Signer)
	if err == nil && (r.Training != training || len(r.Roots) != stages || r.Round < 0 || r.Round > maxRound || len(r.Progress) > MaxProgress) {
		err = fmt.Errorf("the record of round %d is not of this training", r.Round)
	}
	return r, err
}

// A Ballot is one attempt to close a stage's round.
type Ballot struct {
	Base    Mark   `json:"base"`
	Attempt uint64 `json:"attempt"`
}

// A Commitment binds a holder to its change before it has seen any other. It signs only one for a ballot.
type Commitment struct {
	Ballot
	Tokens int  `json:"tokens"`
	Change Hash `json:"change"`
}

// Domain implements signed.Statement.
func (Commitment) Domain() string { return "gimbal/change/1" }

// A Pledge is a commitment as its holder signed it.
type Pledge = signed.Value[Commitment]

func openPledge(pledge Pledge, ballot Ballot) (Commitment, error) {
	c, err := pledge.Open(pledge.Signer)
	if err == nil && (c.Ballot != ballot || c.Tokens < 1 || c.Tokens > maxTokens || len(pledge.Payload) > 512) {
		err = fmt.Errorf("a commitment is not for this attempt at round %d", ballot.Base.Round+1)
	}
	return c, err
}

// A Step is a kind of order.
type Step string

// A round takes the last four steps, in this order.
const (
	Begin   Step = "begin"   // Make round 0 if you can, and name your checkpoint.
	Commit  Step = "commit"  // Commit to your change.
	Gather  Step = "gather"  // Show it, and fetch these.
	Average Step = "average" // Average these, and save the update.
	Settle  Step = "settle"  // This is the record: go to its checkpoint.
)

// An Order goes from an entry to a holder. It is given again until the answer is done.
type Order struct {
	Step Step `json:"step"`

	Ballot Ballot `json:"ballot,omitzero"`
	// Turn rises with each step of a ballot, so that an order which was held up cannot undo a later one.
	Turn   int      `json:"turn,omitempty"`
	Tokens int      `json:"tokens,omitempty"`
	List   []Listed `json:"list,omitempty"`

	Record   *signedRecord `json:"record,omitempty"`
	Sponsors []peer.ID     `json:"sponsors,omitempty"`
	// A new Run makes the holder drop the steps that it took since the checkpoint.
	Run uint64 `json:"run,omitempty"`
}

// Listed is a change, and the holders that say they have it.
type Listed struct {
	Pledge Pledge    `json:"pledge"`
	Stored []peer.ID `json:"stored,omitempty"`
}

// Peers lists those that the order's holder may have to ask.
func (o Order) Peers() []peer.ID {
	all := append([]peer.ID(nil), o.Sponsors...)
	for _, listed := range o.List {
		all = append(append(all, listed.Pledge.Signer), listed.Stored...)
	}
	return distinct(all)
}

// An Answer is how far a holder has come with an order. It is all that the entry learns.
type Answer struct {
	Done bool `json:"done,omitempty"`

	At *Mark `json:"at,omitempty"`
	// Fallback is the hash that its checkpoint would have as that of the round after the record's.
	Fallback Hash `json:"fallback,omitzero"`
	// Record is the holder's, if the entry's is older.
	Record *signedRecord `json:"record,omitempty"`

	Pledge *Pledge `json:"pledge,omitempty"`
	Has    []Hash  `json:"has,omitempty"`
	// Conflicts are commitments that holders showed in place of their listed ones.
	Conflicts []Pledge `json:"conflicts,omitempty"`
	Result    *Result  `json:"result,omitempty"`
}

// A Result is the same at every honest holder.
type Result struct {
	Root      Hash       `json:"root"`
	Weighings []Weighing `json:"weighings"`
}

// A Want asks another holder of the stage for part of a blob.
type Want struct {
	Root  Hash `json:"root"`
	Piece int  `json:"piece"`
}

const theIndex = -1

// A Part answers a Want. A change's index comes from its holder with the commitment to it.
type Part struct {
	Bytes  []byte  `json:"-"`
	Pledge *Pledge `json:"pledge,omitempty"`
}
