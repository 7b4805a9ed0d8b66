package diloco

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// HolderConfig is what a Holder needs. Only Alter may be nil.
type HolderConfig struct {
	Training      string
	Stage, Stages int
	Shape         Shape
	Outer         Outer
	Self          peer.ID
	Key           crypto.PrivKey
	Disk          Disk
	Random        io.Reader
	// Approved says whether a peer may have this stage's weights, and so may give them too.
	Approved func(peer.ID) bool
	// First returns the weights of round 0, or nil if they must come from another holder.
	First func() ([]float32, error)
	// Alter makes a cheat. It changes what the holder commits to, if to is empty, and otherwise what that peer is shown.
	Alter func(round int, to peer.ID, change []float32)
}

// A Holder is one peer's side of the rounds. One goroutine uses it at a time.
type Holder struct {
	HolderConfig
	// Damage is why the files could not be read at the start, until another holder's checkpoint has replaced them.
	Damage error

	state   checkpoint // with a nil blob until there is one
	written int        // the round in checkpointFile
	pending *successor
	run     uint64

	ballot *ballot
	tried  []uint64 // attempts at this round
	carry  carry

	record   *signedRecord
	target   Mark // this stage's in record
	told     int  // the round of the last Settle, even one that was not followed
	reached  Hash // the last target whose record was written
	sponsors []peer.ID
	chase    *chase
}

// NewHolder goes on from what is on the disk.
func NewHolder(config HolderConfig) *Holder {
	h := &Holder{HolderConfig: config}
	h.Damage = h.load()
	return h
}

// Mark names the holder's checkpoint, if it has one.
func (h *Holder) Mark() (_ Mark, has bool) {
	if h.state.blob == nil {
		return Mark{}, false
	}
	return h.state.mark(), true
}

// Target is the last checkpoint that the holder has been told of.
func (h *Holder) Target() (_ Mark, told bool) { return h.target, h.record != nil }

// Weights returns the checkpoint's, in dst's memory. The holder must have one.
func (h *Holder) Weights(dst []float32) []float32 {
	dst = slices.Grow(dst[:0], h.Shape.Values)[:h.Shape.Values]
	clear(dst)
	h.state.addTo(dst, 1)
	return dst
}

// A Start is where a replica's steps began. Once the holder's is another, the replica needs Rebase.
type Start struct {
	Mark
	run uint64
}

// Start is the holder's present one.
func (h *Holder) Start() Start {
	mark, _ := h.Mark()
	return Start{mark, h.run}
}

// carry is what a replica takes from one round into the next.
type carry struct {
	from Start
	to   Hash
	// A lone holder keeps its weights, and the checkpoint trails them by the error of rounding.
	alone    bool
	residual []float32
}

// Rebase returns the weights with which a replica that began at from goes on, or nil if it keeps its own.
// They include what rounding left out of its last change (error feedback).
func (h *Holder) Rebase(from Start) []float32 {
	c, now := h.carry, h.Start()
	if c.from != from || c.to != now.Root || from.run != now.run {
		return h.Weights(nil)
	}
	if h.carry = (carry{}); c.alone {
		return nil
	}
	h.state.addTo(c.residual, 1)
	return c.residual
}

// Obey takes an entry's order. For Commit, it also takes over live: the replica's weights, or nil if it has none from Start.
func (h *Holder) Obey(order Order, live []float32) error {
	if len(order.List) > MaxHolders || len(order.Peers()) > 2*MaxHolders {
		return fmt.Errorf("a round has at most %d holders of a stage", MaxHolders)
	}
	switch order.Step {
	case Begin:
		return h.begin()
	case Commit:
		return h.commit(order, live)
	case Gather, Average:
		return h.gather(order)
	case Settle:
		return h.settle(order)
	}
	return errors.New("the order is of no kind that this peer knows")
}

// Answer says how far an order that was obeyed has come.
func (h *Holder) Answer(order Order) (Answer, error) {
	if order.Step != Begin && order.Step != Settle {
		return h.answerBallot(order)
	}
	answer := Answer{Done: true}
	if mark, has := h.Mark(); has {
		answer.At, answer.Fallback = &mark, h.state.renumbered(h.told+1).root()
	}
	if h.record != nil && (order.Record == nil || !slices.Equal(order.Record.Payload, h.record.Payload)) {
		answer.Record = h.record
	} else if order.Step == Settle {
		answer.Done = h.chase == nil
	}
	return answer, nil
}

