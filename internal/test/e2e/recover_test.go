package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func recovery(flags ...string) []string {
	return append([]string{"recover", "--dir", "publisher", "--recovery", "recovery.json"}, flags...)
}

func (r *ring) remembers(name, other string) bool {
	return strings.Contains(string(r.files(name)[string(folder.Peers)]), r.status(other).Peer)
}

func (r *ring) lose(name string) {
	r.kill(name)
	must(r.t, os.RemoveAll(r.path(name)))
}

func TestRecoveryReplacesALostStageAndALostBoundary(t *testing.T) {
	r := newRing(t)
	r.found("--recovery", "recovery.json")
	r.waitRotations("s1", 1)
	r.lose("s1")
	r.start(question()...).fails("no holder of stage 1", "peernode recover --stage 1")
	must(t, testmodel.Write(r.path("another model"), 2))
	r.start(recovery("--stage", "1", "--out", "new", "--model", "another model")...).fails("not the one that was published")
	wantWords(t, r.run(recovery("--stage", "1", "--out", "new")...), "peernode serve --dir")
	replacement := filepath.Join("new", "stage-1")
	r.serve(replacement)
	r.waitServing()
	r.ask()

	links := r.status("s2").Links
	r.kill("s2")
	for _, link := range links {
		if link.Side == "out" {
			must(t, os.Remove(r.path("s2", "links", link.ID+".link")))
		}
	}
	r.serve("s2")
	r.waitWhy("s2", "link to stage 0")
	wantWords(t, r.run("status", "--dir", "s2"), "recovery file")
	wantWords(t, r.run(recovery("--boundary", "2")...), "Stage 2 has a new link to stage 0")
	r.waitServing()
	r.ask()
}

func TestRecoveryReplacesALostEntry(t *testing.T) {
	r := newRing(t)
	r.found("--recovery", "recovery.json")
	old, holder := r.status("s0").Peer, r.addr("s1")
	eventually(t, "the client remembers a holder", func() bool { // It meets them in the background.
		r.ask()
		return r.remembers("client", "s1")
	})
	r.lose("s0")
	r.run(recovery("--stage", "0", "--out", "new", "--peer", holder)...)
	early := r.invite("--stage", "1")
	entry := filepath.Join("new", "stage-0")
	r.serve(entry)
	r.waitServing()
	if route := r.ask().Route; route[0] == old {
		t.Errorf("the route is %v", route)
	}
	bare, _, _ := strings.Cut(r.addr(entry), "/p2p/")
	r.serve("joiner", "--join", early, "--peer", bare)
	r.run("revoke", "--dir", "publisher", old)
	r.waitUnlinked("s1", old)
	r.waitServing()
	r.ask("--dir", "new client", "--join", r.invite("--client", "--peer", bare))
}
