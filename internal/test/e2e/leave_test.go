package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

var founders = []string{filepath.Join("out", "stage-0"), filepath.Join("out", "stage-1"), filepath.Join("out", "stage-2")}

// foundInOneProcess follows the README: it moves no stage's folder.
func (r *ring) foundInOneProcess(flags ...string) *process {
	r.t.Helper()
	r.run("publish", "model", "--out", "out", "--quant", "f32")
	must(r.t, os.Rename(r.path("out", "publisher"), r.path("publisher")))
	all := r.serveFounders(founders, append(flags, "--listen", loopback, "--rotate", r.rotate)...)
	r.ask("--join", r.invite("--client", "--peer", r.addr(founders[0])))
	return all
}

func (r *ring) serveFounders(names []string, flags ...string) *process {
	all := r.start(append([]string{"serve", "--dir", "out"}, flags...)...)
	for _, name := range names {
		r.peers[name] = all
	}
	r.waitServing()
	return all
}

// leave asks until the newest holder has been verified, and takes no refusal but that.
func (r *ring) leave(name string) {
	r.t.Helper()
	eventually(r.t, name+" may leave", func() bool {
		p := r.start("leave", "--dir", name)
		if p.wait() != 0 {
			wantWords(r.t, p.stderr.String(), "still needed")
		}
		return p.wait() == 0 || r.t.Failed()
	})
	delete(r.peers, name)
	r.wantNoBytes(name)
}

func TestOperatorsTakeOverFromFoundersWithNoFolderMoved(t *testing.T) {
	r := newRing(t)
	all := r.foundInOneProcess()
	if shown := r.run("status", "--dir", "out"); strings.Count(shown, "Serving") != 3 {
		t.Errorf("three founders show as:\n%s", shown)
	}
	r.start("leave", "--dir", founders[1]).fails("stage 1 would be left without a holder", "peernode invite --stage 1 --operator NAME")
	r.start("leave", "--dir", founders[0]).fails("stage 0 would be left without a holder")
	r.start("leave", "--dir", "client").fails("holds no stage")
	r.ask()

	r.serve("ada", "--join", r.invite("--stage", "1", "--operator", "ada"))
	r.serve("bob", "--join", r.invite("--stage", "2", "--operator", "bob"))
	r.waitServing()
	r.leave(founders[1])
	r.ask()
	r.leave(founders[2])
	if got, want := r.ask().Route[1:], []string{r.status("ada").Peer, r.status("bob").Peer}; !slices.Equal(got, want) {
		t.Errorf("the route is %v, and the operators are %v", got, want)
	}
	wantWords(t, r.run("status", "--dir", founders[1]), "left for good")
	wantWords(t, r.run("ledger", "--dir", founders[1]), "earned")
	r.tryServe(founders[1]).fails("left for good", "new --dir")

	all.kill()
	all = r.serveFounders(founders[:1])
	r.ask()

	r.serve("second entry", "--join", r.invite("--stage", "0"))
	r.waitServing()
	r.ask()
	r.leave(founders[0])
	all.succeeds()
	r.ask()
}

func TestOfTwoHoldersWhoLeaveAtOnceOneStays(t *testing.T) {
	r := newRing(t)
	r.found()
	r.serve("other", "--join", r.invite("--stage", "1"))
	r.waitServing()
	r.until("s0", "uses all three", func(s node.Status) bool {
		return len(s.Holders) == 3 && !slices.ContainsFunc(s.Holders, func(h node.HolderStatus) bool { return h.Unused != "" })
	})
	first, second := r.start("leave", "--dir", "s1"), r.start("leave", "--dir", "other")
	if a, b := first.wait(), second.wait(); a+b != 1 {
		t.Fatalf("they ended with %d and %d", a, b)
	}
	gone := map[int]string{0: "s1", 1: "other"}[first.wait()]
	r.peers[gone].succeeds()
	r.wantNoBytes(gone)
	r.ask()
}

func TestAStoppedHolderLeavesOnlyOnTheEntrysWordOrByForce(t *testing.T) {
	r := newRing(t)
	r.found()
	r.serve("other", "--join", r.invite("--stage", "1"))
	r.waitServing()
	r.kill("s1")
	r.leave("s1")
	r.ask()

	r.kill("s2")
	r.start("leave", "--dir", "s2").fails("stage 2 would be left without a holder")
	r.kill("s0")
	r.start("leave", "--dir", "s2").fails("no entry answers", "--force")
	if len(r.ports("s2")) == 0 || !r.folder("s2").Has(folder.Shard) {
		t.Error("a refusal erased something")
	}
	r.run("leave", "--dir", "s2", "--force")
	r.wantNoBytes("s2")

	// A crash after the folder is marked, and before it is erased.
	must(t, r.folder("s0").Retire())
	r.tryServe("s0").fails("left for good")
	r.wantNoBytes("s0")
}

func TestARestartKeepsTheFlagsThatWereTyped(t *testing.T) {
	r := newRing(t)
	r.publish()
	restart := func(flags ...string) (node.Status, string) {
		r.peers["s1"] = r.start(append([]string{"serve", "--dir", "s1"}, flags...)...)
		defer r.kill("s1")
		eventually(t, "it has saved its flags", func() bool { return strings.Contains(r.peers["s1"].stderr.String(), "not serving") })
		return r.status("s1"), r.peers["s1"].stderr.String()
	}
	first, _ := restart("--listen", "/ip4/127.0.0.1/udp/0/quic-v1", "--memory", "200MB", "--threads", "1")
	r.start("serve", "--dir", "s1", "--memory", "1MB").fails("raise it", "remembers --listen=", "--forget")
	again, log := restart()
	if !slices.Equal(again.Addrs, first.Addrs) || again.CacheTokens != first.CacheTokens {
		t.Errorf("it had %v and room for %d tokens, and now has %v and %d", first.Addrs, first.CacheTokens, again.Addrs, again.CacheTokens)
	}
	wantWords(t, log, "--threads=1")
	if more, _ := restart("--memory", "300MB"); !slices.Equal(more.Addrs, first.Addrs) || more.CacheTokens <= first.CacheTokens {
		t.Errorf("with more memory, it has %v and room for %d tokens", more.Addrs, more.CacheTokens)
	}
	if fresh, log := restart("--forget", "--listen", loopback); fresh.CacheTokens < 2*first.CacheTokens || strings.Contains(log, "remembers") {
		t.Errorf("having forgotten, it has room for %d tokens, and says:\n%s", fresh.CacheTokens, log)
	}
}

func TestFoundersInOneProcessShareItsMemory(t *testing.T) {
	r := newRing(t)
	all := r.foundInOneProcess("--memory", "600MB")
	var room int
	for _, name := range founders {
		room += r.status(name).CacheTokens
	}
	all.kill()
	r.start("serve", "--dir", "out", "--memory", "200MB").fails("together", "raise it")
	r.serve(founders[1], "--memory", "600MB")
	if alone := r.status(founders[1]).CacheTokens; room >= alone {
		t.Errorf("three have room for %d tokens, and one alone for %d", room, alone)
	}
}
