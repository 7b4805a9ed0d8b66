package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/custody"
)

func TestAnOldBackupOfTheBookStillKeepsAnOperatorToOneStage(t *testing.T) {
	r := newRing(t)
	r.found("--operators", "ada,bob")
	invite := func(flags ...string) *process {
		return r.start(append([]string{"invite", "--dir", "publisher"}, flags...)...)
	}
	invite("--operator", "Bob", "--stage", "1").fails("has stage 2")
	invite("--operator", "bob", "--tune").fails("work out the head")

	guest := r.guest("guest", custody.Client, "--client")
	backup := r.read("publisher", "book.json")
	r.serve("eve", "--join", r.invite("--stage", "2", "--operator", "eve"))
	eventually(t, "eve advertises", func() bool { return len(guest.advertised(2)) == 2 })
	r.replace(backup, "publisher", "book.json")
	invite("--operator", "eve", "--stage", "1").fails("has stage 2")
	invite("--operator", "eve", "--tune").fails("work out the head")

	r.invite("--tune", "--operator", "tom")
	if stage := inviteOf(t, r.invite("--operator", "tom")).Stage; stage != 1 {
		t.Errorf("a tuner was given stage %d", stage)
	}
}

func TestThePublisherDoesNotRunAFounderThatItHasNamed(t *testing.T) {
	r := newRing(t)
	r.run("publish", "model", "--out", "out", "--quant", "f32", "--operators", "publisher,bob")
	r.run("ledger", "--dir", founders[0])
	must(t, os.CopyFS(r.path("bob"), os.DirFS(r.path(founders[2]))))
	all := r.start("serve", "--dir", "out", "--listen", loopback)
	r.peers[founders[0]], r.peers[founders[1]] = all, all
	r.waitWhy(founders[0], "no holder of stage 2")
	r.serve("bob", "--peer", r.addr(founders[0]))
	r.waitServing()
	wantWords(t, all.stderr.String(), "for another operator")
	if shown := r.run("status", "--dir", founders[0]); strings.Contains(shown, "used invites") {
		t.Errorf("a new entry has lost something:\n%s", shown)
	}
}
