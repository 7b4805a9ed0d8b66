package cli

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/publish"
)

// exportJSON is what --json prints.
type exportJSON struct {
	versionJSON
	Base string `json:"base"`
	Out  string `json:"out"`
}

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export --version NAME --out FOLDER",
		Short: "Write a tuned version as a PEFT adapter of the original model",
		Long:  "Only the publisher can, since it needs the recovery file. Load the adapter with transformers and peft.",
		Args:  cobra.NoArgs,
	}
	var e publish.Export
	flags := cmd.Flags()
	flags.StringVar(&e.Version, "version", "", "the `VERSION` to write, by a name that 'peernode models' lists")
	flags.StringVar(&e.Out, "out", "", "the `FOLDER` in which to write it")
	flags.StringVar(&e.Recovery, "recovery", "", "the `FILE` that 'peernode publish' wrote (default: recovery.json beside the publisher's folder)")
	flags.StringVar(&e.Model, "model", "", "where the `MODEL` that the version was tuned on is now, if it has moved")
	show := jsonFlag(cmd, func(w io.Writer, e exportJSON) error {
		console.Printf(w, "Wrote %s (%s) to %s, as an adapter of %s.\n", e.Name, e.CID, e.Out, e.Base)
		return nil
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if e.Version == "" || e.Out == "" {
			return errors.New("give --version the name of a tuned version, and --out the folder to write it in")
		}
		return nil
	}
	return withPublisher(cmd, func(p *publish.Publisher, _ []string) error {
		e.Progress = console.NewMeter(cmd.ErrOrStderr()).Step
		exported, err := p.Export(cmd.Context(), e)
		if err != nil {
			return err
		}
		return show(exportJSON{describeVersion(exported.Version), exported.Base, e.Out})
	})
}
