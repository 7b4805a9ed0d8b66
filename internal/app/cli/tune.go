package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/train/versions"
)

const defaultWindow = 512

func newTuneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune --data FILE",
		Short: "Fine-tune the model through the ring, and publish the result as a named version",
		Long: "Train low-rank adapters on every stage. " + dataHelp + "\n" +
			"It needs an invite from `peernode invite --tune --operator NAME`. After an interruption, the same command goes on from the last checkpoint.",
	}
	withModel, flags := modelFlags(cmd, "the tuned `VERSION` to go on from, or other model to tune, by a name that 'peernode models' lists (default: the base model)"), cmd.Flags()
	var job client.TuningJob
	path := flags.String("data", "", "the `FILE` to train on")
	flags.StringVar(&job.Name, "name", "", "the `NAME` by which clients choose the version (default: the file's)")
	flags.IntVar(&job.Steps, "steps", 0, "how many steps to take (default: three passes over the data, and at least 30)")
	flags.IntVar(&job.Batch, "batch", 8, "the examples in a step")
	flags.IntVar(&job.Window, "window", 0, "the most tokens in an example (default: 512, or the model's context)")
	flags.Float64Var(&job.Rate, "rate", client.DefaultRate, "AdamW's highest learning rate")
	flags.IntVar(&job.Rank, "rank", client.DefaultRank, "the rank of the adapters, unless --model names a version, whose rank is kept")
	flags.IntVar(&job.CheckpointEvery, "checkpoint-every", 10, "the `STEPS` between checkpoints, at which the held-out loss is measured")
	flags.Uint64Var(&job.Seed, "seed", 1, "fixes the adapters' first values, the held-out examples, and the order of the others")
	flags.BoolVar(&job.Replace, "replace", false, "replace your version of the same name")
	flags.BoolVar(&job.Restart, "restart", false, "forget an unfinished run of the same name")
	show := jsonFlag(cmd, func(out io.Writer, t tuneJSON) error { return writeTuned(out, t, givenFlags(cmd, "dir")) })
	preview := dryRunFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("steps") && job.Steps < 1 {
			return errors.New("--steps must be at least 1")
		}
		data, err := readData(*path)
		if err != nil {
			return err
		}
		job.Name = versions.Clean(cmp.Or(job.Name, nameFor(*path)))
		return withModel(args, func(c chosenModel) error {
			if err := c.MayTune(); err != nil {
				return err
			}
			from, err := c.Resolve(cmd.Context(), c.version)
			if err != nil {
				return err
			}
			if job.From = from.CID; from.CID.Defined() && !flags.Changed("rank") {
				job.Rank = from.Rank
			}
			if !flags.Changed("window") {
				job.Window = min(defaultWindow, c.Manifest.Config.Context)
			}
			if err := job.Check(c.Manifest.Config); err != nil {
				return err
			}
			if err := job.Load(*path, data, c.Codec); err != nil {
				return err
			}
			plan := fmt.Sprintf("Tuning %s on %s, with %d held out, in %s, for about %s credits.",
				c.model.NameOf(from), english.Plural(len(job.Train), "example", ""), len(job.HeldOut), english.Plural(job.TotalSteps(), "step", ""),
				humanize.Commaf(math.Round(job.Price()*float64(c.Manifest.Prices.Token))))
			if isDry, err := preview(job.Summary, job.Train[0].Marked(c.Codec), plan); isDry {
				return err
			}
			return tune(cmd, c, job, show)
		})
	}
	return cmd
}

var notInName = regexp.MustCompile(`[^a-z0-9._]+`)

func nameFor(path string) string {
	stem := versions.Clean(corpus.Stem(path))
	return cmp.Or(strings.Trim(notInName.ReplaceAllString(stem, "-"), "-._"), "tuned")
}

// tuneJSON is what --json prints.
type tuneJSON struct {
	versionJSON
	// Losses has one for each step that this command took, in nats a target, before the step.
	Losses          []float64      `json:"losses"`
	HeldOutBefore   float64        `json:"held_out_before"`
	HeldOutAfter    float64        `json:"held_out_after"`
	Dropped         int            `json:"dropped"`
	Failovers       int            `json:"failovers"`
	Rotations       int            `json:"rotations"`
	Tokens          int            `json:"tokens"`
	TokensPerSecond float64        `json:"tokens_per_second"`
	Seconds         float64        `json:"seconds"`
	Sealed          bool           `json:"sealed"`
	Data            corpus.Summary `json:"data"`
}

func tune(cmd *cobra.Command, c chosenModel, job client.TuningJob, show func(tuneJSON) error) error {
	progress := tuneProgress{w: cmd.ErrOrStderr(), steps: job.TotalSteps(), losses: []float64{}, since: time.Now()}
	began := time.Now()
	result, err := c.Tune(cmd.Context(), job, progress.show)
	if err != nil {
		return err
	}
	result.Version.Name = c.model.NameOf(result.Version)
	return show(tuneJSON{
		versionJSON: describeVersion(result.Version), Losses: progress.losses, HeldOutBefore: result.First, HeldOutAfter: result.Last,
		Data: job.Summary, Sealed: result.Sealed, Dropped: result.Dropped, Failovers: result.Failovers, Rotations: result.Rotations,
		Tokens: result.Tokens, TokensPerSecond: float64(result.Tokens) / max(result.Busy.Seconds(), 1e-9), Seconds: time.Since(began).Seconds(),
	})
}

func writeTuned(out io.Writer, t tuneJSON, given string) error {
	console.Printf(out, "Published %s (%s). The held-out loss went from %.3f to %.3f.\nAsk it with `peernode chat --model %[1]s%[5]s`, or by that name in the API.\n",
		t.Name, t.CID, t.HeldOutBefore, t.HeldOutAfter, given)
	if !t.Sealed {
		console.Printf(out, "It has no sealed copies, since the ring has no recovery key, so only each stage's holders have its piece. If the model has a recovery file, `peernode recover --versions` makes them.\n")
	}
	return nil
}
