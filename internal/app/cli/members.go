package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/ledger/census"
)

func newMembersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List the members and their credit, the unused invites, and the stages that need help",
		Args:  cobra.NoArgs,
	}
	show := jsonFlag(cmd, writeMembers)
	return withPublisher(cmd, func(p *publish.Publisher, _ []string) error {
		members, err := p.Members(cmd.Context())
		if err != nil {
			return err
		}
		if members.Entries == 0 {
			console.Printf(cmd.ErrOrStderr(), "No entry answers, so this is what the publisher's folder last heard. Start one, or give its address with --peer.\n")
		}
		return show(members)
	})
}

func writeMembers(out io.Writer, c publish.Census) error {
	w := console.NewTable(out)
	if len(c.Members) > 0 {
		console.Printf(w, "OPERATOR\tID\tROLE\tHOLDS\tTOKENS SERVED\tEARNED\tSPENT\tCREDIT LEFT\tIN TOKENS\tSTATE\n")
		for _, m := range c.Members {
			served, earned, spent := "-", "-", "-"
			if m.Stage != nil {
				served, earned = fmt.Sprint(m.Tokens), fmt.Sprint(m.Earned)
			}
			if m.Role != "entry" {
				spent = fmt.Sprint(m.Spent)
			}
			console.Printf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", cmp.Or(m.Operator, "-"), p2p.Short(m.Peer), m.Role, cmp.Or(m.StageName, "-"),
				served, earned, spent, amountOrDash(m.Left), amountOrDash(m.TokensLeft), describePresence(m))
		}
		console.Printf(w, "\n")
	}
	if len(c.Invites) > 0 {
		console.Printf(w, "INVITE FOR\tID\tROLE\tTO HOLD\tCREDIT LEFT\tIN TOKENS\tSTATE\n")
		for _, i := range c.Invites {
			console.Printf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", cmp.Or(i.Operator, "-"), p2p.Short(i.ID), i.Role, cmp.Or(i.StageName, "-"),
				amountOrDash(i.Left), amountOrDash(i.TokensLeft), describeInviteState(i, c.TokenPrice))
		}
		console.Printf(w, "\n")
	}
	console.Printf(w, "STAGE\tREADY\tNEEDS HELP\n")
	for _, s := range c.Stages {
		ready, help := fmt.Sprintf("%d of %d", s.Ready, s.Holders), cmp.Or(s.Help, "no")
		switch {
		case c.Entries == 0 && s.Stage > 0:
			ready, help = fmt.Sprintf("? of %d", s.Holders), "only an entry can tell"
		case s.Weakest && s.Help != "":
			help = "most: " + help
		case s.Weakest:
			help = "no, but another holder would do most here"
		}
		console.Printf(w, "%s\t%s\t%s\n", s.Name, ready, help)
	}
	for _, row := range append(founderRows(c.Founders), shareRows(c.Training)...) {
		console.Printf(w, "%s\n", row)
	}
	return w.Flush()
}

func amountOrDash(amount *uint64) string {
	if amount == nil {
		return "-"
	}
	return strconv.FormatUint(*amount, 10)
}

func describePresence(m census.MemberRow) string {
	switch {
	case m.Revoked:
		return "revoked"
	case m.Online && m.Unused != "":
		return "online, but " + m.Unused
	case m.Online:
		return "online"
	case m.LastSeen.IsZero():
		return "offline"
	}
	return "last seen " + humanize.Time(m.LastSeen.Add(-time.Second))
}

func describeInviteState(i census.InviteRow, price uint64) string {
	state := i.State
	switch {
	case i.State == "expired":
		state += " " + humanize.Time(i.Expires)
	case !i.Expires.IsZero():
		state += ", until " + i.Expires.Local().Format(time.DateTime)
	}
	if i.Users > 0 {
		state += "; used by " + english.Plural(i.Users, "key", "")
	}
	if i.Allowance != nil {
		state += "; each may spend " + publish.Worth(*i.Allowance, price)
	}
	return state
}
