package entry

import (
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/node/ratchet"
)

// A refused holder comes again within 15 s, and its word counts for its neighbours meanwhile.
const waitingLife = time.Minute

// A waiter is a holder that has come without the last rolling code.
type waiter struct {
	ratchet.Witness
	came time.Time
}

// isVouchedFor reports whether the links of this entry and its holders show that a run has its folder's newest copy.
func (a *arrivals) isVouchedFor(subject ratchet.Witness) bool {
	witnesses := append(a.holders.wait(subject), ratchet.Witness{ID: a.self.ID, Pins: a.links.View().Pins, Trusted: true})
	for _, h := range a.holders.snapshot() {
		witnesses = append(witnesses, ratchet.Witness{ID: h.ID, Stage: h.Stage, Pins: h.report.Pins, Trusted: true})
	}
	return ratchet.Vouched(subject, witnesses, len(a.self.Manifest.Stages))
}

// wait adds a waiter, and returns them all.
func (t *holders) wait(newest ratchet.Witness) (all []ratchet.Witness) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.waiters, func(_ peer.ID, w waiter) bool { return time.Since(w.came) > waitingLife })
	if len(t.waiters) < maxHolders {
		t.waiters[newest.ID] = waiter{newest, time.Now()}
	}
	for _, w := range t.waiters {
		all = append(all, w.Witness)
	}
	return all
}
