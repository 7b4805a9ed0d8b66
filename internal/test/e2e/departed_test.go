package e2e

import (
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
)

func TestACopyDoesNotLeaveForItsOriginalAndNoInviteNamesAnEntryThatHasLeft(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	r.copyFolder("s1", "copy")
	eventually(t, "a copy finds its original", func() bool { // A loaded machine may miss it once, and the entry then refuses.
		p := r.start("leave", "--dir", "copy")
		p.fails()
		return strings.Contains(p.stderr.String(), rival)
	})
	r.run("leave", "--dir", "copy", "--force")
	if !r.folder("s1").Has(folder.Shard) || r.ask().Failovers > 0 {
		t.Error("the copy has harmed its original")
	}

	r.serve("second", "--join", r.invite("--stage", "0"))
	second := r.status("second")
	r.waitServing()
	r.kill("s0")
	r.run("leave", "--dir", "s0", "--force")
	r.copyFolder("s0", "stage-0") // beside the publisher's, as publish left it
	r.copyFolder("publisher", "backup")
	r.invite("--client", "--peer", second.Addrs[0])
	r.kill("second", "s1")
	ticket, err := custody.ParseTicket(r.invite("--client"))
	if must(t, err); ticket.Invite.Entry.String() != second.Peer {
		t.Errorf("the invite names %s, and not the entry that last answered", ticket.Invite.Entry)
	}
	r.start("invite", "--dir", "backup", "--client").fails("have left", "start another")
}
