package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
)

// addCompletions offers paths only where help says FOLDER, FILE or MODEL, and words where a flag has few.
func addCompletions(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	eachCommand(root, func(cmd *cobra.Command) {
		if _, operand, _ := strings.Cut(cmd.Use, " "); !strings.HasPrefix(operand, "-") {
			cmd.ValidArgsFunction = completeKind(strings.Trim(operand, "[]"))
		}
	})
	eachFlag(root, func(cmd *cobra.Command, flag *pflag.Flag) {
		if complete := completeFlag(flag); complete != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // It fails only if the command has registered a better one.
		}
	})
}

func completeFlag(flag *pflag.Flag) cobra.CompletionFunc {
	if choice, ok := flag.Value.(*console.Choice); ok {
		return completeWords(choice.Among...)
	}
	placeholder, _ := pflag.UnquoteUsage(flag)
	switch {
	case flag.Name == "quant":
		return completeWords(string(model.F32), string(model.F16), string(model.Q8_0), string(model.Q4_0))
	case flag.Name == "routes":
		return completeWords("1", "2", "3")
	case flag.Name == "model" && placeholder != "CID" && placeholder != "VERSION":
		placeholder = "MODEL"
	}
	return completeKind(placeholder)
}

func completeWords(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func completeKind(placeholder string) cobra.CompletionFunc {
	switch placeholder {
	case "FOLDER":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case "FILE":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case "MODEL":
		return func(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			// Shells offer paths only when there is no word to offer.
			if typed != "" && strings.HasPrefix(publish.DefaultModel, typed) {
				return []cobra.Completion{publish.DefaultModel}, cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveDefault
		}
	}
	return nil
}
