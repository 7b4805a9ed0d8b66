package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
)

func newInviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print one line with which a holder or a client can join",
		Long:  "Without --stage, --seat, --client or --tune, it invites a holder to the weakest stage or seat.\nThe line is a secret until it has been used.",
		Args:  cobra.NoArgs,
	}
	var offer publish.Offer
	flags := cmd.Flags()
	stage := flags.Int("stage", 0, "invite a holder of stage `K`; 0 is another entry")
	seat := flags.String("seat", "", "invite a holder of this `SEAT` of a blind stage, such as a2")
	asClient := flags.Bool("client", false, "invite a client")
	flags.BoolVar(&offer.Tune, "tune", false, "invite a client that may also train, and publish versions of its own")
	open := flags.Bool("open", false, "invite any number of holders, each of whom picks an open stage")
	credit := flags.Uint64("credit", 0, "the `CREDITS` that a client may spend (default: ten million tokens' worth)")
	flags.Uint64Var(&offer.Cap, "cap", 0, "let any number of clients share the invite, and spend so many `CREDITS` in all; --credit is then each one's allowance")
	flags.StringVar(&offer.Operator, "operator", "", "the `NAME` of the person, required for a holder or a tuner: each keeps one stage or seat for good, and a tuner never gets the last stage")
	flags.DurationVar(&offer.Life, "expires", publish.DefaultInviteLife, "how long the invite may wait to be used")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch *asClient = *asClient || offer.Tune; {
		case *asClient && *open, (flags.Changed("stage") || flags.Changed("seat")) && (*asClient || *open), flags.Changed("stage") && flags.Changed("seat"):
			return errors.New("an invite is of one kind; give only one of --stage, --seat, --client, --tune and --open")
		case flags.Changed("credit") && !*asClient:
			return errors.New("--credit is for a client; add --client")
		case flags.Changed("cap") && offer.Cap == 0:
			return errors.New("--cap must be above 0; leave it out for an invite that one client can use")
		case offer.Life <= 0:
			return errors.New("--expires must be positive, since every invite expires; for a month, write 720h")
		}
		return nil
	}
	return withPublisher(cmd, func(p *publish.Publisher, _ []string) error {
		allOpen := len(p.Manifest.OpenStages()) == p.Manifest.StagesAndSeats()-1
		switch offer.Role = custody.Holder; {
		case *asClient:
			offer.Role = custody.Client
		case flags.Changed("stage"):
			if err := publish.CheckInRing(p.Manifest, *stage); err != nil {
				return err
			}
			offer.Stage = stage
		case flags.Changed("seat"):
			chosen, err := p.Manifest.ParseSeat(*seat)
			if err != nil {
				return err
			}
			offer.Stage = new(p.Manifest.SeatStage(chosen))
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
		console.Printf(cmd.ErrOrStderr(), "%s, until %s.\n", describeInvite(p.Manifest, invitation.Invite, p.TokenPrice()), until)
		for _, note := range invitation.Notes {
			console.Printf(cmd.ErrOrStderr(), "%s\n", note)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), invitation.Line)
		return err
	})
}

func describeInvite(m *manifest.Manifest, invite custody.Invite, price uint64) string {
	switch invite.Role {
	case custody.Client:
		credit := publish.Worth(invite.Credit, price)
		if invite.Cap > 0 {
			return fmt.Sprintf("Anyone may use this with `peernode chat --join`, for %s each and %s in all", credit, publish.Worth(invite.Cap, price))
		}
		if invite.Tune {
			return fmt.Sprintf("One tuner may use this with `peernode tune --join`, for %s", credit)
		}
		return fmt.Sprintf("One client may use this with `peernode chat --join`, for %s", credit)
	case custody.OpenHolder:
		return "Anyone may use this with `peernode serve --join`, to hold an open stage"
	case custody.AttestedHolder:
		return fmt.Sprintf("Any VM that meets the policy may use this with `peernode serve --join`, to hold stage %d", invite.Stage)
	}
	return fmt.Sprintf("One peer may use this with `peernode serve --join`, to hold %s", m.StageName(invite.Stage))
}
