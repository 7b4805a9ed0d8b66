package linkfaults

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A process is one run of a peer, from its start to its crash. It stands in for the node's driver.
type process struct {
	w      *world
	member *member
	name   string
	disk   *disk
	mesh   *mesh.Mesh
	dead   bool
	exit   error         // why it stopped of its own accord
	tickAt time.Duration // zero if no tick is queued

	blind    func(*member) bool // unless nil, picks those to whom it can make no stream
	ends     []*streamEnd
	dialling map[peer.ID]bool
	served   map[transform.LinkID][]servedPort // oldest first

	lastSender *member
	touched    []transform.LinkID // on disk, since the last audit
	retired    []servedPort       // likewise
	sent       []mesh.Message     // what a hostile process may replay
}

type servedPort struct {
	link   transform.LinkID
	epoch  transform.EpochID
	matrix []float32       // the driver's copy
	port   *transform.Port // the mesh's own, kept to see that it is erased
}

func (w *world) boot(m *member) {
	if !m.up() && !m.departed {
		m.original = &process{w: w, member: m, name: m.name, disk: m.disk}
		m.original.start()
	}
}

func (p *process) start() {
	w := p.w
	w.log("%s starts", p.name)
	p.dialling, p.served = map[peer.ID]bool{}, map[transform.LinkID][]servedPort{}
	clear(p.disk.failed)
	config := mesh.Config{
		Self: p.member.ID, Run: fmt.Sprintf("%x", w.bytes(8)), Secret: []byte(p.member.name), Stage: p.member.Stage, Stages: w.stages, Width: width,
		Rotate: w.rotate, LinkExpiry: w.expiry, Patience: w.patience,
		Store: store{p}, Host: p, Now: w.now, Rand: w.source,
	}
	for _, link := range p.disk.links() {
		config.Records = append(config.Records, w.copyRecord(p.disk.records[link]))
	}
	if p.member.hostile {
		config.Host = hostileHost{p}
	}
	if w.bug.wrap != nil {
		w.bug.wrap(p, &config)
	}
	var err error
	if p.mesh, err = mesh.New(config); !w.must(err) {
		p.dead = true
		return
	}
	p.do(func() {
		for _, m := range w.members {
			if m.revoked {
				p.mesh.Revoke(m.ID)
			}
		}
	})
	p.keepStreams()
}

// do gives the mesh one input, as the driver's loop would.
func (p *process) do(input func()) {
	if p == nil || p.dead {
		return
	}
	input()
	w := p.w
	w.audit.afterInput(p)
	if why := p.mesh.Displaced(); why != nil && !p.dead {
		w.log("%s exits: %v", p.name, why)
		p.exit = why
		w.audit.exiting(p)
		w.stop(p)
		return
	}
	p.touched, p.retired = p.touched[:0], p.retired[:0]
	wait := p.mesh.NextTick().Sub(w.now())
	if wait <= 0 {
		w.must(errors.New("a mesh asked for a tick in the past, which would spin its driver"))
	}
	if at := w.clock + wait; p.tickAt == 0 || at < p.tickAt {
		p.tickAt = at
		w.after(wait, func() {
			if p.tickAt == at {
				p.tickAt = 0
				p.do(p.mesh.Tick)
			}
		})
	}
}

func (w *world) stop(p *process) {
	if p == nil || p.dead {
		return
	}
	p.dead = true
	for _, end := range slices.Clone(p.ends) {
		end.sever()
	}
	if p == p.member.original {
		p.member.original = nil
	} else {
		p.member.clone = nil
	}
}

func (w *world) crash(p *process) {
	if p == nil || p.dead {
		return
	}
	w.log("%s crashes", p.name)
	w.counts.Crashes++
	w.stop(p)
	w.after(w.outage(), func() { w.boot(p.member) })
}

func (p *process) Compute(work, done func()) {
	p.w.after(p.w.rates.compute+p.w.upTo(p.w.rates.computeJitter), func() {
		p.do(func() {
			work()
			done()
		})
	})
}

func (p *process) Serve(link transform.LinkID, side transform.Side, neighbour peer.ID, epoch transform.EpochID, port *transform.Port) {
	if !p.dead {
		p.served[link] = append(p.served[link], servedPort{link, epoch, slices.Clone(port.Matrix()), port})
		p.w.audit.serving(p, link, side, p.w.byID[neighbour], epoch)
	}
}

func (p *process) Retire(link transform.LinkID, epoch transform.EpochID) {
	if i := p.serves(link, epoch); i >= 0 {
		p.retired = append(p.retired, p.served[link][i])
		p.served[link] = slices.Delete(p.served[link], i, i+1)
	}
}

// serves returns the index of an epoch among a link's served ports, or -1.
func (p *process) serves(link transform.LinkID, epoch transform.EpochID) int {
	return slices.IndexFunc(p.served[link], func(s servedPort) bool { return s.epoch == epoch })
}

func (p *process) Leased(id peer.ID) bool {
	m := p.w.byID[id]
	return m != nil && !m.revoked && m.Leased(p.w.now(), nil)
}

// Credential is the peer's ID alone: signatures are package custody's concern, and are slow.
func (p *process) Credential(id peer.ID) []byte { return []byte(id) }

func (p *process) CheckCredential(credential []byte) (peer.ID, int, error) {
	id := peer.ID(credential)
	if !p.Leased(id) {
		return "", 0, errors.New("no current grant")
	}
	return id, p.w.byID[id].Stage, nil
}

func (p *process) Event(e mesh.Event) {
	if p.dead {
		return
	}
	w := p.w
	w.record([]byte(p.name), []byte(e.Kind), e.Link[:], []byte(e.Detail))
	if w.trace != nil {
		w.log("%s %s %.6s with %s: %s", p.name, e.Side, e.Link, w.nameOf(e.Peer), e.Detail)
	}
	switch e.Kind {
	case mesh.EventRotated:
		p.member.rotations++
		if e.Side == transform.Out {
			w.counts.Rotations++
		}
	case mesh.EventSponsored:
		w.counts.Forks++
	case mesh.EventCopy:
		w.counts.ClonesRefused++
	}
	w.audit.event(p, e)
	w.watchForStall(p, e)
}

func (w *world) nameOf(id peer.ID) string {
	if m := w.byID[id]; m != nil {
		return m.name
	}
	return "nobody"
}
