package cli

import (
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
)

func newChatCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "chat", Short: "Chat with a model, or ask it once with --prompt or piped text"}
	withClient, asker := clientFlags(cmd), newAsker(cmd)
	cmd.Flags().StringVar(&asker.model, "model", "", "the tuned `VERSION` to ask, by a name that 'peernode models' lists (default: the base model)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := asker.check(); err != nil {
			return err
		}
		if err := asker.readPiped(cmd.Context()); err != nil {
			return err
		}
		return withClient(args, func(c *client.Client) error { return asker.run(cmd.Context(), c) })
	}
	return cmd
}
