package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/console"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/publisher"
	"github.com/gimbal/gimbal/node"
)

// foundingEntryAddrs spares the publisher --peer when the entry runs from the folder beside its own.
func foundingEntryAddrs(ctx context.Context, dir string) []string {
	for _, out := range []string{filepath.Join(dir, ".."), dir} {
		if status, err := node.ReadStatus(ctx, publisher.StageDir(out, 0)); err == nil {
			return status.Addrs
		}
	}
	return nil
}

func newInviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print one line with which a holder or a client can join",
		Long:  "Without --stage, --client or --tune, it invites a holder to the stage where the ring is weakest.\nThe line is a secret until it has been used.",
		Args:  cobra.NoArgs,
	}
	var offer publisher.Offer
	flags := cmd.Flags()
	stage := flags.Int("stage", 0, "invite a holder of stage `K`; 0 is another entry")
	asClient := flags.Bool("client", false, "invite a client")
	flags.BoolVar(&offer.Tune, "tune", false, "invite a client that may also train, and publish or remove versions")
	open := flags.Bool("open", false, "invite any number of holders, each of whom picks an open stage")
	credit := flags.Uint64("credit", 0, "the `CREDITS` that a client may spend at each entry (default: ten million tokens' worth)")
	flags.StringVar(&offer.Operator, "operator", "", "the `NAME` of the person, who keeps one stage for good")
	flags.DurationVar(&offer.Life, "expires", publisher.DefaultInviteLife, "how long the invite may wait to be used")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch *asClient = *asClient || offer.Tune; {
		case *asClient && *open, flags.Changed("stage") && (*asClient || *open):
			return errors.New("an invite is of one kind; give only one of --stage, --client, --tune and --open")
		case flags.Changed("credit") && !*asClient:
			return errors.New("--credit is for a client; add --client")
		case offer.Life <= 0:
			return errors.New("--expires must be positive, since every invite expires; for a month, write 720h")
		}
		return nil
	}
	return withPublisher(cmd, func(p *publisher.Publisher, _ []string) error {
		allOpen := len(p.Manifest.OpenStages()) == len(p.Manifest.Stages)-1
		switch offer.Role = custody.Holder; {
		case *asClient:
			offer.Role = custody.Client
		case flags.Changed("stage"):
			offer.Stage = stage
		case *open, allOpen && offer.Operator == "":
			offer.Role = custody.OpenHolder
		}
		if !flags.Changed("expires") {
			offer.Life = 0
		}
		if flags.Changed("credit") {
			offer.Credit = credit
		}
		invitation, err := p.Invite(cmd.Context(), offer)
		if err != nil {
			return err
		}
		until := invitation.Expires.Local().Format(time.DateTime + " MST")
		if invitation.Role == custody.AttestedHolder {
			until = "you revoke it: it does not expire, since a VM joins anew at each start"
		}
		console.Printf(cmd.ErrOrStderr(), "%s, until %s.\n", describeInvite(invitation.Invite), until)
		for _, note := range invitation.Notes {
			console.Printf(cmd.ErrOrStderr(), "%s\n", note)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), invitation.Line)
		return err
	})
}

func describeInvite(invite custody.Invite) string {
	switch invite.Role {
	case custody.Client:
		if invite.Tune {
			return fmt.Sprintf("One tuner may use this with `peernode tune --join`, for %d credits at each entry", invite.Credit)
		}
		return fmt.Sprintf("One client may use this with `peernode chat --join`, for %d credits at each entry", invite.Credit)
	case custody.OpenHolder:
		return "Anyone may use this with `peernode serve --join`, to hold an open stage"
	case custody.AttestedHolder:
		return fmt.Sprintf("Any VM that meets the policy may use this with `peernode serve --join`, to hold stage %d", invite.Stage)
	}
	return fmt.Sprintf("One peer may use this with `peernode serve --join`, to hold stage %d", invite.Stage)
}

func newRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke [PEER-ID | INVITE]...",
		Short: "End the membership of a peer, a client or an operator, for good",
		Long:  "Its neighbours erase their links with it. With no argument, earlier revocations are delivered again.",
	}
	operator := cmd.Flags().String("operator", "", "revoke every invite written for this `NAME`, used or not")
	force := cmd.Flags().Bool("force", false, "revoke even the last running holder of a stage")
	return withPublisher(cmd, func(p *publisher.Publisher, names []string) error {
		ids, err := p.Targets(names, *operator)
		if err != nil {
			return err
		}
		delivery, err := p.Revoke(cmd.Context(), ids, *force)
		if err == nil {
			writeDelivery(cmd.OutOrStdout(), len(ids), delivery)
		}
		return err
	})
}

func writeDelivery(w io.Writer, revoked int, d publisher.Delivery) {
	console.Printf(w, "Keys and invites revoked: %d. Running holders among them: %d. Entries told: %d.\n", revoked, d.Running, d.Entries)
	switch {
	case d.Entries == 0:
		console.Printf(w, "No remaining entry answered, so the holders were told directly. An entry hears from them when it is back.\n")
	case d.Missed > 0:
		console.Printf(w, "Entries that did not answer: %d. They hear from the other peers when they are back.\n", d.Missed)
	}
}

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
