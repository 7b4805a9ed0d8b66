package cli

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

func newLeaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "leave",
		Short: "Retire a holder for good, and erase its part of the model",
		Long:  "It works whether or not the peer is running, and refuses while the ring cannot do without it.\nTo stop for a while, press Ctrl-C in `peernode serve` instead.",
		Args:  cobra.NoArgs,
	}
	var dir string
	dirFlag(cmd, &dir, peerDir())
	force := cmd.Flags().Bool("force", false, "leave without asking the entries, even if that leaves the stage with no holder")
	model := cmd.Flags().String("model", "", "which model to leave, by its `NAME` or CID, if the folder hosts several")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := hostedDir(dir, *model)
		if err != nil {
			return err
		}
		if err := node.Leave(cmd.Context(), dir, *force); err != nil {
			return err
		}
		console.Printf(cmd.OutOrStdout(), "%s has left, and its part of the model is erased. Its ledger is kept.\n", dir)
		if self, err := folder.Dir(dir).Membership(); err == nil && self.IsEntry() {
			console.Printf(cmd.OutOrStdout(), "Invites that name this entry and are not yet used have ended with it; write new ones.\n")
		}
		return nil
	}
	return cmd
}

// hostedDir returns the folder of the model that is named, or of the only one.
func hostedDir(dir, name string) (string, error) {
	dirs := peerDirs(dir)
	if len(founderDirs(dir)) > 0 {
		return dir, nil // The command says to name one of them.
	} else if len(dirs) == 1 && name == "" {
		return dirs[0], nil
	}
	var hosted, named []string
	for _, dir := range dirs {
		m, err := folder.Dir(dir).Manifest()
		if err != nil {
			return "", err
		}
		hosted = append(hosted, fmt.Sprintf("%s (%s)", m.Name, m.CID))
		if slices.ContainsFunc([]string{m.Name, path.Base(m.Name), m.CID.String()}, func(s string) bool { return strings.EqualFold(s, strings.TrimSpace(name)) }) {
			named = append(named, dir)
		}
	}
	if len(named) != 1 {
		return "", fmt.Errorf("%s hosts %s; give --model the one that you mean, by its CID if two have one name", dir, english.WordSeries(hosted, "and"))
	}
	return named[0], nil
}
