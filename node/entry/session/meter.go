package session

import "time"

// An honest client's burst can outrun its receipts, so a charge waits this long for one.
const receiptPatience = 3 * time.Second

// An Account is a client's standing in the entry's ledger.
type Account interface {
	// Charge counts tokens, or counts nothing and says why not. pending is set if a receipt may soon end the refusal.
	Charge(tokens int) (pending bool, err error)
}

// A Meter charges a client for one session's tokens, before they are computed or given out. One goroutine uses it.
type Meter struct {
	Account Account
	// Routes is how many compute each token. The client pays for all of them, but not for a failover's prefill.
	Routes int
	// Now is the clock: time.Now outside simulations.
	Now func() time.Time
	// Charged counts the tokens so far, on all routes.
	Charged int

	deadline time.Time // zero unless a charge is waiting
}

// Charge bills so many tokens on each route. If it returns a wait, call it again at the next receipt, or after that long.
func (m *Meter) Charge(tokens int) (wait time.Duration, err error) {
	pending, err := m.Account.Charge(tokens * m.Routes)
	if err == nil {
		m.Charged += tokens * m.Routes
	} else if pending {
		now := m.Now()
		if m.deadline.IsZero() {
			m.deadline = now.Add(receiptPatience)
		}
		if wait = m.deadline.Sub(now); wait > 0 {
			return wait, err
		}
	}
	m.deadline = time.Time{}
	return 0, err
}
