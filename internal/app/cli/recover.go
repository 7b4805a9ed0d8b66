package cli

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
)

func newRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover (--stage K --out FOLDER | --seat A,B --out FOLDER | --boundary K | --versions)",
		Short: "Replace a stage that has lost every holder, two lost seats, a boundary that has lost every link, or a version's lost piece",
		Args:  cobra.NoArgs,
	}
	var r publish.Recovery
	flags := cmd.Flags()
	flags.StringVar(&r.File, "recovery", "", "the `FILE` that 'peernode publish' wrote (default: recovery.json beside the publisher's folder)")
	flags.IntSliceVar(&r.Stages, "stage", nil, "write a new founding folder for each of these `STAGES`")
	seats := flags.StringSlice("seat", nil, "these `SEATS` are lost, such as a1,a2: deal their blind stage again, into three new folders")
	flags.StringVar(&r.Out, "out", "", "the `FOLDER` in which to write them")
	flags.StringSliceVar(&r.Operators, "operator", nil, "the `NAMES` of those who get them, one for each stage and then each seat (default: you run them yourself)")
	flags.StringVar(&r.Model, "model", "", "where the published `MODEL` is now, if it has moved")
	flags.IntSliceVar(&r.Boundaries, "boundary", nil, "link a running holder of each of these `STAGES` to one of the next stage")
	flags.BoolVar(&r.Versions, "versions", false, "check the sealed copies of the tuned versions, and give back any piece that a stage has lost")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case len(r.Stages)+len(*seats)+len(r.Boundaries) == 0 && !r.Versions:
			return errors.New("say what is lost: --stage K if no holder of stage K is left, --boundary K if no link from it to the next stage is, --seat if seats have no holder, or --versions")
		case len(r.Stages) == 0 && len(*seats) == 1: // Recover says what to do instead.
		case (len(r.Stages)+len(*seats) > 0) != (r.Out != ""):
			return errors.New("--out goes with --stage or --seat: it is the folder in which their new folders are written")
		}
		return nil
	}
	return withPublisher(cmd, func(p *publish.Publisher, _ []string) error {
		for _, typed := range *seats {
			seat, err := p.Manifest.ParseSeat(typed)
			if err != nil {
				return err
			}
			r.Seats = append(r.Seats, seat)
		}
		r.Progress = console.NewMeter(cmd.ErrOrStderr()).Step
		var rescues []publish.Rescue
		r.Report = func(rescue publish.Rescue) { rescues = append(rescues, rescue) }
		if err := p.Recover(cmd.Context(), r); err != nil {
			return err
		}
		writeRefounded(cmd.OutOrStdout(), p.Manifest.Description, r)
		if rebuilt, err := p.Recoverable(); err == nil && rebuilt.ID != p.InForce().ID && len(r.Stages) > 0 {
			console.Printf(cmd.OutOrStdout(), "Revision %d was trained in the ring, and no file has its weights, so the new folder has revision %d's. Once it runs, give up the training with:\n"+
				"  peernode update --rollback %[2]d%[3]s\n", p.InForce().Number, rebuilt.Number, givenFlags(cmd, "dir", "recovery"))
		}
		for _, stage := range r.Boundaries {
			console.Printf(cmd.OutOrStdout(), "Stage %d has a new link to stage %d.\n", stage, (stage+1)%len(p.Manifest.Stages))
		}
		if r.Versions && len(rescues) == 0 {
			console.Printf(cmd.OutOrStdout(), "There are no tuned versions yet. The ring has the key to seal them to.\n")
		}
		if lost := writeRescues(cmd.OutOrStdout(), rescues); lost && r.Versions {
			return errors.New("not every version is whole")
		}
		return nil
	})
}

func writeRefounded(w io.Writer, d manifest.Description, r publish.Recovery) {
	for _, stage := range r.Refounded(d) {
		whose := "you"
		if i := slices.Index(r.Named(d), stage); i >= 0 && len(r.Operators) > 0 && !strings.EqualFold(strings.TrimSpace(r.Operators[i]), publish.OwnOperator) {
			whose = printable.Line(r.Operators[i]) + ". Move its folder there, and leave no copy"
		}
		console.Printf(w, "S%s is ready for %s:\n  peernode serve --dir %s\n", d.StageName(stage)[1:], whose, printable.ShellWord(publish.FounderDir(r.Out, d, stage)))
	}
	if len(r.Seats) > 0 {
		console.Printf(w, "The new shares fit no old one, so run all three folders. Any other holder of these seats then fetches a new share by itself.\n")
	}
	if len(r.Stages)+len(r.Seats) > 0 {
		console.Printf(w, "Revoke the lost peers, in case their disks turn up.\n")
	}
}

func writeRescues(w io.Writer, rescues []publish.Rescue) (lost bool) {
	for _, r := range rescues {
		for _, id := range r.Spoilers {
			console.Printf(w, "Peer %s gave a sealed copy of version %s that is not its piece. Revoke it, and the entries ask another holder.\n", id, r.Name)
		}
		if len(r.Restored) > 0 {
			console.Printf(w, "Version %s is restored at %s.\n", r.Name, stageList(r.Restored))
		}
		if len(r.Offline) > 0 {
			console.Printf(w, "Version %s has a sound sealed copy for %s, where no holder took it. Start one, or recover the stage.\n", r.Name, stageList(r.Offline))
		}
		if len(r.Lost) > 0 {
			console.Printf(w, "Version %s has no sound sealed copy for %s at any peer that answers. Start the peers that are stopped and run `peernode recover --versions`, or have it tuned again with --replace.\n", r.Name, stageList(r.Lost))
		}
		if len(r.Restored)+len(r.Offline)+len(r.Lost) == 0 {
			console.Printf(w, "Version %s is whole, and each piece has a sound sealed copy.\n", r.Name)
		}
		lost = lost || len(r.Offline)+len(r.Lost) > 0
	}
	return lost
}

func stageList(stages []int) string {
	var numbers []string
	for _, stage := range stages {
		numbers = append(numbers, strconv.Itoa(stage))
	}
	return english.PluralWord(len(stages), "stage", "") + " " + english.WordSeries(numbers, "and")
}
