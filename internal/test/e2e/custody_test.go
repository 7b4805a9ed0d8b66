package e2e

import (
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
