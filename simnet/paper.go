package simnet

import (
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/simnet/attack/report"
)

func newPaperCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "paper [RESULT.json ...]",
		Short: "Print the paper's claims beside Gimbal's measurements",
		Long: `The paper is "Unextractable Protocol Models" (arXiv 2605.23464). This measures drift and the cost of rotation.
It also runs stitch, fine-tune and sybil, unless it is given files that 'simnet attack NAME --json' wrote.`,
	}
	var o report.PaperOptions
	subjectFlags(cmd, &o.Options)
	o.Model = "" // so that each attack takes its own default
	cmd.Flags().IntVar(&o.Transforms, "transforms", 10_000, "how many transforms the estimates of drift follow")
	cmd.Flags().IntVar(&o.Rotations, "rotations", 200, "how often to rotate a real link at the model's full width")
	printReport(cmd, func(files []string, p progress) (*report.PaperReport, error) {
		o.Results, o.Progress = files, p
		return report.Paper(cmd.Context(), o)
	}, writePaper)
	return cmd
}

func writePaper(out io.Writer, r *report.PaperReport) error {
	for _, claim := range r.Claims {
		sentences := strings.NewReplacer(". ", ".\n          ")
		console.Printf(out, "%s\n  Paper:  %s\n  Gimbal: %s\n\n", claim.Topic, claim.Paper, sentences.Replace(printable.Line(claim.Gimbal)))
	}
	w := console.NewTable(out)
	console.Printf(w, "Drift at one boundary, from a perplexity of %.4f:\nMETHOD\tFORMAT\tTRANSFORMS\tERROR\tPERPLEXITY\tJENSEN-SHANNON\n", r.IntactPerplexity)
	for _, d := range r.Drift {
		mark := ""
		if d.Estimated {
			mark = " *"
		}
		console.Printf(w, "%s\t%s\t%s%s\t%.2g\t%+.2g\t%.2g\n", d.Method, d.Format, humanize.Comma(int64(d.Transforms)), mark, d.RelativeError, d.PerplexityChange, d.JensenShannon)
	}
	console.Printf(w, "* Estimated: the error is measured on sampled rows, and random errors of that size are scored.\n")
	return w.Flush()
}
