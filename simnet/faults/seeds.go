// Package faults runs Gimbal under faults. RunSeeds runs the link, share and ledger simulators, RunChurn replaces whole
// nodes while clients ask, and MeasureScale measures how a peer's traffic grows with the swarm.
package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/simnet/faults/ledgerfaults"
	"github.com/gimbal/gimbal/simnet/faults/linkfaults"
	"github.com/gimbal/gimbal/simnet/faults/sharefaults"
)

const maxFaultSeeds = 10_000_000

// SeedOptions describes a run of RunSeeds.
type SeedOptions struct {
	// First is the first seed, and Seeds how many follow from it; zero means one.
	First uint64
	Seeds int
	// Bug, unless empty, names a mistake to plant in the protocol of links or of shares. Only that one is then run.
	Bug string
	// Trace, unless nil, gets a line for each fault, message and event of links and shares. It needs a single seed.
	Trace    io.Writer
	Progress func(step string, done, total int64)
}

// A SeedReport sums up the seeds that were run.
type SeedReport struct {
	Seeds int `json:"seeds"`
	// What happened to the links, in all seeds together.
	Rotations  int `json:"rotations"`
	Forks      int `json:"forks"`
	Crashes    int `json:"crashes"`
	DiskErrors int `json:"disk_errors"`
	Partitions int `json:"partitions"`
	Departures int `json:"departures"`
	Clones     int `json:"clones"`
	Attacks    int `json:"attacks"`
	// Shares is what happened to a blind stage.
	Shares sharefaults.Counts `json:"shares"`
	// Digest covers every message and event of links and shares, and is the same whenever the same seeds are run.
	Digest string `json:"digest"`
	// Failures are in order of seed.
	Failures []Failure `json:"failures"`
}

// A Failure is a check that one seed broke.
type Failure struct {
	Seed uint64 `json:"seed"`
	// Check is "ledger", or one of linkfaults' or sharefaults'.
	Check  string `json:"check"`
	Detail string `json:"detail"`
}

// RunSeeds runs the production code of links, shares and the ledger on a simulated clock, disk and network, under faults that each
// seed picks and replays exactly. It uses every core. A broken check is in the report, and is not an error.
func RunSeeds(ctx context.Context, o SeedOptions) (SeedReport, error) {
	if err := o.check(); err != nil {
		return SeedReport{}, err
	}
	seeds, progress := max(o.Seeds, 1), orSilent(o.Progress)
	report := SeedReport{Failures: []Failure{}}
	var mu sync.Mutex
	var c linkfaults.Counts
	var digest uint64
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := 0; i < seeds && ctx.Err() == nil; i++ {
		runs.Go(func() error {
			run, shares, failures := o.runSeed(o.First + uint64(i))
			mu.Lock()
			defer mu.Unlock()
			c.Add(run.Counts)
			report.Shares.Add(shares.Counts)
			digest += run.TraceHash + shares.TraceHash
			report.Seeds, report.Failures = report.Seeds+1, append(report.Failures, failures...)
			progress("seeds", int64(report.Seeds), int64(seeds))
			return nil
		})
	}
	_ = runs.Wait() // No run returns an error.
	slices.SortStableFunc(report.Failures, func(a, b Failure) int { return cmp.Compare(a.Seed, b.Seed) })
	report.Rotations, report.Forks, report.Crashes, report.DiskErrors = c.Rotations, c.Forks, c.Crashes, c.DiskErrors
	report.Partitions, report.Departures, report.Clones, report.Attacks = c.Partitions, c.Departures, c.Clones, c.Attacks
	report.Digest = fmt.Sprintf("%016x", digest)
	return report, ctx.Err()
}

func (o SeedOptions) check() error {
	var names []string
	for _, bug := range linkfaults.Bugs() {
		names = append(names, bug.Name)
	}
	for _, bug := range sharefaults.Bugs() {
		names = append(names, bug.Name)
	}
	switch {
	case o.Seeds < 0 || o.Seeds > maxFaultSeeds:
		return fmt.Errorf("the number of seeds must be from 1 to %d", maxFaultSeeds)
	case o.Trace != nil && o.Seeds > 1:
		return errors.New("a trace is of one seed; name it with --seed")
	case o.Bug != "" && !slices.Contains(names, o.Bug):
		return fmt.Errorf("there is no bug %q to plant; choose from %s", o.Bug, strings.Join(names, ", "))
	}
	return nil
}

func (o SeedOptions) runSeed(seed uint64) (run linkfaults.Report, shares sharefaults.Report, failures []Failure) {
	inShares := slices.ContainsFunc(sharefaults.Bugs(), func(b sharefaults.Bug) bool { return b.Name == o.Bug })
	var err error
	if !inShares {
		run, err = linkfaults.Run(seed, linkfaults.Options{Bug: o.Bug, Trace: o.Trace})
	}
	if broken, ok := errors.AsType[*linkfaults.Failure](err); ok {
		failures = append(failures, Failure{seed, string(broken.Check), fmt.Sprintf("at %s: %s", broken.At, broken.Detail)})
	} else if err != nil {
		failures = append(failures, Failure{seed, "links", err.Error()})
	}
	if o.Bug == "" || inShares {
		var broken *sharefaults.Failure
		if shares, broken = sharefaults.Run(seed, sharefaults.Options{Bug: o.Bug, Trace: o.Trace}); broken != nil {
			failures = append(failures, Failure{seed, string(broken.Check), fmt.Sprintf("at %s: %s", broken.At, broken.Detail)})
		}
	}
	if o.Bug == "" {
		if err := ledgerfaults.Run(seed); err != nil {
			failures = append(failures, Failure{seed, "ledger", err.Error()})
		}
	}
	return run, shares, failures
}
