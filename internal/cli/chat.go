package cli

import (
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/client"
)

func newChatCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "chat", Short: "Chat with a model, or ask it once with --prompt"}
	var config client.Config
	dirFlag(cmd, &config.Dir, clientDir())
	invite := joinFlag(cmd)
	peerFlag(cmd, &config.Peers, "the `ADDRESS` of the entry, or of any peer if it ends in /p2p/ID")
	asker := newAsker(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if config.Invite, err = invite(args); err != nil {
			return err
		}
		if err := asker.check(); err != nil {
			return err
		}
		config.Log = newLogger(cmd, slog.LevelWarn)
		c, err := client.Open(cmd.Context(), config)
		if err != nil {
			return err
		}
		return errors.Join(asker.run(cmd.Context(), c), c.Close())
	}
	return cmd
}
