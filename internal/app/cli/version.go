package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the release, and what it was built with", Args: cobra.NoArgs}
	show := jsonFlag(cmd, func(w io.Writer, build console.Build) error {
		_, err := fmt.Fprintln(w, cmd.Root().Name(), "version", build)
		return err
	})
	cmd.RunE = func(*cobra.Command, []string) error { return show(console.ThisBuild()) }
	return cmd
}
