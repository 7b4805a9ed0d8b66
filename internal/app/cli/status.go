package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show a peer's addresses and links, and why it is not serving if it is not", Args: cobra.NoArgs}
	var dir string
	dirFlag(cmd, &dir, peerDir())
	show := jsonFlag(cmd, writeStatus)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for i, dir := range peerDirs(dir) {
			status, err := node.ReadStatus(cmd.Context(), dir)
			if err != nil {
				return err
			}
			if i > 0 {
				console.Printf(cmd.OutOrStdout(), "\n")
			}
			if err := show(status); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

func writeStatus(out io.Writer, s node.Status) error {
	w := console.NewTable(out)
	holds := fmt.Sprintf("stage %d (of stages 0-%d)", s.Stage, s.Stages-1)
	if s.Seat != "" {
		holds = "seat " + s.Seat + ", a share of blind"
	} else {
		holds += ","
	}
	console.Printf(w, "Model\t%s (%s)\nPeer\t%s\nHolds\t%s layers %d-%d\n", s.Model, s.ModelCID, s.Peer, holds, s.Layers[0], s.Layers[1])
	console.Printf(w, "Revision\t%d, at %d credits a token and %d a layer\n", s.Revision, s.Prices.Token, s.Prices.LayerToken)
	if p := s.Pending; p != nil && s.Running {
		console.Printf(w, "Pending\trevision %d, of %s: %s\n", p.Revision, p.Model, p.Why)
	}
	if s.Stage == 0 && len(s.Seats) > 0 {
		console.Printf(w, "Seats\t%s have the matrices of its blind layers\n", strings.Join(s.Seats, ", "))
	}
	if s.Serving && s.Unreleased {
		console.Printf(w, "Serving\tready to train; nothing is released yet\n")
	} else if s.Serving && s.Seat != "" && s.Speed == 0 {
		console.Printf(w, "Serving\tyes, but no token has come its way yet\n")
	} else if s.Serving && s.Seat != "" {
		console.Printf(w, "Serving\tyes: %.0f tokens a second through this share, when last used\n", s.Speed)
	} else if s.Serving {
		console.Printf(w, "Serving\tyes: %d sessions now, %.0f tokens a second through this stage\n", s.Sessions, s.Speed)
	} else {
		console.Printf(w, "Serving\tno: %s\n", s.Why)
	}
	for _, r := range s.Refreshes {
		console.Printf(w, "Refreshes\t%s\n", describeRefreshes(r))
	}
	if s.Rounds.Has || s.Rounds.CatchingUp {
		console.Printf(w, "Training\t%s\n", s.Rounds)
	}
	if s.Device != "" {
		console.Printf(w, "Device\t%s\n", s.Device)
	}
	if len(s.Versions) > 0 {
		console.Printf(w, "Versions\t%s\n", strings.Join(s.Versions, ", "))
	}
	if a := s.Audits; a != nil {
		console.Printf(w, "Audits\t%d, with %d disagreements; isolated: %d holders, %d links\n", a.Audits, a.Disagreements, a.IsolatedHolders, a.IsolatedLinks)
	}
	if s.Drafter != nil {
		console.Printf(w, "Drafter\t%s\n", describeDrafter(s.Drafter))
	}
	if s.Running && !s.LeaseEnds.IsZero() {
		console.Printf(w, "Lease\tends %s, unless an entry renews it\n", s.LeaseEnds.Local().Format(time.DateTime+" MST"))
	}
	for _, warning := range s.Warnings {
		console.Printf(w, "Warning\t%s\n", warning)
	}
	if s.Running && s.Reach != "" {
		console.Printf(w, "Reach\t%s\n", s.Reach)
	}
	for _, addr := range s.Addrs {
		console.Printf(w, "Address\t%s\n", addr)
	}
	for _, row := range founderRows(s.Founders) {
		console.Printf(w, "%s\n", row)
	}
	writeRoll(w, s.Roll)
	if len(s.Links) > 0 {
		console.Printf(w, "\nLINK\tDIRECTION\tPEER\tSTATE\tVERIFIED\tROTATIONS\tEVERY\tROUND TRIP\n")
	}
	for _, l := range s.Links {
		period := time.Duration(l.PeriodSeconds * float64(time.Second)).Round(time.Millisecond)
		console.Printf(w, "%.8s\t%s\t%s\t%s\t%t\t%d\t%s\t%.1fms\n", l.ID, transform.Side(l.Side).Direction(), printable.ShortID(l.Peer), mesh.State(l.State).Plain(),
			l.Verified, l.Rotations, period, 1000*l.RTTSeconds)
	}
	if len(s.Holders) > 0 {
		console.Printf(w, "\nHOLDER\tSTAGE\tOPERATOR\tTOKENS/S\tSESSIONS\tLINKS\tUSED\n")
	}
	for _, h := range s.Holders {
		used := "yes"
		if h.Unused != "" {
			used = "no: " + h.Unused
		}
		console.Printf(w, "%s\t%s\t%s\t%.0f\t%d\t%d\t%s\n", h.Peer, cmp.Or(h.Seat, strconv.Itoa(h.Stage)), cmp.Or(h.Operator, "-"), h.Speed, h.Sessions, h.Links, used)
	}
	return w.Flush()
}

func describeRefreshes(r node.RefreshStatus) string {
	if r.Epoch == "" {
		return "blind stage " + r.Stage + " has no epoch here yet"
	}
	text := fmt.Sprintf("%d of blind stage %s, now in epoch %s", r.Refreshes, r.Stage, r.Epoch)
	switch {
	case r.Refreshing:
		return text + "; the next is under way"
	case r.Owed != "":
		return text + "; the next is due, because " + r.Owed
	case !r.Next.IsZero():
		return text + "; the next at " + r.Next.Local().Format(time.DateTime+" MST")
	}
	return text
}

func describeDrafter(d *node.DrafterStatus) string {
	guesses := "has nothing to guess with"
	if d.Ready {
		guesses = fmt.Sprintf("guesses %.0f%% of tokens at the first try", 100*d.Accuracy)
	}
	if d.Finished {
		return fmt.Sprintf("%s; it has learnt from %d tokens, and a longer --learn would add more", guesses, d.Tokens)
	}
	return fmt.Sprintf("%s; it learns while idle, and has used %d of %d tokens and %s of %s", guesses, d.Tokens, d.MaxTokens,
		time.Duration(d.Seconds)*time.Second, time.Duration(d.MaxSeconds)*time.Second)
}
