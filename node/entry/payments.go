package entry

import (
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/model"
)

// Well within the time for which a holder works unpaid.
const payAfter = 10 * time.Second

// payments pays a route's holders for tokens when those come back. If they are slow it pays sooner, since the first holders
// have done their work and are waiting for receipts.
type payments struct {
	pay func(tokens model.Range) // They are numbered as they were sent.

	mu              sync.Mutex
	out, back, paid int // tokens
	late            *time.Timer
}

func newPayments(pay func(model.Range)) *payments {
	p := &payments{pay: pay}
	p.late = time.AfterFunc(payAfter, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.payUpTo(p.out)
	})
	return p
}

func (p *payments) sent(tokens int) model.Range {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.paid == p.out {
		p.late.Reset(payAfter)
	}
	p.out += tokens
	return model.Range{First: p.out - tokens, End: p.out}
}

func (p *payments) returned(tokens int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.back += tokens
	p.payUpTo(p.back)
}

func (p *payments) payUpTo(total int) {
	if total > p.paid {
		p.pay(model.Range{First: p.paid, End: total})
		p.paid = total
	}
}

// total is the most that the holders are paid for.
func (p *payments) total() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out
}

// close returns the tokens that were sent and will not be paid for, unless a holder bills them.
func (p *payments) close() (unpaid model.Range) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.late.Stop()
	unpaid, p.paid = model.Range{First: p.paid, End: p.out}, p.out
	return unpaid
}
