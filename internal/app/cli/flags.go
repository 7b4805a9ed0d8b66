package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
)

// together refuses one of two flags without the other.
func together(cmd *cobra.Command, a, b string) error {
	if cmd.Flags().Changed(a) != cmd.Flags().Changed(b) {
		return fmt.Errorf("--%s and --%s go together; give both, or neither", a, b)
	}
	return nil
}

// givenFlags repeats those of these flags that the user gave, for the end of a command that they may paste.
func givenFlags(cmd *cobra.Command, names ...string) (words string) {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			words += " --" + name + " " + printable.ShellWord(flag.Value.String())
		}
	}
	return words
}

func dirFlag(cmd *cobra.Command, dir *string, fallback string) {
	cmd.Flags().StringVar(dir, "dir", fallback, "the data `FOLDER`")
}

func peerFlag(cmd *cobra.Command, peers *[]string, usage string) {
	cmd.Flags().StringSliceVar(peers, "peer", nil, usage+" (a multiaddr or HOST:PORT; may be repeated)")
}

// jsonFlag adds --json. show prints a result as JSON if it was given, and otherwise in prose.
func jsonFlag[R any](cmd *cobra.Command, prose func(io.Writer, R) error) (show func(R) error) {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return func(result R) error {
		if *asJSON {
			return console.JSON(cmd.OutOrStdout(), result)
		}
		return prose(cmd.OutOrStdout(), result)
	}
}

// joinFlag returns the invite, which a shell splits into arguments if it was pasted with spaces or line breaks in it.
func joinFlag(cmd *cobra.Command) func(args []string) (string, error) {
	invite := cmd.Flags().String("join", "", "the `INVITE` that the publisher gave you; needed only the first time")
	return func(args []string) (string, error) {
		switch {
		case cmd.Flags().Changed("join") && strings.TrimSpace(*invite) == "":
			return "", errors.New("--join is empty; give it the line that `peernode invite` printed")
		case *invite == "" && len(args) > 0:
			return "", fmt.Errorf("`%s` takes only flags; an invite goes after --join, and a prompt after --prompt", cmd.CommandPath())
		}
		return strings.Join(append([]string{*invite}, args...), " "), nil
	}
}
