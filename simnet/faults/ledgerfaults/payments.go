package ledgerfaults

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

// A pair is a payer and a payee, with the truth about them, in tokens.
type pair struct {
	payer, payee  *node
	price, credit uint64
	freeloader    bool // the payer never signs
	padded        bool // the payee bills for more than it did
	greeted       bool // an exchange has ended since either of them last started

	served    uint64
	history   []served
	seen      uint64 // reached the payer
	inFlight  uint64 // on the way to it
	doubted   uint64
	unsaved   uint64 // served since the payee last saved
	forgotten uint64 // served, but unsaved when the payee crashed
}

type served struct {
	at    time.Time
	total uint64
}

func (p *pair) String() string { return fmt.Sprintf("%s paying %s", p.payer.name, p.payee.name) }

func (p *pair) paid() uint64 { return record.Total(p.payee.book.Account(p.payer.id).Receipt).Tokens }

// work has the payee serve some tokens. It goes on for a payer that has crashed, as it cannot tell at once.
func (w *world) work(p *pair) {
	if !p.payee.up || p.payer.stopped() {
		return
	}
	tokens, now, credit := 1+w.rand.Uint64N(8), w.now(), p.credit
	if w.chance(0.15) {
		tokens = w.rand.Uint64N(maxBurst)
	}
	if w.duringFaults() && w.chance(0.1) { // enough to reach the window
		tokens = w.rand.Uint64N(terms().Window / 2)
	}
	switch w.bug {
	case stopTheClock:
		now = time.Time{}
	case ignoreCredit:
		credit = book.Unlimited
	}
	if err := p.payee.book.Earn(now, p.payer.id, tokens, p.price, credit); err != nil {
		excused := !w.beforeFaults() || p.freeloader || errors.Is(err, book.ErrNoCredit) && (p.served+tokens)*p.price > p.credit
		w.require(excused, checkNeverStopped, "%s: %v", p, err)
		return
	}
	p.served, p.unsaved = p.served+tokens, p.unsaved+tokens
	p.history = append(p.history, served{w.now(), p.served})
	w.checkService(p)

	alive, run := p.payer.up, p.payer.runs
	if alive {
		p.inFlight += tokens
	}
	w.later(func() {
		switch {
		case !alive || p.payer.runs != run:
		case w.lost(p.payee, p.payer):
			p.doubted, p.inFlight = p.doubted+tokens, p.inFlight-tokens
			p.payer.book.Doubt(p.payee.id, tokens)
		default:
			p.seen, p.inFlight = p.seen+tokens, p.inFlight-tokens
			p.payer.book.Owe(p.payee.id, tokens, p.price)
		}
	})
}

// pay starts an exchange when the service would: if the book asks for one, on a new connection until one succeeds,
// and now and then before a session.
func (w *world) pay(p *pair) {
	greet := !p.payer.book.Current(w.now(), p.payee.id) && w.chance(0.5) || !p.greeted
	if !p.payer.up || p.freeloader || !greet && !slices.Contains(p.payer.book.Pending(w.now()), p.payee.id) {
		return
	}
	request, err := p.payer.book.Request(p.payee.id)
	if !w.must(err) || w.bug != sendBeforeSaving && !w.save(p.payer) {
		return
	}
	w.checkSent(p, record.Total(request.Receipt))
	w.send(p.payer, p.payee, func() { w.answer(p, request) })
}

func (w *world) answer(p *pair, request book.Request) {
	checked, err := p.payee.book.CheckRequest(p.payer.id, request)
	if !w.must(err) {
		return
	}
	reply, err := p.payee.book.Accept(checked)
	if !w.must(err) || w.bug != ackBeforeSaving && !w.save(p.payee) {
		return
	}
	held, stored := record.Total(reply.Held), record.Total(p.payee.disk.accounts[p.payer.id].Receipt)
	w.require(stored.Covers(held), checkAcknowledgedKept, "%s: %v acknowledged, %v on disk", p, held, stored)
	if p.padded {
		reply.Bill = reply.Bill.Plus(record.Priced(100*terms().Window, p.price))
	}
	w.send(p.payee, p.payer, func() { w.conclude(p, reply) })
}

func (w *world) conclude(p *pair, reply book.Reply) {
	checked, err := p.payer.book.CheckReply(p.payee.id, reply)
	if !w.must(err) || !w.must(p.payer.book.Conclude(w.now(), checked)) {
		return
	}
	p.greeted = true
	switch gap := reply.Bill.Minus(record.Total(reply.Held)).Tokens; {
	case w.bug == addBillToOwnCount && !p.padded:
		p.payer.book.Owe(p.payee.id, gap, p.price)
	case w.bug == trustEveryBill:
		p.payer.book.Doubt(p.payee.id, gap)
	}
}

// checkService runs each time that a payee agrees to serve.
func (w *world) checkService(p *pair) {
	t, excused := terms(), p.paid()+p.forgotten
	w.require(p.served <= excused+t.Window, checkWindow, "%s: served %d, paid or lost in crashes %d", p, p.served, excused)
	w.require((p.served-p.forgotten)*p.price <= p.credit, checkCredit, "%s: served %d tokens on a credit of %d", p, p.served, p.credit)
	for _, past := range slices.Backward(p.history) {
		if age := w.now().Sub(past.at); age >= t.Grace+t.Grace/8 {
			w.require(past.total <= excused+t.Slack, checkGrace, "%s: %d served %s ago, paid or lost in crashes %d", p, past.total, age, excused)
			break
		}
	}
}

// checkSent runs on each receipt that leaves a payer.
func (w *world) checkSent(p *pair, signed record.Count) {
	stored := record.Total(p.payer.disk.debts[p.payee.id].Receipt)
	w.require(stored.Covers(signed), checkSavedBeforeSent, "%s: %v sent, %v on disk", p, signed, stored)
	if !p.padded {
		w.require(record.Priced(p.served, p.price).Covers(signed), checkCountedOnce, "%s: %v signed, %d tokens served", p, signed, p.served)
		return
	}
	bound := p.seen + p.doubted + p.payer.crashes*terms().Window
	w.require(record.Priced(bound, tokenPrice).Covers(signed) && signed.Tokens <= bound, checkPaddingBounded,
		"%s: %v signed, and the bound is %d tokens", p, signed, bound)
}

func (w *world) checkHealed() {
	for _, p := range w.pairs {
		if p.freeloader {
			continue
		}
		// Asked long afterwards, so that anything left unpaid is overdue.
		err := p.payee.book.Admit(w.now().Add(time.Hour), p.payer.id, terms().Window, p.price, book.Unlimited)
		w.require(err == nil, checkResumes, "%s: %v", p, err)
		w.require(p.paid()+p.forgotten >= p.served, checkResumes, "%s: served %d, paid %d, lost in crashes %d", p, p.served, p.paid(), p.forgotten)
	}
	w.checkBoards()
}
