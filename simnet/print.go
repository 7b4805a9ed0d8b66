package simnet

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
)

type progress = func(step string, done, total int64)

// printReport has a command print what measure returns: in prose, or with --json as one object.
func printReport[R any](cmd *cobra.Command, measure func(args []string, p progress) (R, error), prose func(io.Writer, R) error) {
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := measure(args, console.NewMeter(cmd.ErrOrStderr()).Step)
		if err != nil {
			return err
		}
		if *asJSON {
			return console.JSON(cmd.OutOrStdout(), report)
		}
		return prose(cmd.OutOrStdout(), report)
	}
}
