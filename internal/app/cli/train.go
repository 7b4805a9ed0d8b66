package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

func newTrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "train --data FILE --tokens N",
		Short: "Train every weight of the model through the ring, and release revisions as it learns",
		Long: "Train a model that was published with --untrained, or go on training a published one. " + dataHelp + "\n" +
			"A folder of such files, compressed or not, is read as a stream. Ctrl-C saves the work, and the same command goes on with the same settings.",
		Args: cobra.NoArgs,
	}
	var job pretrain.Job
	flags := cmd.Flags()
	flags.StringVar(&job.Data, "data", "", "the `FILE` or folder to train on")
	flags.Var((*console.TokenCount)(&job.Tokens), "tokens", "train until the run has had `N` tokens, such as 1500000 or 1.5M")
	flags.StringVar(&job.Optimiser, "optimiser", "", "`NAME` is adamw or muon (default: adamw)")
	flags.Float64Var(&job.Rate, "rate", 0, "the highest learning rate (default: by the model's width, and 3% of that for a trained model)")
	flags.IntVar(&job.Window, "window", 0, "the most `TOKENS` in an example (default: by the model's size and context)")
	flags.IntVar(&job.Batch, "batch", 0, "the `TOKENS` in a step, on all routes together (default: enough to keep the ring busy)")
	flags.IntVar(&job.AverageEvery, "average-every", 0, "the `STEPS` between rounds, which average the holders' work and save it (default: chosen by the entry)")
	flags.Var((*console.TokenCount)(&job.ReleaseEvery), "release-every", "release a revision after each `N` tokens, or with 0 only at the end (default: each tenth of the run, or each hour)")
	flags.Uint64Var(&job.Seed, "seed", 0, "fixes the order of the data (default: 1)")
	flags.BoolVar(&job.Restart, "restart", false, "begin a new run, from the weights as they are")
	var dir string
	show, preview := jsonFlag(cmd, func(out io.Writer, t trainJSON) error { return writeTrained(out, t, dir) }), dryRunFlag(cmd)
	return withPublisher(cmd, func(p *publish.Publisher, _ []string) error {
		for name, isZero := range map[string]bool{"tokens": job.Tokens == 0, "rate": job.Rate == 0, "window": job.Window == 0, "batch": job.Batch == 0, "average-every": job.AverageEvery == 0, "seed": job.Seed == 0} {
			if isZero && flags.Changed(name) {
				return fmt.Errorf("--%s must be above 0", name)
			}
		}
		if flags.Changed("release-every") && job.ReleaseEvery == 0 {
			job.ReleaseEvery = -1
		}
		if isDry, _ := flags.GetBool("dry-run"); isDry {
			plan, answered, err := p.PlanTraining(cmd.Context(), job)
			if err != nil {
				return err
			}
			if !answered {
				console.Printf(cmd.ErrOrStderr(), "No entry answers, so this is the plan of a new run.\n")
			}
			_, err = preview(plan.Data, plan.Example, describePlan(plan))
			return err
		}
		dir, _ = flags.GetString("dir")
		p.Relearn = func() []string { return foundingEntryAddrs(cmd.Context(), dir) }
		progress := newTrainProgress(cmd.ErrOrStderr())
		defer context.AfterFunc(cmd.Context(), func() { progress.say("Saving the work. A second Ctrl-C loses what is not saved.") })()
		result, err := p.Train(cmd.Context(), job, progress.show)
		if progress.clear(); err != nil {
			if cmd.Context().Err() != nil && result.Tokens > 0 {
				console.Printf(cmd.ErrOrStderr(), "Stopped, with %s tokens saved. The same command goes on from there.\n", humanize.Comma(result.Tokens))
			}
			return err
		}
		return show(progress.sumUp(result))
	})
}

func describePlan(p pretrain.Plan) string {
	left := p.Tokens - p.Done
	if left <= 0 {
		return fmt.Sprintf("This run has had its %s tokens. Give more with --tokens to train further.", humanize.Comma(p.Tokens))
	}
	length := humanize.Comma(p.Tokens) + " tokens"
	if p.Done > 0 {
		length = fmt.Sprintf("the last %s of %s", humanize.Comma(left), length)
	}
	if !p.Data.Partial {
		length += fmt.Sprintf(" (%s times the data)", humanize.CommafWithDigits(max(float64(p.Tokens)/float64(p.Data.Tokens), 0.01), 2))
	}
	return fmt.Sprintf("Training %s weights on %s, in steps of %s tokens and examples of up to %d, with %s at a rate of up to %.3g.\n"+
		"The holders earn up to %s credits, and each needs about %s of memory for it, besides what it takes to serve.",
		humanize.Comma(p.Weights), length, humanize.Comma(int64(p.Batch)), p.Window, p.Optimiser, p.Rate, humanize.Commaf(p.Credits), printable.Size(slices.Max(p.Memory)))
}

// trainJSON is what --json prints.
type trainJSON struct {
	Revision int   `json:"revision"`
	Tokens   int64 `json:"tokens"`
	Steps    int   `json:"steps"`
	// The rest covers this command, and not the run that it went on from.
	HeldOutLoss     float64     `json:"held_out_loss"`
	HeldOut         []lossPoint `json:"held_out"`
	Losses          []lossPoint `json:"losses"`
	Releases        []int       `json:"releases"`
	Trained         int64       `json:"trained_tokens"`
	Rejected        int64       `json:"rejected_tokens"`
	Rounds          int         `json:"rounds"`
	Retried         int         `json:"retried"`
	Rotations       int         `json:"rotations"`
	TokensPerSecond float64     `json:"tokens_per_second"`
	Seconds         float64     `json:"seconds"`
}

func writeTrained(out io.Writer, t trainJSON, dir string) error {
	console.Printf(out, "Revision %d has had %s tokens, and its held-out loss is %.3f.\n"+
		"Ask it, adding --raw if it learnt from plain text, and see each operator's share of the work:\n"+
		"  peernode chat --join \"$(%[5]s)\"\n  peernode members --dir %[4]s\n",
		t.Revision, humanize.Comma(t.Tokens), t.HeldOutLoss, printable.ShellWord(dir), "peernode invite --client --dir "+printable.ShellWord(dir))
	return nil
}
