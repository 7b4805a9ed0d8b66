package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/routing/dht"
)

func inviteOf(t *testing.T, line string) custody.Invite {
	t.Helper()
	ticket, err := custody.ParseTicket(line)
	must(t, err)
	return ticket.Invite
}

func TestAnInviteAdmitsOneKeyWithThePublisherOffline(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	invite, expired, client := r.invite("--stage", "1"), r.invite("--stage", "1", "--expires", "1ms"), r.invite("--client")
	secondEntry := r.invite("--stage", "0")
	must(t, os.RemoveAll(r.path("publisher")))

	r.tryServe("joiner", "--join", invite, "--memory", "1MB").fails("needs about", "--memory")
	joiner := r.serve("joiner", "--join", "peernode serve --join \""+invite[:100]+"\r\n"+invite[100:]+"\"\r\n")
	r.waitServing()
	wantWords(t, joiner.stderr.String(), "downloading the shard: 100%")
	id := r.status("joiner").Peer

	// The entry remembers through a crash, and the joiner may ask again even if the grant never reached its disk.
	r.kill("joiner", "s0")
	r.serve("s0")
	r.status("s0")
	altered := []byte(invite)
	altered[200] = "ab"[strings.Count(invite[200:201], "a")]
	for line, words := range map[string][]string{
		invite: {"already been used", "new one"}, expired: {"expired at", "new one"}, string(altered): {"altered"}, client: {"is for a client"},
	} {
		r.tryServe("other", "--join", line).fails(words...)
		r.wantNoBytes("other")
	}
	must(t, os.Remove(r.folder("joiner").Path(folder.Grant)))
	r.serve("joiner", "--join", invite)
	r.waitServing()
	r.kill("joiner", "s1")

	grant := r.read("s1", "grant.json")
	r.start(question("--dir", "s1", "--join", client)...).fails("holds stage 1")
	r.tryServe("s1", "--join", secondEntry).fails("keeps it for good", "new --dir")
	if !bytes.Equal(grant, r.read("s1", "grant.json")) {
		t.Error("a mistaken --join replaced a founder's grant")
	}
	r.serve("joiner", "--join", invite)
	r.waitServing()
	if route := r.ask().Route; route[1] != id {
		t.Errorf("the route is %v, and the joiner %s", route, id)
	}

	// A mistaken --peer does not hide the address at which the invite found the entry.
	r.ask("--dir", "misled", "--join", client, "--peer", occupy(t).Addr().String())
}

func TestInvitesAndOpenJoinersGoWhereTheRingIsWeakest(t *testing.T) {
	r := newRing(t)
	r.found("--open", "1,2")
	guest := r.guest("guest", custody.Client, "--client")
	advertised := func(first, second int) {
		eventually(t, "the holders advertise", func() bool { return len(guest.advertised(1)) == first && len(guest.advertised(2)) == second })
	}
	open := r.invite()
	r.serve("named", "--join", r.invite("--stage", "1"))
	advertised(2, 1)
	if stage := inviteOf(t, r.invite("--operator", "ada")).Stage; stage != 2 {
		t.Errorf("the invite is for stage %d, which has two holders", stage)
	}

	r.tryServe("small", "--join", open, "--memory", "50MB").fails("needs about", "--memory allows 50 MB")
	r.serve("first", "--join", open, "--memory", "1GB", "--threads", "3")
	if stage := r.status("first").Stage; stage != 2 {
		t.Errorf("the joiner chose stage %d, which has two holders", stage)
	}
	advertised(2, 2)
	if !slices.ContainsFunc(guest.advertised(2), func(h dht.Holder) bool { return h.Capacity.Threads == 3 }) {
		t.Error("no holder advertises the joiner's threads")
	}
	r.serve("second", "--join", open)
	r.waitServing()
	first := r.status("first").Peer
	r.until("named", "has a link that avoids the founders", func(s node.Status) bool {
		return slices.ContainsFunc(s.Links, func(l node.LinkStatus) bool { return l.Peer == first && l.State == "live" && l.Verified })
	})
	r.kill("s1", "s2")
	r.until("s0", "forgets the founders", func(s node.Status) bool { return len(s.Holders) == 3 && s.Serving })
	r.ask()
}

