package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/publish"
)

func newRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke [PEER-ID | INVITE]...",
		Short: "End the membership of a peer, a client or an operator, for good",
		Long:  "A short ID from `peernode members` or `peernode status` will do.\nIts neighbours erase their links with it, a blind stage refreshes without it, and a tuner's versions stop being served. With no argument, earlier revocations are delivered again.",
	}
	operator := cmd.Flags().String("operator", "", "revoke every invite written for this `NAME`, used or not")
	force := cmd.Flags().Bool("force", false, "revoke even the last running holder of a stage or a seat")
	keep := cmd.Flags().Bool("keep-versions", false, "go on serving the versions that they tuned")
	return withPublisher(cmd, func(p *publish.Publisher, names []string) error {
		names, named, err := p.Expand(cmd.Context(), names)
		if err != nil {
			return err
		}
		ids, err := p.Targets(names, *operator)
		if err == nil && *keep {
			err = p.KeepVersionsOf(cmd.Context(), ids)
		}
		if err != nil {
			return err
		}
		delivery, err := p.Revoke(cmd.Context(), ids, *force)
		if err == nil {
			for _, party := range named {
				console.Printf(cmd.OutOrStdout(), "Revoked %s.\n", party)
			}
			writeDelivery(cmd.OutOrStdout(), len(ids), delivery)
		}
		return err
	})
}

func writeDelivery(w io.Writer, revoked int, d publish.Delivery) {
	console.Printf(w, "Keys and invites revoked: %d. Running holders among them: %d. Entries told: %d.\n", revoked, d.Running, d.Entries)
	if len(d.Kept) > 0 {
		console.Printf(w, "Versions kept: %s.\n", strings.Join(d.Kept, ", "))
	}
	if len(d.Stopped) > 0 {
		console.Printf(w, "Versions stopped: %s. Nothing is deleted: `peernode models --dir OUT/publisher --keep NAME` serves one again, and --remove frees its name.\n", strings.Join(d.Stopped, ", "))
	}
	switch {
	case d.Entries == 0:
		console.Printf(w, "No remaining entry answered, so the holders were told directly. An entry hears from them when it is back.\n")
	case d.Missed > 0:
		console.Printf(w, "Entries that did not answer: %d. They hear from the other peers when they are back.\n", d.Missed)
	}
}
