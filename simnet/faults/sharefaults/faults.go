// Package sharefaults runs the production rules of refresh, joining and repair under seeded faults. A blind stage's entries and
// holders share one event loop, with a fake clock, disk and network, so a seed replays exactly. The stage has one weight.
package sharefaults

import (
	"fmt"
	"io"
	"time"

	"github.com/gimbal/gimbal/transform/refresh"
)

// A Check is a property that every run must keep.
type Check string

// The checks.
const (
	// Kept: some epoch is on the disks of all three seats. One seat at a time is excused, after it loses a holder or has a hostile one.
	Kept Check = "kept"
	// Secrecy: no holder can work out a share of an epoch that does not list it. So one that has gone, and one of another seat
	// that came later, do not have the weight between them.
	Secrecy Check = "secrecy"
	// Verified: an entry uses no honest holder whose share is wrong.
	Verified Check = "verified"
	// Mended: after healing, every entry uses every holder, in an epoch that no departed holder knows.
	Mended Check = "mended"
	// Forgotten: after healing, each holder is left with one share and no seed.
	Forgotten Check = "forgotten"
	// Served: without faults, refreshes go on, and no entry has to wait for as long as a second.
	Served Check = "served"
)

// A Bug is a mistake that can be planted round the production code, to show that a check can fail.
type Bug struct {
	Name string
	// Check is the one that is meant to catch it.
	Check Check
}

const (
	skippedRefresh = "skipped-refresh" // holders relabel their shares, and add nothing
	forgeableSeal  = "forgeable-seal"  // holders know the secret that seals a refresh
	earlyErasure   = "early-erasure"   // a holder erases its old share once it has built the new
	unsyncedShare  = "unsynced-share"  // a holder reports a share that a crash will take
	unprobedShare  = "unprobed-share"  // entries take every share for right
	noRepair       = "no-repair"       // entries refuse to rebuild a seat
	keptSeed       = "kept-seed"       // a commit leaves the seed
	stoppedTimer   = "stopped-timer"   // entries refresh only when holders come or go
)

// Bugs lists those that Options.Bug can name. Each check has at least one.
func Bugs() []Bug {
	return []Bug{
		{skippedRefresh, Secrecy}, {forgeableSeal, Secrecy}, {earlyErasure, Kept}, {unsyncedShare, Kept},
		{unprobedShare, Verified}, {noRepair, Mended}, {keptSeed, Forgotten}, {stoppedTimer, Served},
	}
}

// Options vary a run.
type Options struct {
	// Bug is the name of one of Bugs, or empty.
	Bug string
	// Trace, unless nil, gets a line for each fault, order and check.
	Trace io.Writer
}

// Counts says how much happened in a run.
type Counts struct {
	Refreshes int `json:"refreshes"`
	// Sponsored and Repaired count the shares that were fetched, and Rejected the verdicts that one was wrong.
	Sponsored  int `json:"sponsored"`
	Repaired   int `json:"repaired"`
	Rejected   int `json:"rejected"`
	Crashes    int `json:"crashes"`
	FullDisks  int `json:"full_disks"`
	Partitions int `json:"partitions"`
	Departures int `json:"departures"`
	Attacks    int `json:"attacks"`
}

// Add adds another run's counts.
func (c *Counts) Add(o Counts) {
	*c = Counts{
		c.Refreshes + o.Refreshes, c.Sponsored + o.Sponsored, c.Repaired + o.Repaired, c.Rejected + o.Rejected, c.Crashes + o.Crashes,
		c.FullDisks + o.FullDisks, c.Partitions + o.Partitions, c.Departures + o.Departures, c.Attacks + o.Attacks,
	}
}

// A Report describes one run.
type Report struct {
	Counts
	// TraceHash covers every event, and is the same whenever the seed is replayed.
	TraceHash uint64
}

// A Failure is the first check that a run broke.
type Failure struct {
	Check  Check
	At     time.Duration
	Detail string
}

func (f *Failure) String() string {
	return fmt.Sprintf("the %s check broke after %v: %s", f.Check, f.At.Round(time.Millisecond), f.Detail)
}

const (
	chaosTime = 150 * time.Second
	healTime  = 5 * time.Minute // at most
	tick      = 500 * time.Millisecond
	period    = 15 * time.Second
)

var pace = refresh.Pace{Period: period, Cost: period / 3, Grace: period, Patience: 5 * time.Second, Transfer: 20 * time.Second}

// Run simulates one seed, and returns the first check that it broke, if any. Runs share nothing, so several may go at once.
func Run(seed uint64, o Options) (Report, *Failure) {
	w := newWorld(seed, o)
	w.found()
	w.scheduleFaults()
	w.runFor(chaosTime)
	w.heal()
	w.awaitMending()
	w.watchService()
	return Report{w.counts, w.hash.Sum64()}, w.failure
}
