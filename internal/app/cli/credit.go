package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/publish"
)

func newCreditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credit [ID]",
		Short: "Give a client more credit",
		Long: "Name the client with --operator, or by the ID that `peernode members` shows. A holder can be topped up too, and so can an unused invite\n" +
			"or the cap of a shared one. If the command is cut short, run it again: it finishes the top-up, and does not add it twice.",
		Args: cobra.MaximumNArgs(1),
	}
	var topUp publish.TopUp
	cmd.Flags().StringVar(&topUp.Operator, "operator", "", "the `NAME` that their invite was written for")
	cmd.Flags().Uint64Var(&topUp.Credits, "add", 0, "the `CREDITS` to add")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch topUp.ID = strings.Join(args, ""); {
		case (topUp.ID == "") == (topUp.Operator == ""):
			return errors.New("say whom to top up, with either --operator NAME or an ID that `peernode members` shows")
		case topUp.Credits == 0:
			return errors.New("say how many credits to add, with --add and a number above 0")
		}
		return nil
	}
	return withPublisher(cmd, func(p *publish.Publisher, _ []string) error {
		return p.Credit(cmd.Context(), topUp, func(done publish.ToppedUp) error {
			_, err := fmt.Fprint(cmd.OutOrStdout(), describeTopUp(done, p.TokenPrice()))
			return err
		})
	})
}

func describeTopUp(done publish.ToppedUp, price uint64) (text string) {
	if done.Resumed > 0 {
		text = fmt.Sprintf("Finished an earlier top-up of %s for %s, which was cut short.\n", publish.Worth(done.Resumed, price), done.Party)
	}
	switch {
	case done.Added == 0:
		text += "Nothing more was added. To add as much again, run this once more.\n"
	case done.Shared:
		text += fmt.Sprintf("Raised the cap of %s by %s. Each person's allowance is as it was.\n", done.Party, publish.Worth(done.Added, price))
	default:
		text += fmt.Sprintf("Added %s for %s.\n", publish.Worth(done.Added, price), done.Party)
	}
	if done.Left != nil {
		text += fmt.Sprintf("Left to spend: %s. ", publish.Worth(*done.Left, price))
	}
	return text + fmt.Sprintf("Entries told: %d.\n", done.Entries)
}
