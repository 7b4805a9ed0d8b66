package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/node"
)

func newApproveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve [PEER...]",
		Short: "Vote to give a joiner your stage of a model that was born untrained, or to drop a lost holder",
		Long: "PEER is the joiner's whole ID. Get it from its operator, since the publisher can put any name on any key.\n" +
			"It works whether or not your holder is running, and takes effect once most of the stage's holders have voted.",
	}
	var dir string
	var a node.Approval
	dirFlag(cmd, &dir, peerDir())
	cmd.Flags().StringSliceVar(&a.Lost, "lost", nil, "vote to take these `PEERS` off the stage's roll for good, or withdraw your vote for a joiner")
	cmd.Flags().BoolVar(&a.Force, "force", false, "with --lost, go on even though the holders that remain are no majority")
	model := cmd.Flags().String("model", "", "which model is meant, by its `NAME` or CID, if the folder hosts several")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if a.Admit = args; len(a.Admit)+len(a.Lost) == 0 {
			return errors.New("say whom to approve, or give --lost a holder that is gone; `peernode status` lists both")
		}
		dir, err := hostedDir(dir, *model)
		if err != nil {
			return err
		}
		chain, err := node.Approve(dir, a)
		if err != nil {
			return err
		}
		when := "while it runs"
		if status, err := node.ReadStatus(cmd.Context(), dir); err == nil && !status.Running {
			when = "once it runs again"
		}
		out := cmd.OutOrStdout()
		console.Printf(out, "Saved in %s. The holder casts your vote %s, and a decision takes %s.\n",
			folder.Dir(dir).Path(folder.Wishes), when, english.Plural(chain.Majority(), "vote", ""))
		if a.Force && len(a.Lost) > 0 {
			console.Printf(out, "The votes of all who would remain will also do, once the lost have been away for %s.\n", approvals.DefaultAbsence)
		}
		console.Printf(out, "`peernode status` shows the count.\n")
		return nil
	}
	return cmd
}

func founderRows(founders []approvals.Founder) (rows []string) {
	if len(founders) > 0 {
		rows = []string{"", "STAGE\tFOUNDER\tOPERATOR"}
	}
	for _, f := range founders {
		rows = append(rows, fmt.Sprintf("%d\t%s\t%s", f.Stage, f.Peer, f.Operator))
	}
	return rows
}

func writeRoll(w io.Writer, roll []node.RollStatus) {
	if len(roll) > 0 {
		console.Printf(w, "\nKEY FOR THIS STAGE\tOPERATOR\tSTATE\n")
	}
	for _, r := range roll {
		switch console.Printf(w, "%s\t%s\t%s", r.Peer, r.Operator, r.State); {
		case r.State == "waiting":
			console.Printf(w, "; votes to admit it: %d", r.Votes)
		case r.Votes > 0:
			console.Printf(w, "; votes to drop it: %d", r.Votes)
		}
		console.Printf(w, "\n")
	}
}
