package ledgerfaults

import (
	"bytes"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

// publish gossips an entry's stored receipts. Clients hear no gossip, and only catch up.
func (w *world) publish(entry *node, stored book.State) {
	if !entry.entry {
		return
	}
	records, err := stored.Records(entry.signer, []byte(entry.id))
	w.must(err)
	for _, r := range records {
		w.genuine[r.Rank()] = true
		if news, err := entry.board.Restore(r); !w.must(err) || !news {
			continue
		}
		for _, n := range w.nodes {
			if n != entry && !n.client {
				w.send(entry, n, func() { w.merge(n, r) })
			}
		}
	}
}

func (w *world) merge(n *node, r *record.Record) {
	_, err := n.board.Merge(r)
	w.must(err)
}

func (w *world) catchUp(n *node) {
	other, summary := pick(w, w.nodes), n.board.Summary()
	if w.healing() {
		other = w.nodes[w.step/payEvery%len(w.nodes)] // in turn, so that the end does not hang on luck
	}
	if w.bug == neverCatchUp {
		return
	}
	w.send(n, other, func() {
		records, err := other.board.Newer(summary, record.MaxRecords)
		w.must(err)
		w.send(other, n, func() {
			for _, r := range records {
				w.merge(n, r)
			}
		})
	})
}

// forge alters a real receipt, and offers it both to its payee and as a public record.
func (w *world) forge() {
	p, victim := pick(w, w.pairs), pick(w, w.nodes)
	held := p.payee.book.Account(p.payer.id).Receipt
	if held == nil || !victim.up {
		return
	}
	receipt := *held
	forged := &record.Record{Entry: p.payer.signer.Statement, Proof: []byte(p.payer.id), Holder: &p.payee.signer.Statement, Receipt: &receipt}
	switch other := pick(w, w.nodes); {
	case p.payer.client: // a true receipt, but not an entry's
	case w.chance(0.3) && other != p.payee: // taken by another peer
		forged.Holder = &other.signer.Statement
	case w.chance(0.5): // raised
		receipt.Amount, receipt.Tokens = 1000*receipt.Amount+1, 1000*receipt.Tokens+1
		w.offer(p, &receipt)
	default: // signed by the payee in the payer's name
		self, err := p.payee.signer.Receipt(forged.Holder, record.Priced(1<<30, p.price))
		if !w.must(err) {
			return
		}
		receipt.Amount, receipt.Tokens, receipt.Signature = self.Amount, self.Tokens, self.Signature
		w.offer(p, &receipt)
	}
	merge := victim.board.Merge
	if w.bug == mergeUnverified {
		merge = victim.board.Restore
	}
	news, _ := merge(forged)
	w.require(!news, checkNoForgery, "%s took a forged record of %s", victim.name, p)
}

func (w *world) offer(p *pair, forged *record.Receipt) {
	_, err := p.payee.book.CheckRequest(p.payer.id, book.Request{Payer: p.payer.signer.Statement, Receipt: forged})
	w.require(err != nil, checkNoForgery, "%s: the payee took a forged receipt", p)
}

func (w *world) checkBoards() {
	first := w.nodes[0]
	for _, n := range w.nodes {
		w.require(bytes.Equal(n.board.Summary(), first.board.Summary()), checkConverged, "%s and %s differ", n.name, first.name)
		for _, r := range n.board.Records() {
			w.require(w.genuine[r.Rank()], checkNoForgery, "%s holds a record that no entry published", n.name)
		}
	}
	for _, p := range w.pairs {
		if !p.payer.entry {
			continue
		}
		var public uint64
		if r := first.board.Get((&record.Record{Entry: p.payer.signer.Statement, Holder: &p.payee.signer.Statement}).Key()); r != nil {
			public = r.Receipt.Tokens
		}
		w.require(public == p.paid(), checkConverged, "%s: %d tokens on the board, %d paid", p, public, p.paid())
	}
}