// begin never replaces a checkpoint, even a damaged one.
func (h *Holder) begin() error {
	if h.state.blob != nil || h.record != nil || h.Damage != nil {
		return nil
	}
	weights, err := h.First()
	if weights == nil {
		return err
	}
	first := h.Shape.firstCheckpoint(weights)
	if err := h.writeCheckpoint(first); err != nil {
		return err
	}
	h.state = first
	return nil
}

// advance takes the pending update, whose round has closed.
func (h *Holder) advance() {
	h.carry = carry{}
	if b := h.ballot; b != nil && b.result != nil && b.result.Root == h.pending.root() && b.lists(h.Self) {
		h.carry = carry{b.start, b.result.Root, len(b.list) == 1, b.residual}
	}
	h.state.become(h.pending)
	h.pending, h.ballot, h.tried = nil, nil, nil
}

// Requests returns what is to be asked of other holders now.
func (h *Holder) Requests() (requests []Request) {
	may := func(id peer.ID) bool { return id != h.Self && h.Approved(id) }
	if h.chase != nil {
		return h.chase.requests(may)
	}
	if h.ballot != nil {
		for _, c := range h.ballot.list {
			// An entry that could list a change of its own making would learn from its weighing, and could overwrite the stage.
			if h.Approved(c.holder) {
				requests = append(requests, c.ask(c.missing(), may)...)
			}
		}
	}
	return requests
}

// Receive takes the outcome of a request, which is an empty part if it failed. An error is this peer's own.
func (h *Holder) Receive(request Request, part Part) error {
	sound := request.download.receive(request, part.Bytes)
	if h.ballot != nil && part.Pledge != nil {
		h.ballot.compare(*part.Pledge)
	}
	if !sound || h.chase == nil {
		return nil
	}
	h.chase.keep(request)
	return h.catchUp()
}

// The errors of Give.
var (
	ErrNotApproved = errors.New("this stage's weights go only to its approved holders")
	ErrNotHere     = errors.New("this peer has no such checkpoint, change or update now")
)

// Give answers another holder.
func (h *Holder) Give(to peer.ID, want Want) (Part, error) {
	if !h.Approved(to) {
		return Part{}, ErrNotApproved
	}
	if want.Piece < theIndex || want.Piece >= h.Shape.pieces() || h.state.blob == nil {
		return Part{}, ErrNotHere
	}
	found, pledge := h.shown(to, want.Root)
	if want.Root == h.state.root() {
		found = h.state.blob
	}
	switch {
	case found != nil && want.Piece == theIndex:
		return Part{slices.Clone(found.index), pledge}, nil
	case found != nil && found.pieces[want.Piece] != nil:
		return Part{Bytes: slices.Clone(found.pieces[want.Piece])}, nil
	}
	for age := range window {
		round := h.state.round() - age
		if root, known := h.state.updateOf(round); known && root == want.Root {
			if data := h.readUpdate(round, want); data != nil {
				return Part{Bytes: data}, nil
			}
		}
	}
	return Part{}, ErrNotHere
}

// ChangeBytes is what one change or one update takes on the wire.
func (s Shape) ChangeBytes() int64 { return int64(s.changes().size()) }

// MaxPart bounds the bytes of a Part.
func (s Shape) MaxPart() int { return max(s.checkpoints().indexBytes(), s.checkpoints().pieceBytes(0)) }

// Memory is the most that a Holder takes, in rounds of so many holders. One that joins has a second checkpoint in their place.
func (s Shape) Memory(holders int) int64 {
	state := int64(s.checkpoints().size())
	return state + 4*int64(s.Values) + max(int64(holders)*s.ChangeBytes(), state) + 2*s.ChangeBytes()
}

// roundWrites is what a round writes to a holder's disk, on average: an update, part of a checkpoint, and the record.
func (s Shape) roundWrites() int64 {
	return int64(s.updates().size()+s.checkpoints().size()/window) + 2*MaxProgress
}
