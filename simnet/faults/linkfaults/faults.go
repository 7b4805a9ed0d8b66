// Package linkfaults runs the production link protocol under seeded faults. A swarm of meshes with tiny
// ports shares one event loop, with a fake clock, disk and network, so a seed replays exactly.
//
// A run has two phases. In the first, peers crash, lose their disks' last space, are cut off, come
// and go, are cloned and turn hostile, while the safety checks watch every step. Then everything is
// healed, and the swarm must mend itself and answer requests. Then, in a second swarm, one folder is run twice.
package linkfaults

import (
	"fmt"
	"io"
	"time"
)

// A Check is a property that every run must keep.
type Check string

// The checks.
const (
	// Boundary: while both ends of a link survive they keep an epoch in common, its ports multiply to
	// the same bridge, an epoch is served before it is used, and after healing the link is live.
	Boundary Check = "boundary"
	// Replace: after healing, each holder has three live links a side or all that its sponsors can
	// give, and its status warns if it has only one.
	Replace Check = "replace"
	// Custody: no party is given both ports of a link, or a port of another stage.
	Custody Check = "custody"
	// Shard: no party is given another stage's shard.
	Shard Check = "shard"
	// Erased: a retired port is gone from memory and disk, and links to departed peers expire.
	Erased Check = "erased"
	// Clone: only a real backup or clone is ever reported as one, and it is never taken for the original.
	Clone Check = "clone"
	// Copies: of two runs of one folder, one keeps every link and goes on rotating them, and the other exits and says why.
	// A running original wins, and none of its links is interrupted. A restart is not taken for a copy.
	Copies Check = "copies"
	// Answered: after healing, a vector sent round the ring from each entry comes back as it left.
	Answered Check = "answered"
)

// Options vary a run. The zero value is the usual one: the seed picks the swarm and its faults.
type Options struct {
	// Bug is the name of one of Bugs to plant, or empty.
	Bug string
	// Trace, unless nil, gets a line for each fault, message and event.
	Trace io.Writer
}

// Counts says how much happened in a run.
type Counts struct {
	Peers      int `json:"peers"`
	Messages   int `json:"messages"`
	Rotations  int `json:"rotations"`
	Forks      int `json:"forks"`
	Crashes    int `json:"crashes"`
	DiskErrors int `json:"disk_errors"`
	Partitions int `json:"partitions"`
	Losses     int `json:"losses"`
	Departures int `json:"departures"`
	Expiries   int `json:"expiries"`
	// Clones counts copies that were started, and ClonesRefused the reports of them.
	Clones        int `json:"clones"`
	ClonesRefused int `json:"clones_refused"`
	Attacks       int `json:"attacks"`
	// Recoveries counts links that the publisher issued because a boundary had lost them all.
	Recoveries int `json:"recoveries"`
	Requests   int `json:"requests"`
}

// Add adds another run's counts.
func (c *Counts) Add(o Counts) {
	c.Peers += o.Peers
	c.Messages += o.Messages
	c.Rotations += o.Rotations
	c.Forks += o.Forks
	c.Crashes += o.Crashes
	c.DiskErrors += o.DiskErrors
	c.Partitions += o.Partitions
	c.Losses += o.Losses
	c.Departures += o.Departures
	c.Expiries += o.Expiries
	c.Clones += o.Clones
	c.ClonesRefused += o.ClonesRefused
	c.Attacks += o.Attacks
	c.Recoveries += o.Recoveries
	c.Requests += o.Requests
}

// A Report describes one run.
type Report struct {
	Seed uint64 `json:"seed"`
	Counts
	// Simulated is the time that passed on the fake clock.
	Simulated time.Duration `json:"simulated_ns"`
	// TraceHash covers every message and event, and is the same whenever the seed is replayed.
	TraceHash uint64 `json:"trace_hash"`
}

// A Failure is the first check that a run broke.
type Failure struct {
	Seed   uint64
	Check  Check
	At     time.Duration
	Detail string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("seed %d broke the %s check after %v: %s", f.Seed, f.Check, f.At.Round(time.Millisecond), f.Detail)
}

// The timeline of a run, and the settings of its peers.
const (
	chaosTime  = 200 * time.Second
	healTime   = 15 * time.Minute // at most
	pollPeriod = 5 * time.Second
	linkExpiry = 60 * time.Second
	patience   = 5 * time.Second
)

// Run simulates one seed. A broken check is returned as a *Failure. Runs share nothing, so several
// may go at once.
func Run(seed uint64, o Options) (Report, error) {
	w := newWorld(seed, o.Trace)
	if o.Bug != "" {
		if err := w.plant(o.Bug); err != nil {
			return Report{}, err
		}
	}
	w.audit = newAudit(w)
	w.expiry, w.patience = linkExpiry, patience
	w.stages = 2 + w.random.IntN(3)
	w.rotate = pick(w, []time.Duration{0, 25 * time.Second, 40 * time.Second})
	w.found()
	for stage := range w.stages {
		for range w.random.IntN(6 - w.stages) {
			w.after(w.upTo(20*time.Second), func() { w.join(stage) })
		}
	}
	w.every(pollPeriod, func() {
		w.announce()
		w.serveRequests()
	})
	w.scheduleFaults()
	w.runFor(chaosTime)
	w.heal()
	w.settle()

	report := Report{Seed: seed, Counts: w.counts, Simulated: w.clock, TraceHash: w.hash.Sum64()}
	if w.err != nil {
		return report, w.err
	}

	second := newWorld(w.random.Uint64(), o.Trace)
	second.seed, second.bug, second.hash = seed, w.bug, w.hash
	second.runCopyScenario()
	report.Add(second.counts)
	report.Simulated, report.TraceHash = report.Simulated+second.clock, second.hash.Sum64()
	return report, second.err
}

// settle runs until every check on a healed swarm holds, or fails with the first that never does.
func (w *world) settle() {
	for deadline := w.clock + healTime; w.err == nil; {
		w.runFor(3 * pollPeriod)
		w.recoverBoundaries()
		check, detail := w.audit.healed()
		if check == "" {
			return
		}
		if w.clock >= deadline {
			w.fail(check, "%s, %v after healing", detail, healTime)
		}
	}
}
