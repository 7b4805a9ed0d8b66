package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/node"
)

func (r *ring) waitUnlinked(name, from string) {
	r.t.Helper()
	r.until(name, "has erased its links with the revoked peer", func(s node.Status) bool {
		return !slices.ContainsFunc(s.Links, func(l node.LinkStatus) bool { return l.Peer == from && l.State != "dead" })
	})
}

func TestARevokedKeyIsRefusedRunningRestartedAndByOperator(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	revoke := func(args ...string) *process {
		return r.start(append([]string{"revoke", "--dir", "publisher"}, args...)...)
	}
	revoke(r.addr("s1")).fails("last running holder of stage 1", "--force")
	invite, unused := r.invite("--stage", "1"), r.invite("--stage", "1", "--operator", "Ada Byron")
	running := r.serve("running", "--join", invite)
	r.serve("ada", "--join", r.invite("--operator", " ADA  byron "))
	r.waitServing()
	id, ada := r.status("running").Peer, r.status("ada").Peer
	r.kill("ada")

	wantWords(t, revoke(id).succeeds(), "revoked: 1", "Entries told: 1")
	running.fails("revoked", "new invite")
	delete(r.peers, "running")
	wantWords(t, r.run("status", "--dir", "running"), "revoked")
	doctor := r.start("doctor", "--dir", "running")
	doctor.wait()
	wantWords(t, doctor.stdout.String(), "PROBLEM  peer", "revoked")
	r.tryServe("running", "--join", invite).fails("revoked")

	// This run of the entry never meets ada, and the revocation names only her invites.
	r.kill("s0")
	r.serve("s0")
	wantWords(t, revoke("--operator", "ada byron").succeeds(), "revoked: 2")
	r.kill("s0")
	r.serve("s0")
	r.waitUnlinked("s0", id)
	r.waitUnlinked("s0", ada)
	must(t, os.Remove(r.path("ada", "shard.gguf")))
	r.tryServe("ada").fails("revoked")
	if shard := r.files("ada"); len(shard["shard.gguf"])+len(shard["shard.gguf.part"]) > 0 {
		t.Error("a revoked holder got its shard again")
	}
	r.tryServe("late", "--join", unused).fails("revoked")
	r.wantNoBytes("late")

	client := r.invite("--client")
	r.waitServing()
	r.ask("--dir", "second client", "--join", client)
	revoke(client).succeeds()
	r.start(question("--dir", "second client")...).fails("revoked")
	r.ask()
}

func TestARevocationReachesAnEntryThatWasOffline(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	r.serve("second entry", "--join", r.invite("--stage", "0"))
	r.serve("first", "--join", r.invite("--stage", "1"))
	r.serve("other", "--join", r.invite("--stage", "1"))
	r.waitServing()
	for _, name := range []string{"s1", "first", "other"} {
		r.until(name, "serves both entries", func(s node.Status) bool { return len(s.Entries) == 2 })
		eventually(t, name+" has saved the second entry's address", func() bool { return r.remembers(name, "second entry") })
	}
	r.ask()
	first, other, holder := r.status("first").Peer, r.status("other").Peer, r.addr("s1")
	r.kill("second entry", "first", "other")
	wantWords(t, r.run("revoke", "--dir", "publisher", first), "Entries told: 1")
	eventually(t, "the holder has heard", func() bool { return len(r.files("s1")["revocations.json"]) > 0 })

	// Now no entry runs, and the one that comes back has only a holder to hear it from.
	r.kill("s0")
	wantWords(t, r.run("revoke", "--dir", "publisher", "--peer", holder, other), "Entries told: 0", "told directly")
	r.serve("second entry")
	eventually(t, "the entry has heard", func() bool { return r.folder("second entry").Has(folder.Revocations) })
	r.waitUnlinked("second entry", first)
	r.waitUnlinked("second entry", other)
	r.kill("s1")
	r.tryServe("first").fails("revoked")
	r.tryServe("other").fails("revoked")

	r.serve("s1")
	r.waitServing()
	if route := r.ask().Route; route[0] != r.status("second entry").Peer {
		t.Errorf("the route is %v", route)
	}
	r.ask("--dir", "new client", "--join", r.invite("--client"))
}

func TestRevokingAnEntryVoidsItsLeasesButNotTheRing(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	first := r.status("s1").LeaseEnds
	second := r.serve("second entry", "--join", r.invite("--stage", "0"))
	r.waitServing()
	r.until("s1", "has its lease from the second entry", func(s node.Status) bool { return s.LeaseEnds.After(first) })
	id := r.status("second entry").Peer
	wantWords(t, r.run("revoke", "--dir", "publisher", id), "Running holders among them: 1", "Entries told: 1")
	second.fails("revoked")
	r.waitUnlinked("s1", id)
	r.until("s1", "serves", func(s node.Status) bool { return s.Serving })
	r.ask()
}

func TestAHolderPassesARevocationOnToAnEntryThatThePublisherCannotReach(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	key, _, err := r.folder("publisher").Key()
	must(t, err)
	client, err := r.folder("client").Membership()
	must(t, err)
	revocation, err := signed.Sign(key, custody.Revocation{Model: client.Manifest.CID, ID: client.ID})
	must(t, err)
	book, err := p2p.OpenBook(folder.Dir(t.TempDir()))
	must(t, err)
	holder, err := p2p.ParsePeers([]string{r.addr("s1")}, "")
	must(t, err)
	book.Give(holder...)
	host, err := p2p.New(p2p.Config{Key: key, Book: book})
	must(t, err)
	defer func() { must(t, host.Close()) }()
	must(t, host.Dial(t.Context(), holder[0].ID))
	must(t, roster.Deliver(t.Context(), host, holder[0].ID, []signed.Value[custody.Revocation]{revocation}))
	eventually(t, "the entry has heard", func() bool { return r.folder("s0").Has(folder.Revocations) })
	r.start(question()...).fails("revoked")
}
