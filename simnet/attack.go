package simnet

import (
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/methods"
	"github.com/gimbal/gimbal/simnet/attack/report"
)

// newAttackCommand has a sub-command for each built-in attack and each of the caller's own, and for each of the others, which bring their own flags.
func newAttackCommand(own []attacker.Method, others ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attack NAME",
		Short: "Start a swarm, attack it, and print what the attacker gained and spent",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, method := range append(methods.All(), own...) {
		cmd.AddCommand(newOneAttackCommand(method))
	}
	cmd.AddCommand(others...)
	return cmd
}

// subjectFlags adds the flags that say which model is measured on which text.
func subjectFlags(cmd *cobra.Command, o *attack.Options) {
	flags := cmd.Flags()
	flags.StringVar(&o.Model, "model", publish.DefaultModel, "a Hugging Face `NAME`, a folder, what simnet train saved, or small:TOKENS for a small model that is first trained on so many bytes of the text")
	flags.StringVar(&o.Text, "text", "", "a text `FILE`: its start is scored, and the attacker may use the rest (default: text that the model writes)")
	flags.Uint64Var(&o.Seed, "seed", 1, "fixes the text and the attacker's choices")
	flags.IntVar(&o.Windows, "windows", 2, "how many windows of the text to score")
	flags.IntVar(&o.Stages, "stages", publish.DefaultStages, "how many stages to cut the model into")
	flags.IntVar(&o.EntryLayers, "entry-layers", 0, "how many layers the entry holds (default: as publish chooses)")
}

func newOneAttackCommand(method attacker.Method) *cobra.Command {
	info := attack.Describe(method)
	cmd := &cobra.Command{Use: info.Name, Short: "The attacker " + info.Attacker, Args: cobra.NoArgs}
	var o attack.Options
	flags := cmd.Flags()
	subjectFlags(cmd, &o)
	o.Model, flags.Lookup("model").DefValue = info.Model, info.Model
	flags.IntVar(&o.Window, "window", attack.DefaultWindow, "how many `TOKENS` a window has")
	flags.StringVar(&o.Base, "base", "", "the public model that the attacker has: a Hugging Face `NAME`, a folder, or none (default: the model's name without -Instruct)")
	flags.StringVar(&o.Blind, "blind", "", "make all or some `LAYERS` one blind stage, as publish does, and attack its seats")
	flags.BoolVar(&o.SkipRefresh, "skip-refresh", false, "plant a bug in the blind stage, whose shares then stay the same from epoch to epoch")
	flags.StringVar(&o.Quant, "quant", "q8_0", "the shards' `FORMAT`: f32, f16, q8_0 or q4_0")
	for _, setting := range info.Settings {
		if setting.Switch {
			flags.Bool(setting.Name, setting.Default == "true", setting.Usage)
		} else {
			flags.String(setting.Name, setting.Default, setting.Usage)
		}
	}
	printReport(cmd, func(_ []string, p progress) (*attack.Result, error) {
		if !flags.Changed("stages") {
			o.Stages = 0 // The default depends on --blind.
		}
		if !flags.Changed("window") {
			o.Window = 0 // A model that was trained in the ring has its own.
		}
		o.Settings, o.Progress = map[string]string{}, p
		for _, setting := range info.Settings {
			if flag := flags.Lookup(setting.Name); flag.Changed {
				o.Settings[setting.Name] = flag.Value.String()
			}
		}
		return attack.RunMethod(cmd.Context(), method, o)
	}, writeAttack)
	return cmd
}

func writeAttack(out io.Writer, r *attack.Result) error {
	w := console.NewTable(out)
	head, rows := report.Table(r)
	console.Printf(w, "The attacker %s.\n\n%s\n", r.Attacker, strings.ToUpper(strings.Join(head, "\t")))
	for _, row := range rows {
		console.Printf(w, "%s\n", strings.Join(row, "\t"))
	}
	console.Printf(w, "\n%s\n", r.Finding)
	console.Printf(w, "Perplexity: %.5g intact, %.5g at the attacker's best.\n", r.IntactPerplexity, r.AttackedPerplexity)
	console.Printf(w, "Cost: %s tokens; %.1f s, or %.1f s of processor time.\n", humanize.Comma(int64(r.Tokens)), r.Seconds, r.CPUSeconds)
	return w.Flush()
}
