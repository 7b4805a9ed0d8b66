package mesh_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

const (
	in  = transform.In
	out = transform.Out
)

func TestFoundersRotateOnFirstContactAndThenEachPeriod(t *testing.T) {
	for _, stages := range []int{2, 3} {
		s := newSwarm(t, mesh.Config{Stages: stages})
		for _, step := range []struct {
			wait      time.Duration
			rotations uint64
		}{{time.Second, 1}, {28 * time.Second, 1}, {65 * time.Second, 4}} {
			s.run(step.wait)
			for _, n := range s.nodes {
				for _, l := range n.Links() {
					if l.State != mesh.Live || l.Rotations != step.rotations || !n.served[l.Epoch] {
						t.Errorf("%d stages: want %d rotations of %+v", stages, step.rotations, l)
					}
				}
				if n.live(in) != 1 || n.live(out) != 1 || len(n.served) != 2 || !n.warns("only one live link") {
					t.Errorf("%d stages: links %+v, warnings %q", stages, n.Links(), n.Warnings())
				}
			}
		}
	}
}

func TestRotationsDoNotPileUpOnASlowMachine(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 2, Rotate: 100 * time.Millisecond})
	for range 3 {
		s.join(1)
	}
	s.run(time.Second)
	entry := s.nodes[0]
	before := entry.Links()
	entry.workTime = time.Second
	s.run(80 * time.Second)
	for i, l := range entry.Links() {
		if n := l.Rotations - before[i].Rotations; n < 4 || l.State != mesh.Live {
			t.Errorf("a link was starved: %d rotations, %+v", n, l)
		}
	}
	if len(before) != 8 || entry.count(mesh.EventRefused) != 0 {
		t.Errorf("%d links, %d refusals", len(before), entry.count(mesh.EventRefused))
	}
}

func TestTheDefaultPeriodStretchesToTheBudget(t *testing.T) {
	for _, c := range []struct{ rotate, want time.Duration }{{0, 100 * time.Second}, {20 * time.Second, 20 * time.Second}} {
		s := newSwarm(t, mesh.Config{Stages: 3, Rotate: c.rotate})
		s.nodes[1].workTime = 5 * time.Second // two links at a tenth of a core
		s.run(10 * time.Minute)
		for _, l := range []mesh.LinkInfo{s.nodes[0].link(out, s.nodes[1]), s.nodes[1].link(out, s.nodes[2])} {
			if l.Period.Round(time.Second) != c.want || time.Duration(l.Rotations-2)*c.want > 10*time.Minute {
				t.Errorf("with --rotate %v: %+v", c.rotate, l)
			}
		}
	}
}

func TestANeighbourCannotForceOrStopRotations(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3, LinkExpiry: 20 * time.Minute})
	eager, victim, lazy := s.nodes[0], s.nodes[1], s.nodes[2]
	eager.rotate, victim.workTime = time.Millisecond, time.Second
	eager.start()
	s.filter = func(from, to *node, msg *mesh.Message) bool {
		if to == eager && from == victim || to == lazy {
			msg.Pace = mesh.Pace{}
		} else if to == eager || from == lazy {
			msg.Pace.Floor = 1 << 62
		}
		return true
	}
	s.run(11 * time.Minute)
	if n := victim.link(in, eager).Rotations; n > 11*60/10+10 {
		t.Errorf("%d rotations: more than twice the budget of one in 20 s", n)
	}
	if n := victim.link(out, lazy).Rotations; n != 3 {
		t.Errorf("%d rotations, want one each quarter of the expiry period", n)
	}
}

