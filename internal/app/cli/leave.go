package cli

import (
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

func newLeaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "leave",
		Short: "Retire a holder for good, and erase its shard and ports",
		Long:  "It works whether or not the peer is running, and refuses while the ring cannot do without it.\nTo stop for a while, press Ctrl-C in `peernode serve` instead.",
		Args:  cobra.NoArgs,
	}
	var dir string
	dirFlag(cmd, &dir, peerDir())
	force := cmd.Flags().Bool("force", false, "leave without asking the entries, even if only the publisher's recovery file can then mend the ring")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := node.Leave(cmd.Context(), dir, *force); err != nil {
			return err
		}
		console.Printf(cmd.OutOrStdout(), "%s has left, and its shard and ports are erased. Its ledger is kept.\n", dir)
		if self, err := folder.Dir(dir).Membership(); err == nil && self.IsEntry() {
			console.Printf(cmd.OutOrStdout(), "Invites that name this entry and are not yet used have ended with it; write new ones.\n")
		}
		return nil
	}
	return cmd
}
