package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

// foundBlind runs an entry and three seats, each in a process of its own.
func (r *ring) foundBlind(flags ...string) {
	r.t.Helper()
	r.rotate = "2s"
	r.publish(append([]string{"--blind", "all", "--recovery", "recovery.json"}, flags...)...)
	r.serve("s0")
	entry := r.addr("s0")
	for _, name := range seatFolders {
		r.serve(name, "--peer", entry)
	}
	r.waitServing()
	r.ask("--join", r.invite("--client", "--peer", entry), "--private")
}

func TestAPrivateFineTuneIsPublishedOnceItsLayoutIsChosen(t *testing.T) {
	r := newRing(t)
	r.replace([]byte("\ufeff---\r\nbase_model:\r\n- org/base\r\n---\r\n"), "model", "README.md")
	r.start("publish", "model", "--out", "out").fails("made from org/base", "README.md", "--blind all", "--blind none")
	wantWords(t, r.run("publish", "model", "--out", "plain", "--blind", "none"), "stage-2")
	wantWords(t, r.run("publish", "model", "--out", "out", "--blind", "1-3", "--blind-stages", "2"),
		filepath.Join("out", "seat-b3"), "Layers 1-3 are blind", "Layers 4-5 are not blind", "12 round trips")
	r.serve("out")
	eventually(t, "every founder serves", func() bool {
		status, _ := node.ReadStatus(t.Context(), r.path("out", "stage-0"))
		return status.Serving
	})
	r.ask("--join", strings.TrimSpace(r.run("invite", "--dir", "out", "--client")))
}

func TestEveryLossOfABlindStageHasARemedyThatWorks(t *testing.T) {
	r := newRing(t)
	r.foundBlind("--operators", "ada,bob,cy")
	r.start("invite", "--dir", "publisher", "--operator", "ada", "--seat", "2").fails("keeps it for good", "--seat a1")
	r.start("invite", "--dir", "publisher", "--operator", "dee", "--stage", "2").fails("no stage 2", "--seat")
	r.stop("seat-a1")
	r.tryServe("seat-a1", "--join", r.invite("--seat", "a3", "--operator", "cy")).fails("holds seat a1 and keeps it for good")
	r.serve("seat-a1")
	r.waitServing()
	r.start("revoke", "--dir", "publisher", "--operator", "bob").fails("last running holder of seat a2", "until the seat has a new one")

	r.run("revoke", "--dir", "publisher", "--operator", "bob", "--force")
	r.peers["seat-a2"].fails("revoked")
	r.lose("seat-a2")
	r.start(recovery("--seat", "a2")...).fails("peernode invite --seat a2")
	r.serve("dee", "--join", r.invite("--operator", "dee")) // The empty seat is the weakest.
	if r.waitServing(); r.status("dee").Seat != "a2" {
		t.Fatalf("the joiner holds %q", r.status("dee").Seat)
	}
	wantWords(t, r.peers["dee"].stderr.String(), "downloading the share: 100%")
	r.ask()

	r.lose("s0")
	r.start(recovery("--stage", "0", "--out", "new", "--boundary", "0")...).fails("no links")
	r.run(recovery("--stage", "0", "--out", "new", "--peer", r.addr("dee"))...)
	entry := filepath.Join("new", "stage-0")
	r.serve(entry)
	r.waitServing()
	r.ask()

	r.lose("seat-a1")
	r.lose("dee")
	wantWords(t, r.run(recovery("--seat", "a1,a2", "--out", "dealt", "--peer", r.addr(entry))...), "Seat a3 is ready for you")
	for _, name := range seatFolders {
		r.serve(filepath.Join("dealt", name))
	}
	r.waitServing()
	r.ask()

	// The survivor's share was of the old deal, so the founder can leave only once that has been replaced.
	founder := filepath.Join("dealt", "seat-a3")
	eventually(t, "the survivor has taken over", func() bool { return r.start("leave", "--dir", founder).wait() == 0 })
	if left := r.files(filepath.Join(founder, string(folder.Shares))); len(left) > 0 {
		t.Errorf("a founder that left still has %d files of shares", len(left))
	}
	r.ask()
}
