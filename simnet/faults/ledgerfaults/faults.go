// Package ledgerfaults runs the ledger's real accounting and merging code on a simulated clock, disk and network.
// One seed fixes a run.
//
// A run has three phases. In the first, links are slow and prompts come in bursts, but nothing fails. In the second,
// peers crash (in the middle of a write too), and messages are lost, duplicated, reordered and partitioned.
// Then all heals, and everyone must agree. Throughout, one client never signs, one has little credit,
// one holder pads its bills, and receipts and records are forged.
package ledgerfaults

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

// The checks, by the names that a failure reports.
const (
	checkAcknowledgedKept = "acknowledged-receipts-survive"
	checkSavedBeforeSent  = "saved-before-sent"
	checkCountedOnce      = "no-token-paid-twice"
	checkPaddingBounded   = "padded-bills-bounded"
	checkWindow           = "unpaid-within-window"
	checkGrace            = "unpaid-within-grace"
	checkCredit           = "spending-within-credit"
	checkNeverStopped     = "honest-payer-never-stopped"
	checkResumes          = "honest-payer-resumes"
	checkNoForgery        = "forgeries-refused"
	checkConverged        = "boards-converge"
)

// A bug is planted round the production code, by tests only, to show that a check can fail.
type bug int

const (
	noBug bug = iota
	ackBeforeSaving
	sendBeforeSaving
	addBillToOwnCount
	trustEveryBill
	forgiveOnRestart
	stopTheClock
	ignoreCredit
	leaveNoRoomForBursts
	overlookCrashes
	mergeUnverified
	neverCatchUp
)

const (
	step           = 250 * time.Millisecond
	payEvery       = 8 // steps
	faultFreeSteps = 120
	faultSteps     = 240
	healSteps      = 100
	maxDelay       = 6 // steps, one way
	maxBurst       = 400
)

func terms() book.Terms { return book.Terms{Window: 4000, Grace: 10 * time.Second, Slack: 16} }

// Run simulates one seed, and returns the checks that failed.
func Run(seed uint64) error { return run(seed, noBug) }

func run(seed uint64, planted bug) error {
	w := &world{
		rand: rand.New(rand.NewPCG(seed, 0)), bug: planted,
		mail: map[int][]func(){}, genuine: map[record.Rank]bool{}, failures: map[string]error{},
	}
	if err := w.populate(); err != nil {
		return err
	}
	w.loss, w.crashRate = 0.4*w.rand.Float64(), 0.002+0.02*w.rand.Float64()
	for ; w.step < faultFreeSteps+faultSteps+healSteps; w.step++ {
		w.advance()
	}
	w.checkHealed()

	var failures []error
	for _, name := range slices.Sorted(maps.Keys(w.failures)) {
		failures = append(failures, fmt.Errorf("ledger, seed %d: %s: %w", seed, name, w.failures[name]))
	}
	return errors.Join(failures...)
}

type world struct {
	rand            *rand.Rand
	bug             bug
	step            int
	loss, crashRate float64
	nodes           []*node
	pairs           []*pair
	mail            map[int][]func()     // by the step at which it arrives
	genuine         map[record.Rank]bool // what entries really published
	failures        map[string]error     // the first of each check
}

func (w *world) now() time.Time     { return time.Unix(0, 0).Add(time.Duration(w.step) * step) }
func (w *world) beforeFaults() bool { return w.step < faultFreeSteps }
func (w *world) duringFaults() bool { return !w.beforeFaults() && !w.healing() }
func (w *world) healing() bool      { return w.step >= faultFreeSteps+faultSteps }

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func pick[T any](w *world, from []T) T { return from[w.rand.IntN(len(from))] }

// require records a failure of the named check.
func (w *world) require(ok bool, check, format string, args ...any) {
	if !ok && w.failures[check] == nil {
		w.failures[check] = fmt.Errorf("step %d: %s", w.step, fmt.Sprintf(format, args...))
	}
}

// must is for calls that an honest peer's input can never fail.
func (w *world) must(err error) bool {
	w.require(err == nil, "no-unexpected-error", "%v", err)
	return err == nil
}

func (w *world) advance() {
	for _, deliver := range w.mail[w.step] {
		deliver()
	}
	delete(w.mail, w.step)
	for _, n := range w.nodes {
		w.injectFaults(n)
	}
	for i, p := range w.pairs {
		if !w.healing() && w.chance(0.3) {
			w.work(p)
		}
		if (w.step+i)%payEvery == 0 {
			w.pay(p)
		}
	}
	for i, n := range w.nodes {
		if (w.step+i)%payEvery == 0 && n.up && w.save(n) {
			w.catchUp(n)
		}
	}
	if w.chance(0.1) {
		w.forge()
	}
}

func (w *world) injectFaults(n *node) {
	switch {
	case !n.up && (w.healing() || w.chance(0.1)):
		w.boot(n)
	case !w.duringFaults():
		n.side = 0
	case n.up && w.chance(w.crashRate):
		w.crash(n)
	case n.up && w.chance(w.crashRate/2):
		w.restart(n)
	case w.chance(0.01):
		n.side = w.rand.IntN(2)
	}
}

func (w *world) later(do func()) {
	arrival := w.step + 1 + w.rand.IntN(maxDelay)
	w.mail[arrival] = append(w.mail[arrival], do)
}

func (w *world) lost(from, to *node) bool {
	return from.side != to.side || w.duringFaults() && w.chance(w.loss)
}

// send delivers a message late, and during the faults perhaps never or twice.
func (w *world) send(from, to *node, deliver func()) {
	for again := true; again; again = w.duringFaults() && w.chance(0.15) {
		w.later(func() {
			if to.up && !w.lost(from, to) {
				deliver()
			}
		})
	}
}
