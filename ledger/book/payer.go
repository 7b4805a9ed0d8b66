package book

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

// Debt is a payer's stored row about one payee.
type Debt struct {
	Payee     peer.ID           `json:"payee"`
	Statement *record.Statement `json:"statement,omitempty"`
	Seen      record.Count      `json:"seen"`    // by our own count
	Doubt     uint64            `json:"doubt"`   // tokens that may have been served without our seeing them
	Price     uint64            `json:"price"`   // the highest paid for a token
	Crashes   uint64            `json:"crashes"` // how many of our crashes Doubt allows for
	Receipt   *record.Receipt   `json:"receipt,omitempty"`
	Acked     bool              `json:"acked"`
	Bill      record.Count      `json:"bill"`   // as the payee last said
	Credit    uint64            `json:"credit"` // likewise
	// Surcharged is the most that a Reply has said.
	Surcharged uint64 `json:"surcharged,omitempty"`
}

type debt struct {
	Debt
	seenAtRequest uint64 // or when the book last became urgent
	lastReply     time.Time
	followUp      bool // the bill may still have been rising at the last exchange
	active        bool // work was counted or doubted since the last reply
	// sinceOpen is the part of Seen that no receipt of an earlier run can cover.
	sinceOpen record.Count
}

func (b *Book) debt(payee peer.ID) *debt {
	d, ok := b.debts[payee]
	if !ok {
		d = &debt{Debt: Debt{Payee: payee}}
		b.debts[payee] = d
	}
	if d.Crashes < b.meta.Crashes {
		d.Crashes = b.meta.Crashes
		b.allowLostCount(d)
	}
	return d
}

// allowLostCount widens the doubt just enough to meet any honest bill: a payee never gets more than
// a window ahead of what we sign. Doubt that went unused counts towards it, so it does not pile up.
func (b *Book) allowLostCount(d *debt) {
	reach := b.fair(d).Plus(record.Count{Tokens: b.config.Window})
	d.Doubt = max(d.Doubt, reach.Minus(d.Seen).Tokens)
	b.changedDebts[d.Payee] = true
}

// Owe counts work that a payee did for us.
func (b *Book) Owe(payee peer.ID, tokens, price uint64) {
	d := b.debt(payee)
	d.Seen, d.Price = d.Seen.Plus(record.Priced(tokens, price)), max(d.Price, price)
	d.sinceOpen = d.sinceOpen.Plus(record.Priced(tokens, price))
	d.active, b.changedDebts[payee] = true, true
	if d.Seen.Tokens-d.seenAtRequest >= b.urgentTokens() {
		b.urgent, d.seenAtRequest = true, d.Seen.Tokens
	}
}

// Doubt allows a payee to bill up to so many tokens that we ordered and never saw.
func (b *Book) Doubt(payee peer.ID, tokens uint64) {
	d := b.debt(payee)
	d.Doubt += min(tokens, b.config.Window)
	d.active, b.changedDebts[payee] = true, true
}

// fair reconciles the two counts: the payee's bill, but no less than we saw and no more than we doubt.
// Seen is never raised to meet a bill, or tokens still in flight would be paid for again on arrival.
func (b *Book) fair(d *debt) record.Count {
	price := d.Price
	if price == 0 {
		price = b.config.TopPrice
	}
	ceiling := d.Seen.Plus(record.Priced(d.Doubt, price))
	return d.Bill.Min(ceiling).Max(d.Seen).Max(record.Total(d.Receipt))
}

func (b *Book) needsReceipt(d *debt) bool {
	return b.fair(d) != record.Total(d.Receipt) || d.Receipt != nil && d.Receipt.Payout != d.Statement.Payout
}

// Settled reports whether the payee has acknowledged a receipt for all that we accept we owe it.
func (b *Book) Settled(payee peer.ID) bool {
	d, ok := b.debts[payee]
	return !ok || !b.needsReceipt(d) && (d.Acked || d.Receipt == nil)
}

// Current reports whether the payee's bill is so recent that nothing missing from it can be overdue.
func (b *Book) Current(now time.Time, payee peer.ID) bool {
	d, ok := b.debts[payee]
	return ok && !d.lastReply.IsZero() && now.Sub(d.lastReply) < b.config.Grace/3
}

// Pending lists the payees that need an exchange: those not settled, and, once more, those that were busy.
func (b *Book) Pending(now time.Time) []peer.ID {
	var pending []peer.ID
	for _, id := range sortedKeys(b.debts) {
		if d := b.debts[id]; d.active || !b.Settled(id) || d.followUp && !b.Current(now, id) {
			pending = append(pending, id)
		}
	}
	return pending
}

// Request starts an exchange, signing a new receipt if more is owed. The first carries none,
// since the payee's key is not yet known.
func (b *Book) Request(payee peer.ID) (Request, error) {
	d := b.debt(payee)
	d.seenAtRequest = d.Seen.Tokens
	if d.Statement != nil && b.needsReceipt(d) {
		receipt, err := b.config.Signer.Receipt(d.Statement, b.fair(d))
		if err != nil {
			return Request{}, err
		}
		b.config.Verifier.Signed(receipt)
		d.Receipt, d.Acked, b.changedDebts[payee] = receipt, false, true
	}
	return Request{Payer: b.config.Signer.Statement, Receipt: d.Receipt}, nil
}

// Conclude ends an exchange.
func (b *Book) Conclude(now time.Time, checked CheckedReply) error {
	reply := checked.reply
	d := b.debt(reply.Payee.Peer)
	before := d.Debt
	if d.Statement != nil && d.Statement.Address != reply.Payee.Address {
		return errKeyChanged
	}
	if d.Statement == nil || d.Statement.Payout != reply.Payee.Payout {
		d.Statement = &reply.Payee
	}
	b.adopt(d, reply.Held)
	d.Acked = reply.Held != nil && record.Total(reply.Held) == record.Total(d.Receipt) && reply.Held.Payout == d.Receipt.Payout
	d.followUp = d.active || reply.Bill != d.Bill || d.followUp && b.Current(now, d.Payee)
	d.active = false
	d.Bill, d.Credit, d.lastReply = reply.Bill, reply.Credit, now
	d.Surcharged = max(d.Surcharged, reply.Surcharged)
	if d.Debt != before {
		b.changedDebts[d.Payee] = true
	}
	return nil
}

// adopt takes our own signature on a total that we do not know: the ledger was rebuilt, or restored from a backup.
// That total may cover all that we had counted before this run, so only what came since is added to it.
func (b *Book) adopt(d *debt, receipt *record.Receipt) {
	if total := record.Total(receipt); !record.Total(d.Receipt).Covers(total) {
		d.Seen, d.Receipt = d.Seen.Max(total.Plus(d.sinceOpen)), receipt
		b.allowLostCount(d)
	}
}

// Hurry makes the book urgent if much is still not signed for, as when a burst came during an exchange.
func (b *Book) Hurry(payee peer.ID) {
	d := b.debt(payee)
	b.urgent = b.urgent || b.fair(d).Minus(record.Total(d.Receipt)).Tokens >= b.urgentTokens()
}
