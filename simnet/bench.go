package simnet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/bench"
)

// newPeernodeCommand lets the benchmark run its peers from this program, so that they are of the same build.
func newPeernodeCommand() *cobra.Command {
	cmd := bench.PeerCommand()
	cmd.Hidden = true
	return cmd
}

func rowNames(blind, optional bool) string {
	var names []string
	for _, row := range bench.Rows(blind) {
		if row.Optional == optional {
			names = append(names, row.Name)
		}
	}
	return strings.Join(names, ", ")
}

func newBenchCommand() *cobra.Command {
	const defaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct"
	cmd := &cobra.Command{Use: "bench", Short: "Time a ring of three processes, in turns with llama.cpp and its forks, or time blind stages", Args: cobra.NoArgs}
	var o bench.Options
	flags := cmd.Flags()
	flags.StringVar(&o.Model, "model", "", "a Hugging Face `NAME` or a folder (default: "+defaultModel+", and with --blind "+publish.DefaultModel+")")
	flags.StringVar(&o.Blind, "blind", "", "time blind `LAYERS`, as for peernode publish, with each seat a process, in turns with an ordinary ring")
	flags.StringVar(&o.Draft, "draft", "", "the entry's draft `MODEL` in the delay and chat rows (default: "+publish.DefaultModel+" for the default model, and otherwise none)")
	flags.StringVar(&o.Wire, "wire", "", "the peers' wire `FORMAT`, as for peernode serve")
	llama := flags.String("llama", "", "llama.cpp's build `FOLDER`, with llama-bench, llama-batched-bench and ggml-rpc-server")
	against := flags.StringArray("against", nil, "another `BUILD` to compare with, as 'NAME=FOLDER ARGS'; llama-batched-bench gets those after --, if there is one (repeatable)")
	q8 := flags.String("gguf", "", "the builds' q8_0 `FILE` (default: one made of the shards' tensors)")
	q4 := flags.String("gguf-q4", "", "the builds' q4_0 `FILE` (default: likewise)")
	flags.StringSliceVar(&o.Rows, "rows", nil, fmt.Sprintf("the `ROWS` to measure (default: %s); there are also %s; --blind has %s",
		rowNames(false, false), rowNames(false, true), rowNames(true, false)))
	flags.IntVar(&o.Rounds, "rounds", 5, "how many times to measure each side, in turns; slow rows take half as many")
	flags.IntVar(&o.Shrink, "shrink", 1, "divide every count of tokens by `N`, for a quick look")
	flags.DurationVar(&o.Delay, "delay", 25*time.Millisecond, "the time one way between peers, in the delay row; --blind also takes a fifth and a 25th of it")
	flags.DurationVar(&o.Learn, "learn", node.DefaultLearn, "as for peernode serve; the entry spends it before the delay and chat rows, and with 0 they use what --keep has")
	flags.StringVar(&o.Keep, "keep", "", "a `FOLDER` in which to keep the published model and its drafter for later runs")
	flags.Uint64Var(&o.Seed, "seed", 1, "fixes the prompts and the sampling")
	asJSON := flags.Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		if *llama != "" {
			o.Builds = []bench.Build{{Name: bench.LlamaName, Folder: *llama}}
		}
		for _, text := range *against {
			build, err := bench.ParseBuild(text)
			if err != nil {
				return err
			}
			o.Builds = append(o.Builds, build)
		}
		if o.HasBlind() {
			o.Model = cmp.Or(o.Model, publish.DefaultModel)
		} else if o.Model = cmp.Or(o.Model, defaultModel); o.Model == defaultModel && !flags.Changed("draft") {
			o.Draft = publish.DefaultModel
		}
		o.Peernode, o.Progress = []string{self, "peernode"}, console.NewMeter(cmd.ErrOrStderr()).Step
		o.GGUF = map[model.Quant]string{model.Q8_0: *q8, model.Q4_0: *q4}
		report, err := bench.Run(cmd.Context(), o)
		switch {
		case report == nil:
			return err
		case *asJSON:
			return errors.Join(err, console.JSON(cmd.OutOrStdout(), report))
		}
		return errors.Join(err, writeBench(cmd.OutOrStdout(), report))
	}
	return cmd
}

func writeBench(out io.Writer, r *bench.Report) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	what := r.Model
	if r.BlindLayers > 0 {
		what += fmt.Sprintf(", with %d layers blind,", r.BlindLayers)
	}
	console.Printf(w, "%s in %d processes, on %d cores with %s kernels. Memory is read at %.1f GB/s.\n", what, r.Processes, r.Cores, r.Kernels, r.BandwidthGBps)
	console.Printf(w, "Figures are medians (least-most).\n\nWORK\tUNIT\tGIMBAL\tAGAINST\t\tRATIO\tTARGET\n")
	var notes []string
	for _, f := range r.Figures {
		var baseline, ratio string
		if f.Against != "" {
			baseline, ratio = spreadCell(f.Baseline), fmt.Sprintf("%.3g", f.Ratio)
		}
		console.Printf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", f.Name, f.Unit, spreadCell(f.Gimbal), f.Against, baseline, ratio, targetCell(f.Target))
		if f.Limit > 0 {
			notes = append(notes, fmt.Sprintf("%s: %.0f%% of the %.4g %s that memory bandwidth allows.", f.Name, 100*f.Gimbal.Median/f.Limit, f.Limit, f.Unit))
		}
		if f.Note != "" {
			notes = append(notes, fmt.Sprintf("%s: %s.", f.Name, f.Note))
		}
	}
	console.Printf(w, "\n%s\n", strings.Join(notes, "\n"))
	return w.Flush()
}

func spreadCell(s bench.Spread) string {
	if s.Rounds == 1 {
		return fmt.Sprintf("%.4g", s.Median)
	}
	return fmt.Sprintf("%.4g (%.4g-%.4g)", s.Median, s.Min, s.Max)
}

func targetCell(t *bench.Target) string {
	if t == nil {
		return ""
	}
	side, outcome := "at least", "MISSED"
	if t.AtMost {
		side = "at most"
	}
	if t.Met {
		outcome = "met"
	}
	return fmt.Sprintf("%s %.3g: %s", side, t.Bound, outcome)
}
