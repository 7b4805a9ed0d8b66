package cli

import (
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/folder"
)

// dirsFlag is --dir for a command that takes several. There is always one.
func dirsFlag(cmd *cobra.Command, fallback string) *[]string {
	return cmd.Flags().StringArray("dir", []string{fallback}, "the data `FOLDER` (may be repeated)")
}

// joinedFlags adds a client's flags, all but --dir. run gets every model that the folders have joined.
func joinedFlags(cmd *cobra.Command) (with func(args, dirs []string, run func(*client.Joined) error) error) {
	readConfig := clientConfigFlags(cmd)
	return func(args, dirs []string, run func(*client.Joined) error) error {
		config, err := readConfig(args)
		if err != nil {
			return err
		}
		if host, err := folder.Dir(peerDir()).Membership(); err == nil && host.MaySpend() == nil &&
			config.Invite == "" && dirs[0] == clientDir() && !folder.Dir(clientDir()).Has(folder.Grant) {
			dirs[0] = peerDir() // A host that has joined as no client spends what it has earned.
		}
		config.Dir = dirs[0]
		joined, err := client.OpenJoined(cmd.Context(), config, dirs[1:]...)
		if err != nil {
			return err
		}
		if first := joined.Models()[0]; config.Invite != "" && first.IsFurther() {
			console.Printf(cmd.ErrOrStderr(), "This folder has joined several models. Without --join, choose this one with --model %s.\n", printable.ShellWord(first.Name()))
		}
		return errors.Join(run(joined), joined.Close())
	}
}

// A chosenModel is what --model names: a model's open client, and the name of a version there.
type chosenModel struct {
	*client.Client
	joined  *client.Joined
	model   *client.Model
	version string
}

// modelFlags adds the flags of a command that is a client of one model, with --model unless its usage is empty.
func modelFlags(cmd *cobra.Command, usage string) (with func(args []string, run func(chosenModel) error) error) {
	var dir, name string
	dirFlag(cmd, &dir, clientDir())
	if usage != "" {
		cmd.Flags().StringVar(&name, "model", "", usage)
	}
	withJoined := joinedFlags(cmd)
	return func(args []string, run func(chosenModel) error) error {
		return withJoined(args, []string{dir}, func(joined *client.Joined) (err error) {
			c := chosenModel{joined: joined}
			c.model, c.version = joined.Choose(name)
			if c.Client, err = c.model.Open(cmd.Context()); err != nil {
				return err
			}
			return joined.Explain(run(c))
		})
	}
}

// clientConfigFlags adds the flags of a command that is a client, all but --dir.
func clientConfigFlags(cmd *cobra.Command) (read func(args []string) (client.Config, error)) {
	var config client.Config
	invite := joinFlag(cmd)
	peerFlag(cmd, &config.Peers, "the `ADDRESS` of the entry, or of any peer if it ends in /p2p/ID")
	cmd.Flags().BoolVar(&config.AttestedEntry, "attested-entry", false, "send prompts only to an entry that proves that it runs in a confidential VM")
	cmd.Flags().BoolVar(&config.Private, "private", false, "refuse a model whose holders could see your text, and use no speculation or prefix cache")
	maxPrice := cmd.Flags().Uint64("max-price", 0, "ask nothing while a token costs more than so many `CREDITS` (default: follow the price, and say when it changes)")
	return func(args []string) (_ client.Config, err error) {
		if cmd.Flags().Changed("max-price") {
			config.MaxPrice = maxPrice
		}
		config.Invite, err = invite(args)
		config.Log = newLogger(cmd, slog.LevelWarn)
		return config, err
	}
}
