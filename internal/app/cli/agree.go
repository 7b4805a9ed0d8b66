package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/node"
)

func newAgreeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agree",
		Short: "Have a holder work for the lower pay that the publisher's latest revision offers",
		Long:  "`peernode status` shows the offer. It works whether or not the peer is running, and in publish's --out for every founder there.",
		Args:  cobra.NoArgs,
	}
	var dir string
	dirFlag(cmd, &dir, peerDir())
	pay := cmd.Flags().Int64("pay", 0, "agree to so few `CREDITS`, whatever the folder knows of the offer, as an attested peer's --dir does not")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dirs := peerDirs(dir)
		if cmd.Flags().Changed("pay") {
			if len(dirs) > 1 && len(founderDirs(dir)) == 0 {
				return fmt.Errorf("%s hosts several models; give --dir the folder of one, such as %s", dir, dirs[1])
			}
			for _, dir := range dirs {
				if err := node.AgreeTo(dir, *pay); err != nil {
					return err
				}
				console.Printf(cmd.OutOrStdout(), "%s agrees to a pay of %d credits or more.\n", dir, *pay)
			}
			return nil
		}
		for _, dir := range dirs {
			terms, err := node.Agree(dir)
			if err != nil {
				return err
			}
			if terms.Offers < terms.Agreed {
				console.Printf(cmd.OutOrStdout(), "%s agrees to revision %d, which lowers its pay from %d to %d credits.\n", dir, terms.Revision, terms.Agreed, terms.Offers)
			} else {
				console.Printf(cmd.OutOrStdout(), "%s has nothing to agree to: revision %d, the latest that it knows, does not lower its pay.\n", dir, terms.Revision)
			}
		}
		return nil
	}
	return cmd
}
