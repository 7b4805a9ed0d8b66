// Package cli is peernode's commands: flags and printing.
package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/publisher"
)

// NewCommand returns the peernode command.
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "peernode",
		Short: "Serve a language model from a ring of peers that cannot take it home",
		Long:  "Serve a language model from a ring of peers that cannot take it home.\nStart with `peernode demo`.",
	}
	root.AddCommand(newDemoCommand(), newPublishCommand(), newInviteCommand(), newRevokeCommand(), newRecoverCommand(),
		newServeCommand(), newStatusCommand(), newChatCommand(), newAPICommand(), newTuneCommand(), newModelsCommand(), newLedgerCommand())
	root.AddCommand(newDoctorCommand(), newVersionCommand())
	addSettings(root)
	addCompletions(root)
	return root
}

// dataDir returns a folder in the user's data folder, or a relative one if there is no home.
func dataDir(name string) string {
	base := os.Getenv("XDG_DATA_HOME")
	home, _ := os.UserHomeDir()
	switch {
	case base != "":
	case runtime.GOOS == "windows":
		base = os.Getenv("LocalAppData")
	case runtime.GOOS == "darwin":
		base = filepath.Join(home, "Library", "Application Support")
	case home != "":
		base = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(base, "gimbal", name)
}

// The default data folders.
func peerDir() string      { return dataDir("peer") }
func clientDir() string    { return dataDir("client") }
func publishedDir() string { return dataDir("published") }

// together refuses one of two flags without the other.
func together(cmd *cobra.Command, a, b string) error {
	if cmd.Flags().Changed(a) != cmd.Flags().Changed(b) {
		return fmt.Errorf("--%s and --%s go together; give both, or neither", a, b)
	}
	return nil
}

func dirFlag(cmd *cobra.Command, dir *string, fallback string) {
	cmd.Flags().StringVar(dir, "dir", fallback, "the data `FOLDER`")
}

func peerFlag(cmd *cobra.Command, peers *[]string, usage string) {
	cmd.Flags().StringSliceVar(peers, "peer", nil, usage+" (a multiaddr or HOST:PORT; may be repeated)")
}

// joinFlag returns the invite, which a shell splits into arguments if it was pasted with spaces or line breaks in it.
func joinFlag(cmd *cobra.Command) func(args []string) (string, error) {
	invite := cmd.Flags().String("join", "", "the `INVITE` that the publisher gave you; needed only the first time")
	return func(args []string) (string, error) {
		switch {
		case cmd.Flags().Changed("join") && strings.TrimSpace(*invite) == "":
			return "", errors.New("--join is empty; give it the line that `peernode invite` printed")
		case *invite == "" && len(args) > 0:
			return "", fmt.Errorf("`%s` takes only flags; an invite goes after --join, and a prompt after --prompt", cmd.CommandPath())
		}
		return strings.Join(append([]string{*invite}, args...), " "), nil
	}
}

// withPublisher adds the flags of a command that works in the publisher's folder.
func withPublisher(cmd *cobra.Command, run func(p *publisher.Publisher, args []string) error) *cobra.Command {
	var dir string
	var peers []string
	dirFlag(cmd, &dir, publisher.Dir(publishedDir()))
	peerFlag(cmd, &peers, "an entry's `ADDRESS`, which is remembered")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := publisher.Open(cmd.Context(), dir, peers)
		if err != nil {
			return err
		}
		p.Learn(foundingEntryAddrs(cmd.Context(), dir))
		return errors.Join(run(p, args), p.Close())
	}
	return cmd
}