func TestAFullDiskLosesNothing(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	s.run(time.Second)
	n := s.nodes[1]
	n.diskFull = true
	s.run(10 * time.Minute)
	for _, l := range n.Links() {
		if l.Rotations != 1 || l.State != mesh.Live || !n.served[l.Epoch] {
			t.Errorf("%+v", l)
		}
	}
	if !n.warns("no space left") || n.count(mesh.EventStore) != 1 {
		t.Errorf("%d events, warnings %q", n.count(mesh.EventStore), n.Warnings())
	}
	n.diskFull = false
	s.run(2 * time.Minute)
	if links := n.Links(); links[0].Rotations < 2 || links[1].Rotations < 2 || n.warns("no space left") {
		t.Errorf("%+v, warnings %q", links, n.Warnings())
	}
}

func TestJoinersGetThreeLinksASide(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	for i := range 10 {
		s.join(1 + i%2)
	}
	s.run(time.Minute)
	for _, n := range s.nodes[3:] {
		middle, towardsEntry := out, in
		if n.stage == 2 {
			middle, towardsEntry = in, out
		}
		if n.live(middle) < 1 || n.live(towardsEntry) != 1 {
			t.Errorf("links %+v", n.Links())
		}
	}
	late := s.join(1)
	s.run(time.Second)
	if late.live(out) != 3 {
		t.Errorf("links %+v", late.Links())
	}
	for _, l := range late.Links() {
		if _, kept := s.nodes[1].disk[l.ID]; kept || l.Rotations != 1 || l.Verified {
			t.Errorf("kept by the sponsor: %t; %+v", kept, l)
		}
	}
	for _, msg := range late.received {
		if msg.Kind == mesh.KindHandOver && (late.served[msg.Epoch] || slices.Max(msg.Body) != 0) {
			t.Error("a port that the sponsor has seen is still there")
		}
	}

	late.SetOnCycle(false)
	s.run(5 * time.Minute)
	if late.live(out) <= 3 || late.live(out) != s.nodes[1].live(out) {
		t.Errorf("a peer on no cycle has %d links", late.live(out))
	}
}

func TestALostLinkIsReplaced(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	for range 4 {
		s.join(2)
	}
	s.join(1) // With three holders of stage 1, those of stage 2 ask for no link to a fourth.
	s.join(1)
	s.run(time.Minute)
	n := s.join(1)
	s.run(time.Second)
	for _, other := range s.nodes[3:7] {
		if n.link(out, other).State == mesh.Live {
			other.setOffline(true)
			break
		}
	}
	if s.run(mesh.DefaultPatience / 2); n.live(out) != 2 {
		t.Fatalf("links %+v", n.Links())
	}
	s.run(mesh.DefaultPatience)
	if s.run(time.Second); n.live(out) != 3 {
		t.Fatalf("links %+v", n.Links())
	}
}

func TestHoldersCapTheirLinksAndTheEntryTakesMore(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	for range 24 {
		s.join(1)
	}
	s.run(time.Minute)
	if entry, holder := s.nodes[0].live(out), s.nodes[2].live(in); entry != 25 || holder != 16 {
		t.Errorf("the entry has %d links and the holder %d", entry, holder)
	}
	if !slices.ContainsFunc(s.nodes, func(n *node) bool { return n.warns("all the links that it can take") }) {
		t.Error("no refused joiner says why")
	}
}

func TestNoPortGoesToAnotherStageOrALapsedLease(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(s *swarm, joiner *node)
		warning string
	}{
		"a sponsor of another stage": {func(_ *swarm, j *node) { j.stage = 2 }, "does not name the sponsor's stage"},
		"the joiner's lease":         {func(_ *swarm, j *node) { j.lapsed = true }, "lease has lapsed"},
		"the sponsor's lease":        {func(s *swarm, _ *node) { s.nodes[1].lapsed = true }, "lease has lapsed"},
		"the neighbours' leases":     {func(s *swarm, _ *node) { s.nodes[0].lapsed, s.nodes[2].lapsed = true, true }, "no live link"},
		"a sponsor that names an accomplice": {func(s *swarm, _ *node) {
			accomplice := s.add(2)
			s.filter = func(_, _ *node, msg *mesh.Message) bool {
				msg.Credential = []byte(accomplice.id)
				return true
			}
		}, "does not name the sponsor's stage"},
	} {
		s := newSwarm(t, mesh.Config{Stages: 3})
		s.run(time.Second)
		joiner := s.add(1)
		joiner.start()
		c.prepare(s, joiner)
		joiner.SetSponsors([]peer.ID{s.nodes[1].id})
		s.run(2 * time.Minute)
		if joiner.gotPort() || len(s.nodes[0].Links()) != 2 || len(s.nodes[2].Links()) != 2 || !joiner.warns(c.warning) {
			t.Errorf("%s: got a port: %t; warnings %q", name, joiner.gotPort(), joiner.Warnings())
		}
		if l := s.nodes[1].Links()[0]; l.Rotations < 4 {
			t.Errorf("%s: the founders stopped rotating: %+v", name, l)
		}
	}
}

