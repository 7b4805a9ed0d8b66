package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/console"
	"github.com/gimbal/gimbal/internal/publisher"
)

func newRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover --recovery FILE (--stage K --out FOLDER | --boundary K)",
		Short: "Replace a stage that has lost every holder, or a boundary that has lost every link",
		Args:  cobra.NoArgs,
	}
	var r publisher.Recovery
	flags := cmd.Flags()
	flags.StringVar(&r.File, "recovery", "", "the `FILE` that 'peernode publish --recovery' wrote")
	flags.IntSliceVar(&r.Stages, "stage", nil, "write a new founding folder for each of these `STAGES`")
	flags.StringVar(&r.Out, "out", "", "the `FOLDER` in which to write them")
	flags.StringVar(&r.Model, "model", "", "where the published `MODEL` is now, if it has moved")
	flags.IntSliceVar(&r.Boundaries, "boundary", nil, "link a running holder of each of these `STAGES` to one of the next stage")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case r.File == "":
			return errors.New("give --recovery the file that `peernode publish --recovery` wrote; without one, the model must be published again")
		case len(r.Stages)+len(r.Boundaries) == 0:
			return errors.New("say what is lost: --stage K if no holder of stage K is left, or --boundary K if no link from it to the next stage is")
		case (len(r.Stages) > 0) != (r.Out != ""):
			return errors.New("--stage and --out go together: --out is the folder in which the stage's new folder is written")
		}
		return nil
	}
	return withPublisher(cmd, func(p *publisher.Publisher, _ []string) error {
		r.Progress = console.NewMeter(cmd.ErrOrStderr()).Step
		if err := p.Recover(cmd.Context(), r); err != nil {
			return err
		}
		for _, stage := range r.Stages {
			console.Printf(cmd.OutOrStdout(), "Stage %d is ready for its operator:\n  peernode serve --dir %s\n", stage, shellWord(publisher.StageDir(r.Out, stage)))
		}
		if len(r.Stages) > 0 {
			console.Printf(cmd.OutOrStdout(), "Move each new folder to its operator and leave no copy. Revoke the lost peers, in case their disks turn up.\n")
		}
		for _, stage := range r.Boundaries {
			console.Printf(cmd.OutOrStdout(), "Stage %d has a new link to stage %d.\n", stage, (stage+1)%len(p.Manifest.Stages))
		}
		return nil
	})
}
