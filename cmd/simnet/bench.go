package main

import (
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/cli"
	"github.com/gimbal/gimbal/internal/console"
	"github.com/gimbal/gimbal/simnet"
)

// newPeernodeCommand lets the benchmark run its peers from this program, so that they are of the same build.
func newPeernodeCommand() *cobra.Command {
	cmd := cli.NewCommand()
	cmd.Hidden = true
	return cmd
}

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "bench", Short: "Time a ring of three processes, beside llama.cpp in one", Args: cobra.NoArgs}
	var o simnet.BenchOptions
	flags := cmd.Flags()
	flags.StringVar(&o.Model, "model", "HuggingFaceTB/SmolLM2-360M-Instruct", "a Hugging Face `NAME` or a folder")
	flags.StringVar(&o.LlamaBench, "llama-bench", "", "the `PATH` of llama.cpp's llama-bench, or of its build folder")
	flags.StringVar(&o.GGUF, "gguf", "", "the model `FILE` for llama-bench (default: one made of the shards' tensors)")
	flags.IntVar(&o.Rounds, "rounds", 5, "how many times to measure each, in turns")
	flags.IntVar(&o.Prefill, "prefill", 512, "tokens to prefill")
	flags.IntVar(&o.Decode, "decode", 128, "tokens to decode")
	flags.BoolVar(&o.Failover, "failover", false, "also time the pause when a peer is killed, or falls silent, in mid-answer")
	flags.Uint64Var(&o.Seed, "seed", 1, "fixes the prompts")
	asJSON := flags.Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		o.Peernode, o.Progress = []string{self, "peernode"}, attackProgress(cmd)
		report, err := simnet.Bench(cmd.Context(), o)
		if err != nil {
			return err
		}
		if *asJSON {
			return console.JSON(cmd.OutOrStdout(), report)
		}
		return writeBench(cmd.OutOrStdout(), report)
	}
	return cmd
}

func writeBench(out io.Writer, r *simnet.BenchReport) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	console.Printf(w, "%s in q8_0, on %d cores with %s kernels. Tokens a second: median (least-most).\n\n", r.Model, r.Cores, r.Kernels)
	console.Printf(w, "WORK\tGIMBAL, THREE PROCESSES\tLLAMA.CPP, ONE\tRATIO\n")
	cell := func(s simnet.BenchSpeed) string { return fmt.Sprintf("%.1f (%.1f-%.1f)", s.Median, s.Min, s.Max) }
	for i, c := range []simnet.BenchComparison{r.Prefill, r.Decode} {
		llama := "give --llama-bench\t-"
		if c.Ratio > 0 {
			llama = fmt.Sprintf("%s\t%.2f", cell(c.LlamaCpp), c.Ratio)
		}
		console.Printf(w, "%s %d\t%s\t%s\n", []string{"prefill", "decode"}[i], c.Tokens, cell(c.Gimbal), llama)
	}
	if len(r.Failovers) > 0 {
		console.Printf(w, "\nFAILURE\tPAUSE\tOF WHICH PREFILL\n")
	}
	for _, f := range r.Failovers {
		console.Printf(w, "stage %d %s\t%.2f s\t%.2f s\n", f.Stage, f.Failure, f.PauseSeconds, f.PrefillSeconds)
	}
	return w.Flush()
}