func TestAnUnclaimedForkExpiresAndNeverReachesTheDisk(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	s.run(time.Second)
	joiner, neighbour := s.join(1), s.nodes[2]
	s.filter = func(_, _ *node, msg *mesh.Message) bool { return msg.Kind != mesh.KindHandOver }
	s.run(time.Second)
	joiner.setOffline(true)
	if s.run(4 * time.Minute); neighbour.link(in, joiner).State != mesh.Joining || len(neighbour.disk) != 2 {
		t.Fatalf("links %+v", neighbour.Links())
	}
	if s.run(3 * time.Minute); len(neighbour.Links()) != 2 {
		t.Fatalf("links %+v", neighbour.Links())
	}
}

func TestAFaultyLinkIsReplacedOrElseTriedAgain(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	joiner, entry := s.join(1), s.nodes[0]
	s.run(time.Minute)
	bad := joiner.link(in, entry).ID
	entry.MarkFaulty(bad)
	if s.run(time.Minute); joiner.live(in) != 1 || joiner.link(in, entry).ID == bad {
		t.Errorf("links %+v", joiner.Links())
	}

	only := entry.link(in, s.nodes[2]).ID
	entry.MarkFaulty(only)
	if s.run(time.Minute); entry.live(in) != 0 {
		t.Errorf("links %+v", entry.Links())
	}
	if s.run(6 * time.Minute); entry.live(in) != 1 {
		t.Errorf("links %+v", entry.Links())
	}
	entry.MarkVerified(only)
	if entry.MarkFaulty(only); entry.live(in) != 1 {
		t.Error("a verified link was set aside")
	}
}

func TestSilenceAloneErasesNothing(t *testing.T) {
	for name, silence := range map[string]func(s *swarm, joiner *node){
		"the other link is unverified": func(s *swarm, joiner *node) {
			joiner.setOffline(true)
			s.run(time.Hour)
		},
		"a partition": func(s *swarm, joiner *node) {
			s.verifyAll()
			s.nodes[0].setOffline(true)
			s.run(time.Hour)
			joiner.setOffline(true)
			s.nodes[0].setOffline(false)
			s.run(9 * time.Minute)
		},
		"a power cut": func(s *swarm, joiner *node) {
			s.verifyAll()
			joiner.setOffline(true)
			s.now = s.now.Add(1000 * time.Hour)
			for _, n := range s.nodes {
				n.start()
			}
			joiner.setOffline(true)
			s.run(9 * time.Minute)
		},
	} {
		s := newSwarm(t, mesh.Config{Stages: 3, LinkExpiry: 10 * time.Minute})
		joiner := s.join(1)
		s.run(15 * time.Minute)
		silence(s, joiner)
		l := s.nodes[0].link(out, joiner)
		joiner.setOffline(false)
		if s.run(time.Second); l.State != mesh.Frozen || joiner.link(in, s.nodes[0]).ID != l.ID || joiner.live(in) != 1 {
			t.Errorf("%s: the link was %+v, and the joiner has %+v", name, l, joiner.Links())
		}
	}
}

