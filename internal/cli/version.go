package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/console"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the release, and what it was built with", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return console.JSON(cmd.OutOrStdout(), console.ThisBuild())
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), cmd.Root().Name(), "version", console.ThisBuild())
		return err
	}
	return cmd
}
