package entry

import (
	"sync"
	"time"
)

// Well within the time for which a holder works unpaid.
const payAfter = 10 * time.Second

// A tab is what a lap owes its holders. Tokens are paid for when they come back, or sooner if they are slow, since the
// first holders have then been waiting for their receipts.
type tab struct {
	pay func(tokens int)

	mu                 sync.Mutex
	sent, landed, paid int
	late               *time.Timer
}

func newTab(pay func(tokens int)) *tab {
	t := &tab{pay: pay}
	t.late = time.AfterFunc(payAfter, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.payUpTo(t.sent)
	})
	return t
}

func (t *tab) send(tokens int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.paid == t.sent {
		t.late.Reset(payAfter)
	}
	t.sent += tokens
}

func (t *tab) land(tokens int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.landed += tokens
	t.payUpTo(t.landed)
}

func (t *tab) payUpTo(total int) {
	if total > t.paid {
		t.pay(total - t.paid)
		t.paid = total
	}
}

// close returns the tokens that were sent and will not be paid for, unless a holder bills them.
func (t *tab) close() (unpaid int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.late.Stop()
	unpaid, t.paid = t.sent-t.paid, t.sent
	return unpaid
}
