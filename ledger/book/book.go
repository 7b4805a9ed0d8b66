// Package book is one peer's accounting: what it owes, what it has earned, and when service stops.
// It does no I/O, reads no clock and is not safe for concurrent use.
//
// The caller has one duty: store what Unsaved returns before sending a Request or a Reply, or publishing
// a record, that was made before that call.
package book

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

// Terms must be the same for a payer and its payee.
type Terms struct {
	// Window is the most tokens that may be unpaid at any moment.
	Window uint64
	// Grace is how long a payer has to sign for a token.
	Grace time.Duration
	// Slack is how many tokens may stay unpaid for longer than that.
	Slack uint64
}

// Config describes a book.
type Config struct {
	Terms
	// TopPrice is the most that one token can cost this peer. It bounds the bill of a payee
	// whose real price was lost in a crash.
	TopPrice uint64
	Signer   *record.Signer
	Verifier *record.Verifier
	// Earnings is what entries have signed that they owe a holder, and Revoked says whether an invite or a key is.
	// They are for an entry's clients, and may be nil.
	Earnings func(holder peer.ID) uint64
	Revoked  func(peer.ID) bool
}

// State is what a book stores: all of it when loading, and only the changed rows when saving.
// Each row stands alone, so they need not be written in one transaction.
type State struct {
	Meta     *Meta
	Debts    []Debt
	Accounts []Account
}

// Meta is the row about the peer itself.
type Meta struct {
	Running bool         `json:"running"` // found true after a crash
	Crashes uint64       `json:"crashes"`
	OwnWork record.Count `json:"own_work"`
}

// Book holds a debt for each payee and an account for each payer.
type Book struct {
	config   Config
	meta     Meta
	debts    map[peer.ID]*debt
	accounts map[peer.ID]*account
	sharers  map[peer.ID][]*account // by pool
	drawn    map[peer.ID]uint64     // by pool, worked out when it is needed

	metaChanged     bool
	changedDebts    map[peer.ID]bool
	changedAccounts map[peer.ID]bool
	urgent          bool
}

// New opens a book on its stored state. Store Unsaved before using it, so that a crash is noticed.
func New(c Config, saved State) *Book {
	b := &Book{
		config: c, debts: map[peer.ID]*debt{}, accounts: map[peer.ID]*account{}, sharers: map[peer.ID][]*account{}, drawn: map[peer.ID]uint64{},
		metaChanged: true, changedDebts: map[peer.ID]bool{}, changedAccounts: map[peer.ID]bool{},
	}
	if saved.Meta != nil {
		b.meta = *saved.Meta
	}
	if b.meta.Running {
		b.meta.Crashes++
	}
	b.meta.Running = true
	for _, d := range saved.Debts {
		b.debts[d.Payee] = &debt{Debt: d, seenAtRequest: d.Seen.Tokens}
	}
	for _, a := range saved.Accounts {
		// A restart earns a payer no fresh grace.
		b.accounts[a.Payer] = &account{Account: a, due: a.Earned, savedTokens: a.Earned.Tokens}
		b.noteCredit(b.accounts[a.Payer])
	}
	return b
}

// Close marks a clean stop. Store Unsaved before it and after it. While a debt is unsaved it marks nothing:
// a torn write could keep the mark and lose the count, and the next start would not allow for the loss.
func (b *Book) Close() { b.meta.Running, b.metaChanged = len(b.changedDebts) > 0, true }

// NoteCrash allows for the lost counts of a process that had work to add to this book.
func (b *Book) NoteCrash() {
	b.meta.Crashes, b.metaChanged = b.meta.Crashes+1, true
	for _, d := range b.debts {
		d.active = true
	}
}

// AddOwnWork counts an entry's own work.
func (b *Book) AddOwnWork(tokens, price uint64) {
	b.meta.OwnWork, b.metaChanged = b.meta.OwnWork.Plus(record.Priced(tokens, price)), true
}

// Urgent reports, once, that so much has built up that saving and paying should not wait for the next tick.
func (b *Book) Urgent() bool {
	urgent := b.urgent
	b.urgent = false
	return urgent
}

func (b *Book) urgentTokens() uint64 { return max(1, b.config.Window/8) }

// Unsaved returns the rows changed since the last call. If they cannot be stored, pass them to SaveFailed.
func (b *Book) Unsaved() State {
	state := b.rows(b.metaChanged, sortedKeys(b.changedDebts), sortedKeys(b.changedAccounts))
	for _, a := range state.Accounts {
		b.accounts[a.Payer].savedTokens = a.Earned.Tokens
	}
	b.metaChanged = false
	clear(b.changedDebts)
	clear(b.changedAccounts)
	return state
}

// SaveFailed marks rows as changed again.
func (b *Book) SaveFailed(s State) {
	b.metaChanged = b.metaChanged || s.Meta != nil
	for _, d := range s.Debts {
		b.changedDebts[d.Payee] = true
	}
	for _, a := range s.Accounts {
		b.changedAccounts[a.Payer] = true
	}
}

// State returns every row.
func (b *Book) State() State { return b.rows(true, sortedKeys(b.debts), sortedKeys(b.accounts)) }

func (b *Book) rows(meta bool, payees, payers []peer.ID) (s State) {
	if meta {
		s.Meta = new(b.meta)
	}
	for _, id := range payees {
		s.Debts = append(s.Debts, b.debts[id].Debt)
	}
	for _, id := range payers {
		s.Accounts = append(s.Accounts, b.accounts[id].Account)
	}
	return s
}

// Empty reports whether there are no rows.
func (s State) Empty() bool { return s.Meta == nil && len(s.Debts)+len(s.Accounts) == 0 }

// Records returns an entry's public records for rows that have been stored: its receipts and its own work.
func (s State) Records(signer *record.Signer, proof []byte) ([]*record.Record, error) {
	var records []*record.Record
	self := &signer.Statement
	for _, d := range s.Debts {
		if d.Receipt != nil && d.Receipt.Payout == d.Statement.Payout {
			records = append(records, &record.Record{Entry: *self, Proof: proof, Holder: d.Statement, Receipt: d.Receipt})
		}
	}
	if s.Meta == nil || s.Meta.OwnWork.Tokens == 0 {
		return records, nil
	}
	receipt, err := signer.Receipt(self, s.Meta.OwnWork)
	if err != nil {
		return records, err
	}
	return append(records, &record.Record{Entry: *self, Proof: proof, Holder: self, Receipt: receipt}), nil
}

func sortedKeys[V any](m map[peer.ID]V) []peer.ID { return slices.Sorted(maps.Keys(m)) }
