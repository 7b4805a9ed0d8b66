package simnet

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack/cheat"
)

func newCheatCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cheat", Short: "The attacker holds a stage and returns wrong activations; how many audits catch it?", Args: cobra.NoArgs}
	var o cheat.Options
	flags := cmd.Flags()
	flags.StringVar(&o.Model, "model", publish.DefaultModel, "a Hugging Face `NAME` or a folder")
	flags.Uint64Var(&o.Seed, "seed", 1, "chooses who cheats, and when")
	flags.IntVar(&o.HonestAudits, "honest-audits", 100, "how many audits to run while nobody cheats")
	flags.IntVar(&o.MaxAudits, "max-audits", 150, "the most audits to spend on one cheat")
	printReport(cmd, func(_ []string, p progress) (*cheat.Report, error) {
		o.Progress = p
		return cheat.Run(cmd.Context(), o)
	}, writeCheats)
	return cmd
}

func writeCheats(out io.Writer, r *cheat.Report) error {
	w := console.NewTable(out)
	console.Printf(w, "THE HOLDER\tSTAGE\tDISTANCE\tAUDITS\tSESSIONS\tISOLATED\n")
	for _, c := range r.Cheats {
		console.Printf(w, "%s\t%d\t%.3f\t%d\t%d\t%s\n", c.Description, c.Stage, c.Distance, c.Audits, c.Sessions, c.Isolated)
	}
	console.Printf(w, "\nWith no cheat, %d of %d audits disagreed. Honest holders or links blamed, in all: %d.\n", r.HonestDisagreements, r.HonestAudits, r.HonestBlamed)
	console.Printf(w, "Honest distance: %.3f usually and %.3f at most, against a tolerance of %.3f; %.3f for the worst single token.\n",
		r.HonestMedian, r.HonestHighest, r.Tolerance, r.HonestWorstToken)
	return w.Flush()
}
