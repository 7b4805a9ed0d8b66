package simnet

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/simnet/faults"
)

// Failures beyond these are only counted, except in JSON.
const faultsShown = 10

type faultsCommand struct {
	*cobra.Command
	seed                        uint64
	seeds                       int
	bug                         string
	peers                       []int
	duration                    time.Duration
	trace, asJSON, swarm, scale bool
	meter                       *console.Meter
}

func newFaultsCommand() *cobra.Command {
	f := &faultsCommand{Command: &cobra.Command{
		Use:   "faults",
		Short: "Run the protocols under seeded faults, a swarm under churn, or measure how traffic grows",
		Long: "Without --swarm or --scale, it runs the production code of links, shares and the ledger under crashes, partitions, full disks\n" +
			"and hostile peers. Each seed picks a swarm and its faults, and replays them exactly.",
		Example: "  simnet faults --seeds 1000\n  simnet faults --seed 7 --bug transposed-port --trace\n  simnet faults --swarm --peers 30 --duration 1m",
		Args:    cobra.NoArgs,
	}}
	flags := f.Flags()
	flags.Uint64Var(&f.seed, "seed", 1, "run only this seed; with --seeds, start from it")
	flags.IntVar(&f.seeds, "seeds", 100, "how many seeds to run")
	flags.StringVar(&f.bug, "bug", "", "plant the bug with this `NAME`, to see a check catch it; a wrong name lists them")
	flags.BoolVar(&f.trace, "trace", false, "print every event of one seed, or with --swarm every peer's log, to standard error")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	flags.BoolVar(&f.swarm, "swarm", false, "run whole nodes over simulated QUIC, replace a tenth of them each minute, and check every answer")
	flags.BoolVar(&f.scale, "scale", false, "measure each peer's traffic in swarms of several sizes")
	flags.IntSliceVar(&f.peers, "peers", nil, "the `SIZE` of the swarm (default: 100 for --swarm, and 10,100,1000 for --scale)")
	flags.DurationVar(&f.duration, "duration", 0, "how long to run (default: 3m for --swarm, and 10m a size for --scale)")
	for _, pair := range []string{"swarm scale", "swarm seeds", "swarm bug", "scale seeds", "scale bug", "scale seed", "scale trace"} {
		f.MarkFlagsMutuallyExclusive(strings.Fields(pair)...)
	}
	f.RunE = func(*cobra.Command, []string) error {
		f.meter = console.NewMeter(f.ErrOrStderr())
		switch {
		case f.swarm:
			return f.runSwarm()
		case f.scale:
			return f.runScale()
		}
		return f.runSeeds()
	}
	return f.Command
}

func (f *faultsCommand) print(report any, prose func(w io.Writer)) error {
	if f.asJSON {
		return console.JSON(f.OutOrStdout(), report)
	}
	prose(f.OutOrStdout())
	return nil
}

func (f *faultsCommand) runSeeds() error {
	given := f.Flags().Changed
	if given("peers") || given("duration") {
		return errors.New("--peers and --duration go with --swarm or --scale")
	}
	if f.seeds < 1 {
		return errors.New("--seeds must be at least 1")
	}
	o := faults.SeedOptions{First: f.seed, Seeds: f.seeds, Bug: strings.ToLower(strings.TrimSpace(f.bug)), Progress: f.meter.Count}
	if (given("seed") || f.trace) && !given("seeds") {
		o.Seeds, o.Progress = 1, nil
	}
	if f.trace {
		o.Trace = f.ErrOrStderr()
	}
	r, err := faults.RunSeeds(f.Context(), o)
	if r.Seeds == 0 {
		return err
	}
	err = errors.Join(err, f.print(r, func(w io.Writer) {
		console.Printf(w, "Seeds run: %d, from %d (digest %s)\n", r.Seeds, o.First, r.Digest)
		console.Printf(w, "%d rotations and %d forks, through %d crashes, %d disk errors, %d partitions, %d departures, %d clones and %d attacks\n",
			r.Rotations, r.Forks, r.Crashes, r.DiskErrors, r.Partitions, r.Departures, r.Clones, r.Attacks)
		s := r.Shares
		console.Printf(w, "%d refreshes, %d shares from sponsors and %d repairs, through %d crashes, %d full disks, %d partitions, %d departures and %d attacks\n",
			s.Refreshes, s.Sponsored, s.Repaired, s.Crashes, s.FullDisks, s.Partitions, s.Departures, s.Attacks)
		for _, failure := range r.Failures[:min(len(r.Failures), faultsShown)] {
			console.Printf(w, "seed %d breaks %q %s\n", failure.Seed, failure.Check, failure.Detail)
		}
		if len(r.Failures) == 0 {
			console.Printf(w, "Every check held.\n")
		}
	}))
	if len(r.Failures) == 0 {
		return err
	}
	replay := fmt.Sprintf("simnet faults --seed %d --trace", r.Failures[0].Seed)
	if o.Bug != "" {
		replay += " --bug " + o.Bug
	}
	return fmt.Errorf("checks broken: %d; replay the first with: %s", len(r.Failures), replay)
}

