package cli

import (
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/app/console"
)

// addSettings gives every command the flags for logs, and every flag a variable. It comes after the last command is added.
func addSettings(root *cobra.Command) {
	root.Version = console.ThisBuild().String()
	format := &console.Choice{Word: "text", Among: []string{"text", "json"}}
	flags := root.PersistentFlags()
	flags.BoolP("verbose", "v", false, "log everything, whatever --log-level says")
	flags.Var(format, "log-format", "the `FORMAT` of standard error: text or json")
	flags.Var(&console.Choice{Among: []string{"debug", "info", "warn", "error"}}, "log-level", "the lowest `LEVEL` to log: debug, info, warn or error")
	eachFlag(root, func(cmd *cobra.Command, flag *pflag.Flag) { console.BindVariable(flag, variable(cmd, flag)) })
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := console.ReadEnvironment(cmd)
		if format.Word == "json" {
			root.SetErr(console.AsJSON(root.ErrOrStderr()))
		}
		return err
	}
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

// eachFlag visits each flag once, with the command that declares it.
func eachFlag(root *cobra.Command, visit func(*cobra.Command, *pflag.Flag)) {
	eachCommand(root, func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { visit(cmd, flag) })
	})
}

// A flag's variable has its command's name in it where a value that was meant for another command would do harm.
var (
	// A GIMBAL_OPERATOR that was meant for `invite` must not revoke anyone.
	scopedCommands = strings.Fields("revoke recover update agree approve credit leave ledger tune train models export")
	// These mean something else elsewhere: GIMBAL_MODEL is what to publish, and GIMBAL_MEMORY is this machine's.
	scopedFlags = []string{"chat --model", "eval --model", "publish --memory", "plan --memory"}
	// These say where to work, and what a client never accepts.
	neverScoped = strings.Fields("dir peer rpc json join attested-entry private max-price")
)

func variable(cmd *cobra.Command, flag *pflag.Flag) string {
	words := strings.Fields(cmd.CommandPath())[1:]
	if len(words) == 0 || slices.Contains(neverScoped, flag.Name) ||
		!slices.Contains(scopedCommands, words[0]) && !slices.Contains(scopedFlags, words[0]+" --"+flag.Name) {
		words = nil
	}
	return "GIMBAL_" + strings.ToUpper(strings.ReplaceAll(strings.Join(append(words, flag.Name), "_"), "-", "_"))
}

// newLogger logs from the given level up, unless the user chose another.
func newLogger(cmd *cobra.Command, level slog.Level) *slog.Logger {
	if chosen, _ := cmd.Flags().GetString("log-level"); chosen != "" {
		_ = level.UnmarshalText([]byte(chosen)) // The flag takes only slog's names.
	}
	if verbose, _ := cmd.Flags().GetBool("verbose"); verbose {
		level = slog.LevelDebug
	}
	return console.NewLogger(cmd.ErrOrStderr(), level)
}