func TestAfterExpiryOnlyTheNewestCopyRejoins(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3, LinkExpiry: 10 * time.Minute})
	entry, sponsor, n := s.nodes[0], s.nodes[1], s.join(1)
	s.run(time.Minute)
	s.verifyAll()
	backup := s.backUp(n)
	s.run(time.Minute)
	old := entry.link(out, n)
	n.setOffline(true)
	s.run(5 * time.Minute)
	entry.start() // a quick restart does not set the count back
	if s.run(5 * time.Minute); entry.link(out, n).State != mesh.Frozen {
		t.Fatalf("erased early: %+v", entry.Links())
	}
	if s.run(3 * time.Minute); len(entry.Links()) != 2 || !entry.disk[old.ID].End.Erased() || entry.served[old.Epoch] {
		t.Fatalf("not erased: %+v", entry.Links())
	}

	backup.start()
	backup.SetSponsors([]peer.ID{sponsor.id})
	if s.run(5 * time.Minute); !backup.Stale() || backup.gotPort() || entry.count(mesh.EventCopy) != 1 {
		t.Errorf("the backup has links %+v", backup.Links())
	}
	clear(backup.disk) // a thief hides the old links, and asks with the key alone
	backup.start()
	backup.SetSponsors([]peer.ID{sponsor.id})
	if s.run(5 * time.Minute); backup.gotPort() || !backup.warns("may be an old copy") {
		t.Errorf("the key alone got links %+v, with warnings %q", backup.Links(), backup.Warnings())
	}
	backup.setOffline(true)

	n.setOffline(false)
	if s.run(time.Minute); n.live(in) != 1 || n.live(out) != 1 || !n.disk[old.ID].End.Erased() {
		t.Errorf("the newest copy has links %+v", n.Links())
	}
}

func TestACloneIsRefusedAndTheOriginalIsNot(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	entry, n := s.nodes[0], s.join(1)
	s.run(time.Minute)
	clone := s.backUp(n)
	s.run(time.Minute)
	before := entry.link(out, n)
	clone.start()
	clone.SetSponsors([]peer.ID{s.nodes[1].id})
	s.run(5 * time.Minute)

	if !clone.Stale() || !clone.warns("backup or a clone") || clone.dropped != 2 || clone.gotPort() || len(clone.Wanted()) != 0 {
		t.Errorf("the clone was dropped %d times, and has links %+v", clone.dropped, clone.Links())
	}
	after := entry.link(out, n)
	if n.Stale() || n.dropped != 0 || after.Conn != before.Conn || after.Rotations < before.Rotations+9 {
		t.Errorf("the original was dropped %d times, and its link went from %+v to %+v", n.dropped, before, after)
	}
	if entry.count(mesh.EventCopy) != 1 || !entry.warns("clone of "+n.id.String()) {
		t.Errorf("warnings %q", entry.Warnings())
	}
}

func TestRevocationErasesAndRecoveryRestores(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	s.run(time.Second)
	entry, lost, last := s.nodes[0], s.nodes[1], s.nodes[2]
	entry.Revoke(lost.id)
	last.Revoke(lost.id)
	lost.setOffline(true)
	if len(entry.disk) != 1 || len(entry.served) != 1 || lost.dropped != 2 || !entry.warns("recover --boundary 0") {
		t.Fatalf("links %+v, warnings %q", entry.Links(), entry.Warnings())
	}

	heir := s.add(1)
	heir.start()
	a, b := s.issue(entry, heir)
	if entry.Adopt(b) == nil {
		t.Error("the other end's port was adopted")
	}
	entry.diskFull = true
	if entry.Adopt(copyRecord(a)) == nil || len(entry.Links()) != 1 {
		t.Error("a link was adopted without being saved")
	}
	entry.diskFull = false
	if err := entry.Adopt(a); err != nil {
		t.Fatal(err)
	}
	s.run(time.Hour) // the other end may come much later
	if err := heir.Adopt(b); err != nil {
		t.Fatal(err)
	}
	if s.run(time.Second); entry.live(out) != 1 || heir.live(in) != 1 {
		t.Errorf("links %+v", entry.Links())
	}
}