func (f *faultsCommand) runSwarm() error {
	o := faults.ChurnOptions{Duration: f.duration, Seed: f.seed, Progress: f.meter.Count}
	if len(f.peers) > 1 {
		return errors.New("--swarm takes one number for --peers")
	} else if len(f.peers) == 1 {
		o.Peers = f.peers[0]
	}
	if f.trace {
		o.Log, o.Progress = console.NewLogger(f.ErrOrStderr(), slog.LevelInfo), nil
	}
	r, err := faults.RunChurn(f.Context(), o)
	if r.Replaced == 0 {
		return err
	}
	if len(r.Failures) > 0 {
		err = errors.Join(err, fmt.Errorf("answers wrong or lost: %d; add --trace to see every peer's log", len(r.Failures)))
	}
	return errors.Join(err, f.print(r, func(w io.Writer) {
		console.Printf(w, "Peers: %d, with %d entries and %d clients\n", r.Peers, r.Entries, r.Clients)
		console.Printf(w, "Unplugged and replaced: %d (entries: %d; joins repeated: %d)\n", r.Replaced, r.EntriesReplaced, r.JoinsRepeated)
		console.Printf(w, "Answers: %d right (%d after a failover), %d wrong or lost, %d refused while there was no route\n", r.Right, r.FailedOver, len(r.Failures), r.Unroutable)
		console.Printf(w, "Longest wait for a token: %.1f s in the median answer, %.1f s in the worst\n", r.MedianPauseSeconds, r.LongestPauseSeconds)
		for _, failure := range r.Failures[:min(len(r.Failures), faultsShown)] {
			console.Printf(w, "%s\n", failure)
		}
	}))
}

func (f *faultsCommand) runScale() error {
	if f.peers == nil {
		f.peers = []int{10, 100, 1000}
	}
	var reports []faults.ScaleReport
	var err error
	for _, peers := range f.peers {
		var r faults.ScaleReport
		if r, err = faults.MeasureScale(f.Context(), faults.ScaleOptions{Peers: peers, Duration: f.duration, Progress: func(step string, done, total int64) {
			f.meter.Count(fmt.Sprintf("%d peers: %s", peers, step), done, total)
		}}); err != nil {
			break
		}
		reports = append(reports, r)
	}
	if len(reports) == 0 {
		return err
	}
	return errors.Join(err, f.print(reports, func(w io.Writer) { writeScale(w, reports) }))
}

func writeScale(out io.Writer, reports []faults.ScaleReport) {
	console.Printf(out, "For one peer in a minute, in kB sent and received. A dash was not measured.\n")
	w := console.NewTable(out)
	console.Printf(w, "PEERS\tWHO\tDHT\tREPORTS\tLINKS\tOTHER\tALL UDP\tROTATIONS\n")
	for _, r := range reports {
		for i, l := range []faults.Load{r.Holder, r.Busiest, r.Entry} {
			whole := func(bytes float64) string {
				if !r.WholeNodes {
					return "-"
				}
				return fmt.Sprintf("%.1f", bytes/1000)
			}
			console.Printf(w, "%d\t%s\t%.1f\t%s\t%.1f\t%s\t%s\t%.1f\n", r.Peers, []string{"mean holder", "busiest holder", "entry"}[i],
				l.DHTBytes/1000, whole(l.ReportBytes), l.LinkBytes/1000, whole(l.OtherBytes), whole(l.UDPBytes), l.Rotations)
		}
	}
	_ = w.Flush() // As for Printf.
}
