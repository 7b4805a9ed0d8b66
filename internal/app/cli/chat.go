package cli

import "github.com/spf13/cobra"

func newChatCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "chat", Short: "Chat with a model, or ask it once with --prompt or piped text"}
	withModel, asker := modelFlags(cmd, "the tuned `VERSION` or other model to ask, by a name that 'peernode models' lists (default: the base model)"), newAsker(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := asker.check(); err != nil {
			return err
		}
		if err := asker.readPiped(cmd.Context()); err != nil {
			return err
		}
		return withModel(args, func(c chosenModel) error {
			asker.joined, asker.model = c.joined, c.version
			return asker.run(cmd.Context(), c.Client)
		})
	}
	return cmd
}
