package simnet

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/simnet/attack/report"
)

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [RESULT.json ...]",
		Short: "Write one HTML page of the attacks' results, with plots",
		Long: `The files are what 'simnet attack NAME --json' and 'simnet paper --json' printed.
With none, this runs every attack and the paper's comparison first, which takes a minute or two for each.`,
	}
	var o report.Options
	subjectFlags(cmd, &o.Options)
	o.Model = "" // so that each attack takes its own default
	out := cmd.Flags().String("out", "report.html", "the `FILE` to write")
	cmd.Flags().StringVar(&o.Save, "save", "", "a `FOLDER` in which to keep each run's JSON, for a later report or paper")
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		// Checked first, so that a slip does not waste the runs.
		if info, err := os.Stat(*out); err == nil && info.IsDir() {
			return fmt.Errorf("%s is a folder; give --out a file, such as report.html", *out)
		}
		if err := os.MkdirAll(filepath.Dir(*out), 0o755); err != nil {
			return fmt.Errorf("--out cannot be written: %w", err)
		}
		o.Results, o.Progress = files, console.NewMeter(cmd.ErrOrStderr()).Step
		var page bytes.Buffer
		if err := report.Write(cmd.Context(), &page, o); err != nil {
			return err
		}
		if err := atomicfile.Write(*out, page.Bytes(), 0o644); err != nil {
			return err
		}
		console.Printf(cmd.OutOrStdout(), "Wrote %s\n", *out)
		return nil
	}
	return cmd
}