func TestSpareStreamsAreHarmlessAndBounded(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 2})
	a, b := s.nodes[0], s.nodes[1]
	for range 10 {
		s.connect(a, b)
	}
	if s.run(65 * time.Second); len(s.streams) > 4 || a.live(in) != 1 || a.link(out, b).Rotations != 3 {
		t.Errorf("%d streams, links %+v", len(s.streams), a.Links())
	}
}

func TestNewRefusesAnotherModelsLinks(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 2})
	n := s.nodes[0]
	r, _ := s.issue(n, s.nodes[1])
	_, err := mesh.New(mesh.Config{Self: n.id, Run: "run", Secret: []byte{1}, Stages: 2, Width: 8, Records: []mesh.Record{r}, Store: n, Host: n, Now: time.Now, Rand: s.rand})
	if err == nil || !strings.Contains(err.Error(), "another model") {
		t.Errorf("got %v", err)
	}
}

// FuzzReceive gives one made-up message to every peer on every stream, while a joiner is being linked.
func FuzzReceive(f *testing.F) {
	setUp := func(t testing.TB) *swarm {
		s := newSwarm(t, mesh.Config{Stages: 2})
		s.run(time.Second)
		s.join(1)
		return s
	}
	s := setUp(f)
	s.filter = func(_, _ *node, msg *mesh.Message) bool {
		f.Add(must(json.Marshal(msg)), slices.Clone(msg.Body))
		return true
	}
	s.run(100 * time.Millisecond)
	f.Add([]byte(`{"kind":"deny","side":"in","reason":"\u001b[2J"}`), []byte{})

	f.Fuzz(func(t *testing.T, head, body []byte) {
		var msg mesh.Message
		if json.Unmarshal(head, &msg) != nil {
			return
		}
		s := setUp(t)
		s.run(time.Microsecond)
		for conn := range s.serial {
			for _, n := range s.streams[conn+1] {
				msg.Body = slices.Clone(body)
				n.Receive(conn+1, msg)
			}
		}
		s.run(35 * time.Second)
		if founder := s.nodes[1]; founder.live(in) != 1 || founder.live(out) != 1 {
			t.Errorf("links %+v", founder.Links())
		}
		for _, n := range s.nodes {
			if slices.ContainsFunc(n.events, func(e mesh.Event) bool { return strings.Contains(e.Detail, "\x1b") }) || n.warns("\x1b") {
				t.Error("a stranger's text reached the log")
			}
		}
	})
}

func TestAnErasedLinkIsNoWitness(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3, LinkExpiry: 10 * time.Minute})
	entry, n := s.nodes[0], s.nodes[1]
	s.join(1)
	other := s.join(0)
	s.run(time.Minute)
	s.verifyAll()
	// The link's last Keep is lost, so its last rotation ends only as n hears that it is erased.
	last := n.link(in, entry).ID
	s.filter = func(_, to *node, msg *mesh.Message) bool {
		if msg.Step != nil && msg.Step.Kind == transform.Keep && msg.Step.Link == last {
			n.setOffline(true)
		}
		return !to.offline
	}
	s.run(time.Minute)
	other.setOffline(true)
	s.run(time.Hour)
	n.setOffline(false)
	if s.run(time.Second); !n.disk[last].End.Erased() || n.link(in, other).State != mesh.Frozen {
		t.Errorf("links %+v", n.Links())
	}
}

func TestOnePeerCannotFillANeighbourWithDeadLinks(t *testing.T) {
	s := newSwarm(t, mesh.Config{Stages: 3})
	joiner, neighbour := s.join(1), s.nodes[2]
	for range 8 {
		s.run(10 * time.Second)
		joiner.MarkFaulty(joiner.link(out, neighbour).ID)
	}
	if links := neighbour.Links(); len(links) != 2+4 {
		t.Errorf("%d links", len(links))
	}
}
