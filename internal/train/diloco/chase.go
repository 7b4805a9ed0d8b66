package diloco

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A chase brings a holder to a checkpoint that moves on while it is fetched. A holder that is a few rounds behind fetches
// their updates. Any other takes each piece from whichever round its sponsors are at, and brings the pieces that it has
// forward by each update. So no sponsor keeps an old checkpoint for it, and it may take any number of rounds.
type chase struct {
	// latest is the target, of which it has only the index and the pieces in flight. guide is the last index that came.
	latest *download
	guide  checkpoint
	// rounds says of which round each piece is.
	pieces [][]byte
	rounds []int
	// follows says that the holder's own checkpoint leads to guide.
	follows bool
	update  *download
	ofRound int
}

func (h *Holder) settle(order Order) error {
	if order.Record == nil {
		return errors.New("the order has no record")
	}
	record, err := openRecord(*order.Record, h.Training, h.Stages)
	if err != nil {
		return err
	}
	target := record.Mark(h.Stage)
	h.told = target.Round
	// A holder never goes back, and gives up no checkpoint for another of its round. Round 0 has no work in it.
	if own, has := h.Mark(); has && own != target && own.Round >= max(target.Round, 1) || target.Round < h.target.Round {
		return nil
	}
	h.record, h.target = order.Record, target
	if order.Run != 0 {
		h.run = order.Run
	}
	if len(order.Sponsors) > 0 {
		h.sponsors = order.Sponsors
	}
	if h.pending != nil && h.pending.root() == target.Root {
		h.advance()
	}
	if own, has := h.Mark(); has && own != target {
		if same := h.state.renumbered(target.Round); same.root() == target.Root {
			if err := h.writeCheckpoint(same); err != nil {
				return err
			}
			h.state, h.pending, h.ballot, h.tried = same, nil, nil, nil
		}
	}
	if own, has := h.Mark(); has && own == target {
		return h.arrive()
	}
	h.ballot = nil
	if h.chase == nil {
		h.chase = &chase{pieces: make([][]byte, h.Shape.pieces()), rounds: make([]int, h.Shape.pieces()), follows: h.state.blob != nil}
	}
	c := h.chase
	if last := c.latest; last == nil || last.wanted != target.Root {
		if c.latest = newDownload(h.Shape.checkpoints(), target.Root); last != nil {
			c.latest.out = last.out
		}
	}
	c.latest.offer(h.sponsors)
	if c.update != nil {
		c.update.offer(h.sponsors)
	}
	return h.catchUp()
}

func (h *Holder) arrive() error {
	if h.chase = nil; h.reached == h.target.Root {
		return nil
	}
	if err := writeRecord(h.Disk, reachedFile, h.record); err != nil {
		return err
	}
	h.reached = h.target.Root
	return nil
}

// requests puts updates first, since a piece that misses a window of them is lost.
func (c *chase) requests(may func(peer.ID) bool) (requests []Request) {
	if c.update != nil {
		requests = c.update.ask(c.update.missing(), may)
	}
	var parts []int
	if c.latest.index == nil {
		parts = []int{theIndex}
	} else if !c.follows && (c.update == nil || c.ofRound >= c.guide.round()) {
		for i, piece := range c.pieces {
			if piece == nil {
				parts = append(parts, i)
			}
		}
	}
	return append(requests, c.latest.ask(parts, may)...)
}

// keep takes a part of a checkpoint that has passed its check, even one that is no longer the target.
func (c *chase) keep(request Request) {
	d := request.download
	if !d.ofCheckpoint() {
		return
	}
	of := checkpoint{&blob{index: d.index}}
	if i := request.Piece; i != theIndex {
		if c.pieces[i] == nil || c.rounds[i] < of.round() {
			c.pieces[i], c.rounds[i] = d.pieces[i], of.round()
		}
		d.pieces[i] = nil
	} else if c.guide.blob == nil || d == c.latest || of.round() > c.guide.round() {
		c.guide = of
	}
}

// catchUp uses what has come, and chooses the next update.
func (h *Holder) catchUp() error {
	c := h.chase
	if c.guide.blob == nil {
		return nil
	}
	if c.update != nil && c.update.whole() {
		u := update{&c.update.blob}
		if c.update = nil; !c.follows {
			c.step(u)
		} else if c.follows = u.base() == h.state.root(); c.follows {
			if err := h.prepare(u); err != nil {
				return err
			}
			h.advance()
		}
	}
	oldest := c.guide.round()
	if c.follows {
		own := h.state.mark()
		if own == h.target {
			return h.arrive()
		}
		_, near := c.guide.updateOf(own.Round + 1)
		if c.follows = near || own.Round >= c.guide.round() && own.Round < h.target.Round; c.follows {
			oldest = own.Round
		}
	}
	for i, piece := range c.pieces {
		if _, near := c.guide.updateOf(c.rounds[i] + 1); piece != nil && near {
			oldest = min(oldest, c.rounds[i])
		} else if c.rounds[i] < c.guide.round() {
			c.pieces[i] = nil
		}
	}
	if root, needed := c.guide.updateOf(oldest + 1); needed {
		if c.update == nil || c.update.wanted != root {
			c.update, c.ofRound = newDownload(h.Shape.updates(), root), oldest+1
			c.update.offer(h.sponsors)
		}
		return nil
	}
	c.update = nil
	return h.adopt()
}

func (c *chase) step(u update) {
	for i, piece := range c.pieces {
		if piece != nil && c.rounds[i] == c.ofRound-1 {
			u.step(i, piece)
			c.rounds[i]++
		}
	}
}

// adopt replaces the holder's checkpoint only by one that is whole, checked, and on its disk.
func (h *Holder) adopt() error {
	c := h.chase
	if c.follows || c.guide.mark() != h.target || slices.ContainsFunc(c.pieces, func(piece []byte) bool { return piece == nil }) {
		return nil
	}
	whole := true
	for i, piece := range c.pieces {
		if !h.Shape.checkpoints().matches(c.guide.index, i, piece) {
			c.pieces[i], whole = nil, false
		}
	}
	if !whole {
		return nil
	}
	adopted := checkpoint{&blob{c.guide.index, c.pieces}}
	if err := h.writeCheckpoint(adopted); err != nil {
		return err
	}
	h.state, h.pending, h.tried, h.Damage = adopted, nil, nil, nil
	return h.arrive()
}

// Fetched is the share of a checkpoint that a holder has, while it is catching up.
func (h *Holder) Fetched() (share float64, catchingUp bool) {
	c := h.chase
	if c == nil || c.follows {
		return 1, c != nil
	}
	return float64(count(c.pieces, func(piece []byte) bool { return piece != nil })) / float64(len(c.pieces)), true
}
