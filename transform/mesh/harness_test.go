package mesh_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// These tests tell single stories on an instant network. Package faults supplies the randomness.

const width = 4

type swarm struct {
	t       testing.TB
	base    mesh.Config
	now     time.Time
	rand    *rand.ChaCha8
	nodes   []*node
	streams map[mesh.Conn][2]*node
	serial  mesh.Conn
	runs    int
	mail    []func()
	// filter may change a message, or return false to lose it.
	filter func(from, to *node, msg *mesh.Message) bool
	// delay, unless nil, draws how long a message takes. Each stream stays in order.
	delay   func() time.Duration
	delayed []letter // in order of arrival
}

type letter struct {
	from    *node
	conn    mesh.Conn
	arrives time.Time
	deliver func()
}

type node struct {
	*mesh.Mesh
	s        *swarm
	id       peer.ID
	stage    int
	rotate   time.Duration
	disk     map[transform.LinkID]mesh.Record
	served   map[transform.EpochID]bool
	events   []mesh.Event
	received []mesh.Message

	offline, lapsed, diskFull bool
	dropped, jobs             int

	workTime time.Duration
	workEnds time.Time
	finish   func()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newSwarm starts one founder of each stage, which are s.nodes[stage].
func newSwarm(t testing.TB, base mesh.Config) *swarm {
	s := &swarm{t: t, base: base, now: time.Unix(1_800_000_000, 0), rand: rand.NewChaCha8([32]byte{1}), streams: map[mesh.Conn][2]*node{}}
	for stage := range base.Stages {
		s.add(stage)
	}
	for stage, from := range s.nodes {
		to := s.nodes[(stage+1)%base.Stages]
		out, in := s.issue(from, to)
		from.disk[out.End.Link], to.disk[in.End.Link] = out, in
	}
	for _, n := range s.nodes {
		n.start()
	}
	return s
}

func (s *swarm) issue(from, to *node) (out, in mesh.Record) {
	a, b, err := transform.NewLink(transform.Secret{1}, width, from.stage, to.stage, s.rand)
	if err != nil {
		s.t.Fatal(err)
	}
	return mesh.Record{End: a, Neighbour: to.id}, mesh.Record{End: b, Neighbour: from.id}
}

func (s *swarm) add(stage int) *node {
	n := &node{s: s, id: peer.ID([]byte{0, 1, byte(len(s.nodes))}), stage: stage, rotate: s.base.Rotate, disk: map[transform.LinkID]mesh.Record{}}
	s.nodes = append(s.nodes, n)
	return n
}

// join starts a newcomer, with the founder of its stage as its sponsor.
func (s *swarm) join(stage int) *node {
	n := s.add(stage)
	n.start()
	n.SetSponsors([]peer.ID{s.nodes[stage].id})
	return n
}

// backUp returns a stopped copy of a node.
func (s *swarm) backUp(n *node) *node {
	c := s.add(n.stage)
	c.id = n.id
	for link, r := range n.disk {
		c.disk[link] = r
	}
	return c
}

func copyRecord(r mesh.Record) mesh.Record {
	if r.End.Next != nil {
		next := *r.End.Next
		r.End.Next = &next
	}
	for _, e := range []*transform.Epoch{&r.End.Current, r.End.Next} {
		if e != nil && e.Port != nil {
			e.Port = must(transform.ParsePort(width, must(e.Port.AppendBinary(nil))))
		}
	}
	return r
}

func (n *node) start() {
	n.setOffline(false)
	c := n.s.base
	c.Self, c.Stage, c.Width, c.Rotate, c.Store, c.Host, c.Rand = n.id, n.stage, width, n.rotate, n, n, n.s.rand
	n.s.runs++
	c.Run, c.Secret = fmt.Sprint(n.s.runs), []byte(n.id)
	c.Now = func() time.Time { return n.s.now }
	for _, r := range n.disk {
		c.Records = append(c.Records, copyRecord(r))
	}
	slices.SortFunc(c.Records, func(a, b mesh.Record) int { return slices.Compare(a.End.Link[:], b.End.Link[:]) })
	n.served, n.finish = map[transform.EpochID]bool{}, nil
	n.Mesh = must(mesh.New(c))
}

// setOffline also closes the node's streams.
func (n *node) setOffline(offline bool) {
	n.offline = offline
	for conn := range n.s.serial + 1 {
		if ends := n.s.streams[conn]; slices.Contains(ends[:], n) {
			n.s.hangUp(conn)
		}
	}
}

func (s *swarm) connect(a, b *node) mesh.Conn {
	s.serial++
	s.streams[s.serial] = [2]*node{a, b}
	a.Connected(s.serial, b.id, b.stage)
	b.Connected(s.serial, a.id, a.stage)
	return s.serial
}

func (s *swarm) hangUp(conn mesh.Conn) {
	if ends, ok := s.streams[conn]; ok {
		delete(s.streams, conn)
		ends[0].Disconnected(conn)
		ends[1].Disconnected(conn)
	}
}

func (s *swarm) dial() {
	connected := map[*node][]peer.ID{}
	for _, ends := range s.streams {
		connected[ends[0]], connected[ends[1]] = append(connected[ends[0]], ends[1].id), append(connected[ends[1]], ends[0].id)
	}
	for _, n := range s.nodes {
		if n.Mesh == nil || n.offline {
			continue
		}
		for _, id := range n.Wanted() {
			i := slices.IndexFunc(s.nodes, func(o *node) bool { return o.id == id && o.Mesh != nil && !o.offline })
			if i >= 0 && !slices.Contains(connected[n], id) {
				s.connect(n, s.nodes[i])
				connected[s.nodes[i]] = append(connected[s.nodes[i]], n.id)
			}
		}
	}
}

// run lets time pass, ticking each mesh only when it has asked.
func (s *swarm) run(d time.Duration) {
	for end := s.now.Add(d); ; {
		for ; len(s.delayed) > 0 && !s.delayed[0].arrives.After(s.now); s.delayed = s.delayed[1:] {
			s.mail = append(s.mail, s.delayed[0].deliver)
		}
		for s.dial(); len(s.mail) > 0; s.mail = s.mail[1:] {
			s.mail[0]()
		}
		next := end
		if len(s.delayed) > 0 && s.delayed[0].arrives.Before(next) {
			next = s.delayed[0].arrives
		}
		for _, n := range s.nodes {
			if n.Mesh != nil && n.NextTick().Before(next) {
				next = n.NextTick()
			}
			if n.finish != nil && n.workEnds.Before(next) {
				next = n.workEnds
			}
		}
		if s.now = next; next.Equal(end) {
			return
		}
		for _, n := range s.nodes {
			if finish := n.finish; finish != nil && !n.workEnds.After(s.now) {
				n.finish = nil
				finish()
			} else if n.Mesh != nil && !n.NextTick().After(s.now) {
				n.Tick()
			}
		}
	}
}

func (s *swarm) verifyAll() {
	for _, n := range s.nodes {
		if n.Mesh != nil {
			for _, l := range n.Links() {
				n.MarkVerified(l.ID)
			}
		}
	}
}

func (s *swarm) post(from *node, conn mesh.Conn, deliver func()) {
	if s.delay == nil {
		s.mail = append(s.mail, deliver)
		return
	}
	arrives := s.now.Add(s.delay())
	for _, l := range s.delayed {
		if l.from == from && l.conn == conn && l.arrives.After(arrives) {
			arrives = l.arrives
		}
	}
	s.delayed = append(s.delayed, letter{from, conn, arrives, deliver})
	slices.SortStableFunc(s.delayed, func(a, b letter) int { return a.arrives.Compare(b.arrives) })
}

func (n *node) Send(conn mesh.Conn, msg mesh.Message) {
	s := n.s
	head := must(json.Marshal(msg))
	s.post(n, conn, func() {
		ends, open := s.streams[conn]
		if !open {
			return
		}
		to := ends[1-slices.Index(ends[:], n)]
		arrived := mesh.Message{Body: msg.Body}
		if err := json.Unmarshal(head, &arrived); err != nil || len(head) > mesh.MaxJSON || len(msg.Body) > mesh.MaxBody(width, n.stage == to.stage) {
			s.t.Fatalf("a driver would refuse %s with a body of %d bytes: %v", head, len(msg.Body), err)
		}
		if s.filter == nil || s.filter(n, to, &arrived) {
			to.received = append(to.received, arrived)
			to.Receive(conn, arrived)
		}
	})
}

func (n *node) Drop(conn mesh.Conn, _ string) {
	if ends, open := n.s.streams[conn]; open {
		ends[1-slices.Index(ends[:], n)].dropped++
		n.s.mail = append(n.s.mail, func() { n.s.hangUp(conn) })
	}
}

func (n *node) Compute(work, done func()) {
	if n.finish != nil {
		n.s.t.Fatal("two jobs at once")
	}
	n.jobs++
	n.workEnds = n.s.now.Add(n.workTime + time.Millisecond)
	n.finish = func() {
		work()
		done()
	}
}

func (n *node) Serve(_ transform.LinkID, _ transform.Side, _ peer.ID, epoch transform.EpochID, _ *transform.Port) {
	n.served[epoch] = true
}

func (n *node) Retire(_ transform.LinkID, epoch transform.EpochID) { delete(n.served, epoch) }
func (n *node) Credential(id peer.ID) []byte                       { return []byte(id) }
func (n *node) Event(e mesh.Event)                                 { n.events = append(n.events, e) }

func (n *node) Leased(id peer.ID) bool {
	_, _, err := n.CheckCredential([]byte(id))
	return err == nil
}

func (n *node) CheckCredential(credential []byte) (peer.ID, int, error) {
	for _, other := range n.s.nodes {
		if other.id == peer.ID(credential) && !other.lapsed {
			return other.id, other.stage, nil
		}
	}
	return "", 0, errors.New("no lease")
}

func (n *node) Save(r mesh.Record) error {
	if n.diskFull {
		return errors.New("no space left on device")
	}
	n.disk[r.End.Link] = copyRecord(r)
	return nil
}

func (n *node) Remove(link transform.LinkID) error {
	delete(n.disk, link)
	return nil
}

// link returns the node's newest link with a neighbour on a side, or the zero LinkInfo.
func (n *node) link(side transform.Side, with *node) (info mesh.LinkInfo) {
	for _, l := range n.Links() {
		if l.Side == side && l.Neighbour == with.id {
			info = l
		}
	}
	return info
}

func (n *node) live(side transform.Side) int {
	return len(slices.DeleteFunc(n.Links(), func(l mesh.LinkInfo) bool { return l.Side != side || l.State != mesh.Live }))
}

func (n *node) count(kind mesh.EventKind) int {
	return len(slices.DeleteFunc(slices.Clone(n.events), func(e mesh.Event) bool { return e.Kind != kind }))
}

func (n *node) gotPort() bool {
	return slices.ContainsFunc(n.received, func(m mesh.Message) bool { return m.Kind == mesh.KindHandOver })
}

func (n *node) warns(text string) bool {
	return strings.Contains(strings.Join(n.Warnings(), "\n"), text)
}