func TestAnOpenJoinerTakesOnlyAStageThatFitsAndHasASponsor(t *testing.T) {
	r := newRing(t)
	r.publish("--stages", "4", "--open", "1,2,3")
	r.serve("s0")
	open := r.invite("--open", "--peer", r.addr("s0"))
	r.tryServe("joiner", "--join", open).fails("no holder of the open stages", "try again later")

	m, err := r.folder("s0").Manifest()
	must(t, err)
	size := func(s manifest.Stage) int { return s.Layers.End - s.Layers.First }
	bySize := slices.SortedFunc(slices.Values([]int{1, 2, 3}), func(a, b int) int { return size(m.Stages[a]) - size(m.Stages[b]) })
	small, large := bySize[0], bySize[2]
	if size(m.Stages[small]) == size(m.Stages[large]) {
		t.Fatal("the stages are all of one size")
	}
	guest := r.guest("guest", custody.Client, "--client")
	start := func(name string, stage int, flags ...string) {
		before := len(guest.advertised(stage))
		r.serve(name, append(flags, "--peer", r.addr("s0"))...)
		eventually(t, name+" advertises", func() bool { return len(guest.advertised(stage)) > before })
	}
	start(fmt.Sprint("s", small), small)
	start("joiner", small, "--join", open)
	start(fmt.Sprint("s", large), large)
	memory := sort.Search(1<<30, func(memory int) bool { return fits(m, small, memory) })
	if fits(m, large, memory) {
		t.Fatal("the large stage needs no more memory")
	}
	r.serve("modest", "--join", open, "--memory", fmt.Sprint(memory))
	if stage := r.status("modest").Stage; stage != small {
		t.Errorf("the joiner chose stage %d, and only %d fits and has a sponsor", stage, small)
	}
}

func TestAMemberGetsOnlyItsOwnStage(t *testing.T) {
	r := newRing(t)
	r.found()
	holder, client := r.guest("holder", custody.Holder, "--stage", "1", "--operator", "ada"), r.guest("guest", custody.Client, "--client")
	wantWords(t, holder.fetchShard("s1", 1), "lease has lapsed")
	wantWords(t, holder.askForPort("s1"), "lease")
	holder.lease(time.Now().Add(time.Hour))
	if refusal := holder.fetchShard("s1", 1) + holder.askForPort("s1"); refusal != "" {
		t.Fatalf("a leased holder is refused its own stage: %s", refusal)
	}

	for _, name := range []string{"s0", "s2"} {
		stage := r.status(name).Stage
		wantWords(t, holder.fetchShard(name, stage), "only its own stage's shard")
		wantWords(t, client.fetchShard(name, stage), "only its own stage's shard")
		wantWords(t, holder.askForPort(name), "wrong_stage")
		wantWords(t, client.askForPort(name), "only for")
	}
	wantWords(t, holder.fetchShard("s1", 2), "holds only stage 1")
	client.credential = holder.credential
	wantWords(t, client.fetchShard("s1", 1), "another key's")

	r.run("revoke", "--dir", "publisher", "--operator", "ada")
	eventually(t, "the sponsor refuses a revoked holder", func() bool { return strings.Contains(holder.fetchShard("s1", 1), "revoked") })
	r.ask()
}

func TestALapsedLeaseBlocksEverythingAndErasesNothing(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2", "--lease", "4s")
	holder, entry := r.guest("holder", custody.Holder, "--stage", "1"), r.guest("entry", custody.Holder, "--stage", "0")
	holder.lease(time.Now().Add(-time.Second))
	wantWords(t, holder.fetchShard("s1", 1), "lease has lapsed", "renew")
	r.kill("s0")
	r.until("s1", "has lost its lease", func(s node.Status) bool { return !s.Serving && s.LeaseEnds.Before(time.Now()) })
	ports := r.ports("s1")

	holder.lease(time.Now().Add(time.Hour))
	wantWords(t, holder.askForPort("s1"), "lease")
	wantWords(t, entry.askForService("s1"), "lease has lapsed")
	r.waitWhy("s1", "no current lease")
	if len(ports) < 2 || !maps.EqualFunc(ports, r.ports("s1"), bytes.Equal) {
		t.Errorf("there were %d ports, and they have changed", len(ports))
	}
	must(t, entry.host.Close())
	r.serve("s0")
	r.waitServing()
	r.ask()
}

func TestAStaleCopyIsRefusedAndItsOriginalUndisturbed(t *testing.T) {
	r := newRing(t)
	r.rotate = "100ms"
	r.found()
	r.kill("s1")
	r.copyFolder("s1", "copy")
	ports := r.ports("copy")
	original := r.serve("s1")
	r.waitRotations("s1", 3)

	// Without the status file, the copy does not know where its original listens, and only its neighbours can tell it.
	must(t, os.Remove(r.folder("copy").Path(folder.Status)))
	r.tryServe("copy").fails("stale copy", "run the newest copy")
	if got := r.ask("--max-tokens", "200"); got.Failovers > 0 || strings.Contains(original.stderr.String(), "lost contact") {
		t.Errorf("the copy disturbed its original: %d failovers", got.Failovers)
	}
	r.waitRotations("s1", 2)
	eventually(t, "a neighbour reports the copy", func() bool {
		return strings.Contains(r.run("status", "--dir", "s0")+r.run("status", "--dir", "s2"), "a backup or clone of "+r.status("s1").Peer)
	})

	r.kill("s1")
	r.tryServe("copy").fails("stale copy")
	r.start(question()...).fails("stage 1")
	for path, port := range r.ports("copy") {
		if !bytes.Equal(port, ports[path]) {
			t.Errorf("the copy has gained %s", path)
		}
	}
	r.serve("s1")
	r.waitRotations("s1", 2)
	r.ask()
}

func fits(m *manifest.Manifest, number, memory int) bool {
	_, err := stage.CacheTokens(m.ShardSpec(number), int64(max(memory, 1)))
	return err == nil
}
