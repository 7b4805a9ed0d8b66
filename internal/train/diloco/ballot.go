package diloco

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
)

// A holder remembers so many attempts at a round, so as not to commit twice to one.
const maxTried = 64

// ErrSpoilt says that the replica's weights are no longer numbers, so that it must be made anew.
var ErrSpoilt = errors.New("this holder's steps have left its weights out of range")

// ballot is a holder's part in an attempt to close a round.
type ballot struct {
	Ballot
	start Start
	turn  int

	own      *change // nil if the holder has nothing to give
	residual []float32
	altered  map[peer.ID]*change

	list      []*change
	conflicts []Pledge
	result    *Result // of list
}

type change struct {
	*download
	holder peer.ID
	pledge Pledge
	tokens int
}

func (b *ballot) lists(holder peer.ID) bool {
	return slices.ContainsFunc(b.list, func(c *change) bool { return c.holder == holder })
}

func (h *Holder) commit(order Order, live []float32) error {
	if mark, has := h.Mark(); !has || mark != order.Ballot.Base || h.chase != nil {
		return fmt.Errorf("this holder does not have round %d's checkpoint", order.Ballot.Base.Round)
	}
	if slices.Contains(h.tried, order.Ballot.Attempt) {
		return nil
	}
	h.tried = append(h.tried[max(len(h.tried)-maxTried, 0):], order.Ballot.Attempt)
	b := &ballot{Ballot: order.Ballot, start: h.Start(), turn: order.Turn, altered: map[peer.ID]*change{}}
	h.ballot, h.carry = b, carry{}
	if live == nil || order.Tokens < 1 {
		return nil
	}
	salt := make([]byte, hashBytes)
	if _, err := io.ReadFull(h.Random, salt); err != nil {
		return err
	}
	h.state.addTo(live, -1)
	own := h.Shape.quantise(salt, live)
	if !wellFormed(own) {
		return ErrSpoilt
	}
	if h.Alter != nil {
		b.altered[h.Self] = &change{download: &download{blob: *own}}
	}
	for i, piece := range own.pieces {
		addScaled(live[i*h.Shape.Piece:], piece, -1)
	}
	b.residual = live
	var err error
	b.own, err = h.pledge(h.alter("", own), order.Tokens)
	return err
}

func (h *Holder) pledge(own *blob, tokens int) (*change, error) {
	pledge, err := signed.Sign(h.Key, Commitment{h.ballot.Ballot, tokens, own.root()})
	c := &change{newDownload(h.Shape.changes(), own.root()), h.Self, pledge, tokens}
	c.blob = *own
	return c, err
}

func (h *Holder) alter(to peer.ID, honest *blob) *blob {
	if h.Alter == nil {
		return honest
	}
	values := make([]float32, h.Shape.Values)
	for i, piece := range honest.pieces {
		addScaled(values[i*h.Shape.Piece:], piece, 1)
	}
	h.Alter(h.ballot.Base.Round+1, to, values)
	return h.Shape.quantise(honest.index[:hashBytes], values)
}

// shown returns a change only once the entry has listed it, after which nobody can commit to a copy.
func (h *Holder) shown(to peer.ID, root Hash) (*blob, *Pledge) {
	b := h.ballot
	if b == nil {
		return nil, nil
	}
	at := slices.IndexFunc(b.list, func(c *change) bool { return c.wanted == root && c.index != nil })
	if at < 0 {
		return nil, nil
	}
	c := b.list[at]
	if c == b.own && h.Alter != nil {
		if b.altered[to] == nil {
			b.altered[to], _ = h.pledge(h.alter(to, &b.altered[h.Self].blob), c.tokens) // It has signed one already.
		}
		c = b.altered[to]
	}
	return &c.blob, &c.pledge
}

func (h *Holder) present(order Order) (*ballot, error) {
	if b := h.ballot; b != nil && b.Ballot == order.Ballot && order.Turn >= b.turn {
		return b, nil
	}
	return nil, fmt.Errorf("this holder is not at that attempt to close round %d", order.Ballot.Base.Round+1)
}

// gather takes a list, and keeps what it has of the changes in it.
func (h *Holder) gather(order Order) error {
	b, err := h.present(order)
	if err != nil {
		return err
	}
	known := slices.Clone(b.list)
	if b.own != nil {
		known = append(known, b.own)
	}
	var list []*change
	for _, listed := range order.List {
		commitment, err := openPledge(listed.Pledge, b.Ballot)
		if err != nil {
			return err
		}
		c := &change{newDownload(h.Shape.changes(), commitment.Change), listed.Pledge.Signer, listed.Pledge, commitment.Tokens}
		if slices.ContainsFunc(list, func(other *change) bool { return other.holder == c.holder }) {
			return errors.New("the list has two changes of one holder's")
		}
		if at := slices.IndexFunc(known, func(old *change) bool { return old.holder == c.holder && old.wanted == c.wanted }); at >= 0 {
			c = known[at]
		}
		c.offer(distinct(append([]peer.ID{c.holder}, listed.Stored...)))
		list = append(list, c)
	}
	if !slices.Equal(list, b.list) {
		b.result = nil
	}
	b.list, b.turn = list, order.Turn
	return nil
}

// compare keeps a commitment that contradicts a listed one.
func (b *ballot) compare(shown Pledge) {
	same := func(p Pledge) bool { return p.Signer == shown.Signer }
	at := slices.IndexFunc(b.list, func(c *change) bool { return same(c.pledge) })
	if at < 0 || slices.Equal(b.list[at].pledge.Payload, shown.Payload) || slices.ContainsFunc(b.conflicts, same) {
		return
	}
	if c, err := openPledge(shown, b.Ballot); err == nil && c.Change != b.list[at].wanted && len(b.conflicts) < MaxHolders {
		b.conflicts = append(b.conflicts, shown)
	}
}

func (h *Holder) answerBallot(order Order) (Answer, error) {
	b, err := h.present(order)
	if err != nil {
		return Answer{}, err
	}
	answer := Answer{Done: true, Conflicts: b.conflicts}
	if order.Step == Commit {
		if b.own != nil {
			answer.Pledge = &b.own.pledge
		}
		return answer, nil
	}
	var changes []*blob
	var tokens []int
	missing := 0
	for _, c := range b.list {
		if c.whole() {
			answer.Has, changes, tokens = append(answer.Has, c.wanted), append(changes, &c.blob), append(tokens, c.tokens)
		} else if !slices.ContainsFunc(b.conflicts, func(p Pledge) bool { return p.Signer == c.holder }) {
			missing++
		}
	}
	if answer.Done = missing == 0; order.Step == Gather || len(changes) < len(b.list) {
		return answer, nil
	}
	if b.result == nil {
		u, weighings := h.Shape.average(b.Base.Root, h.Outer, changes, tokens)
		if err := h.prepare(u); err != nil {
			return Answer{}, err
		}
		b.result = &Result{h.pending.root(), weighings}
	}
	answer.Result = b.result
	return answer, nil
}
