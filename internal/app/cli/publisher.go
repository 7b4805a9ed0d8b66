package cli

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
)

// withPublisher adds the flags of a command that works in the publisher's folder.
func withPublisher(cmd *cobra.Command, run func(p *publish.Publisher, args []string) error) *cobra.Command {
	var dir string
	var peers []string
	dirFlag(cmd, &dir, publish.Dir(publishedDir()))
	peerFlag(cmd, &peers, "an entry's `ADDRESS`, which is remembered")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return inPublisher(cmd.Context(), dir, peers, func(p *publish.Publisher) error { return run(p, args) })
	}
	return cmd
}

func inPublisher(ctx context.Context, dir string, peers []string, run func(*publish.Publisher) error) error {
	p, err := publish.Open(ctx, publish.Config{Dir: dir, Peers: peers})
	if err != nil {
		return err
	}
	p.Learn(foundingEntryAddrs(ctx, dir))
	return errors.Join(run(p), p.Close())
}

// foundingEntryAddrs spares the publisher --peer when the entry runs from the folder beside its own.
func foundingEntryAddrs(ctx context.Context, dir string) []string {
	for _, out := range []string{filepath.Join(dir, ".."), dir} {
		if status, err := node.ReadStatus(ctx, publish.StageDir(out, 0)); err == nil {
			return status.Addrs
		}
	}
	return nil
}
