package simnet

import (
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/simnet/training"
	"github.com/gimbal/gimbal/transform/mesh"
)

func newTrainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "train", Short: "Train a model from nothing on a swarm, and print its loss, speed and traffic", Args: cobra.NoArgs}
	var o training.Options
	flags := cmd.Flags()
	flags.StringVar(&o.Job.Data, "data", "", "a `FILE` or a folder, as for peernode train")
	flags.Var((*console.TokenCount)(&o.Job.Tokens), "tokens", "how many `TOKENS` to train on, such as 1500000 or 1.5M")
	flags.StringVar(&o.Model, "model", "", "a Hugging Face `NAME` or a folder, for its shape and tokenizer (default: the built-in model)")
	flags.StringVar(&o.Job.Optimiser, "optimiser", "", "the optimiser's `NAME`: adamw or muon (default adamw)")
	flags.Float64Var(&o.Job.Rate, "rate", 0, "the highest learning `RATE` (default: by the model's size)")
	flags.IntVar(&o.Job.Window, "window", 0, "the most `TOKENS` in an example (default: by the model's size)")
	flags.IntVar(&o.Job.Batch, "batch", 0, "the `TOKENS` of a step, on all routes together (default: by the model's size)")
	flags.IntVar(&o.Job.AverageEvery, "average-every", 0, "how many `STEPS` a round has (default: as the entry chooses)")
	flags.Uint64Var(&o.Job.Seed, "seed", 1, "fixes the order of the data, and no weight")
	flags.StringVar(&o.Quant, "quant", "q8_0", "the releases' `FORMAT`; with f32, frames are in f32 too")
	flags.IntVar(&o.Stages, "stages", training.DefaultStages, "how many stages to cut the model into")
	flags.IntVar(&o.Holders, "holders", 1, "how many holders each stage has")
	flags.IntVar(&o.Threads, "threads", 0, "how many threads each holder has (default: its share of the cores)")
	flags.StringVar(&o.Cheat, "cheat", "", "the `KIND` of change that cheats send: "+strings.Join(training.CheatKinds(), ", "))
	flags.IntVar(&o.Cheats, "cheats", 0, "how many holders of stage 1 cheat together (default 1, with --cheat)")
	flags.DurationVar(&o.Churn, "churn", 0, "kill a holder and start a new one this often")
	flags.DurationVar(&o.Delay, "delay", 0, "train a second time, with this delay each way between peers")
	flags.Float64Var(&o.Megabits, "megabits", 0, "train a second time, with each peer sending at most so many megabits a second")
	flags.StringVar(&o.Python, "pytorch", "", "compare with PyTorch, in this `PYTHON`: the speed and, with one holder and --quant f32, the curve")
	flags.StringVar(&o.Save, "save", "", "keep the publication in a new `FOLDER`, which simnet attack takes as its --model")
	printReport(cmd, func(_ []string, p progress) (*training.Report, error) {
		o.Progress, o.Job.ReleaseEvery = p, -1
		return training.Measure(cmd.Context(), o)
	}, writeTraining)
	return cmd
}

func writeTraining(out io.Writer, r *training.Report) error {
	w := console.NewTable(out)
	console.Printf(w, "HOLDER\tCHEATS\tACCEPTED\tREJECTED\tCREDITS\tNAMED\n")
	yes := map[bool]string{true: "yes", false: "no"}
	for _, h := range r.Workers {
		console.Printf(w, "%s\t%s\t%d\t%d\t%d\t%s\n", h.Name, yes[h.Cheats], h.Accepted, h.Rejected, h.Credits, yes[h.Named])
	}
	console.Printf(w, "\nHeld-out loss: %.4f, with %s weights, after %s tokens in steps of %d and windows of %d.\n", r.HeldOut, humanize.Comma(r.Weights), humanize.Comma(r.Tokens), r.Batch, r.Window)
	console.Printf(w, "Rounds: %d. Minibatches sent again: %d. Holders replaced: %d.\n", r.Rounds, r.Retried, r.Replaced)
	console.Printf(w, "Speed: %.0f tokens a second on %d cores, and %.0f for each second of processor time.\n", r.TokensASecond, r.Cores, r.TokensACPUSecond)
	if p := r.PyTorch; p != nil {
		console.Printf(w, "PyTorch %s: %.0f and %.0f, so the ring has %.2f and %.2f times its speed.\n",
			printable.Line(p.Version), p.TokensASecond, p.TokensACPUSecond, r.TokensASecond/p.TokensASecond, r.TokensACPUSecond/p.TokensACPUSecond)
		if p.HeldOut > 0 {
			console.Printf(w, "From the same weights, bridges and batches, its held-out loss is %.4f. The curves differ by at most %.3f%% over a fiftieth of the run, and %.3f%% in one step.\n",
				p.HeldOut, 100*p.Gap, 100*p.StepGap)
		}
	}
	if s := r.Slowed; s != nil {
		console.Printf(w, "Over the slow lines: %.0f tokens a second, which is %.0f%%, and a held-out loss of %.4f.\n", s.TokensASecond, 100*s.TokensASecond/r.TokensASecond, s.HeldOut)
	}
	console.Printf(w, "Traffic of all peers: %s a token, and %s of changes a round.\n", printable.Size(int64(r.BytesAToken)), printable.Size(int64(r.BytesARound)))
	console.Printf(w, "Rotation: %.1f ms of processor time a link. That is %.3f%% of the time every %s, or %.2f%% every 100 steps, as in the paper.\n",
		1000*r.Rotation.CPUSeconds, 100*r.Rotation.Share, mesh.DefaultRotate, 100*r.Rotation.PaperShare)
	return w.Flush()
}
