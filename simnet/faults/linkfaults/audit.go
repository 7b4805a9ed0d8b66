package linkfaults

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// An audit watches every step from outside the meshes, and keeps its own account of each link.
// Its hooks do nothing on a nil audit.
type audit struct {
	w       *world
	links   map[transform.LinkID]*history
	order   []*history
	given   map[holding]transform.Side // by the epoch, which a hand-over names
	runs    map[holding]*run           // by the link
	witness *run                       // of the link that last rotated
	copied  map[transform.LinkID]bool  // in the clone's folder when it started
	misled  map[*member]bool           // a hostile sponsor has named a neighbour to it, perhaps falsely
	forged  bool                       // a hostile sponsor has made up a port
}

type holding struct {
	member *member
	id     [16]byte
}

// A history is what is known of one link.
type history struct {
	id      transform.LinkID
	out, in *member
	// established is set once an end has reported a rotation. From then on the link must not be lost,
	// unless it is excused: one end is hostile, lost its file, or erased its port for a good reason.
	established, excused bool
	suspected            bool // a canary failed on a route through it
	product              []float64
}

// A run is one end's record of rotations.
type run struct {
	member      *member
	side        transform.Side
	first, last time.Duration
	reported    time.Duration // like last, but without saves that the mesh took for failures
	verified    bool
}

func newAudit(w *world) *audit {
	return &audit{
		w: w, links: map[transform.LinkID]*history{}, given: map[holding]transform.Side{},
		runs: map[holding]*run{}, copied: map[transform.LinkID]bool{}, misled: map[*member]bool{},
	}
}

func (a *audit) history(id transform.LinkID) *history {
	if a.links[id] == nil {
		a.links[id] = &history{id: id}
		a.order = append(a.order, a.links[id])
	}
	return a.links[id]
}

func (a *audit) run(m *member, id transform.LinkID) *run {
	key := holding{m, id}
	if a.runs[key] == nil {
		a.runs[key] = &run{member: m, first: a.w.clock, last: a.w.clock}
	}
	return a.runs[key]
}

func (a *audit) excuse(id transform.LinkID)                { a.history(id).excused = true }
func (a *audit) suspecting(id transform.LinkID)            { a.history(id).suspected = true }
func (a *audit) verifying(p *process, id transform.LinkID) { a.run(p.member, id).verified = true }
func (a *audit) forging()                                  { a.forged = true }

func (a *audit) cloning(backup *disk) {
	for id := range backup.records {
		a.copied[id] = true
	}
}

// exiting lets only a hostile neighbour's word stop a folder's newest copy, which its operator then starts again.
func (a *audit) exiting(p *process) {
	if a == nil || p.isClone() {
		return
	}
	lied := func(l mesh.LinkInfo) bool { return l.State == mesh.Stale && a.w.byID[l.Neighbour].hostile }
	if !errors.Is(p.exit, mesh.ErrStale) || !slices.ContainsFunc(p.mesh.Links(), lied) {
		a.w.fail(Clone, "%s took itself for a copy: %v", p.name, p.exit)
	}
	a.w.after(a.w.outage(), func() { a.w.boot(p.member) })
}

func (p *process) isClone() bool { return p.disk != p.member.disk }

func (h *history) survives() bool {
	return h.established && !h.excused && !h.out.departed && !h.in.departed
}

func (a *audit) give(m *member, epoch transform.EpochID, side transform.Side) {
	key := holding{m, epoch}
	if had, ok := a.given[key]; ok && had != side {
		a.w.fail(Custody, "%s was given both ports of epoch %.6s", m.name, epoch)
	}
	a.given[key] = side
}

func (a *audit) delivering(from, to *process, msg mesh.Message) {
	if a == nil || msg.Kind != mesh.KindHandOver {
		return
	}
	if from.member.hostile {
		a.misled[to.member] = true
		return
	}
	a.give(to.member, msg.Epoch, msg.Side)
	if to.member.Stage != from.member.Stage || to.member.ID == msg.Neighbour {
		a.w.fail(Custody, "%s handed a port of its stage to %s", from.name, to.name)
	}
}

func (a *audit) serving(p *process, id transform.LinkID, side transform.Side, neighbour *member, epoch transform.EpochID) {
	if a == nil || neighbour == nil {
		return
	}
	a.give(p.member, epoch, side)
	h := a.history(id)
	h.excused = h.excused || p.member.hostile || neighbour.hostile || p.isClone() && !a.copied[id]
	if p.isClone() {
		return
	}
	if h.out, h.in = p.member, neighbour; side == transform.In {
		h.out, h.in = neighbour, p.member
	}
	if in := h.in.original; side == transform.Out && h.survives() && in != nil && in.mesh != nil && in.serves(id, epoch) < 0 {
		a.w.fail(Boundary, "%s uses an epoch of %.6s that %s does not serve", p.name, id, in.name)
	}
}

func (a *audit) saved(p *process, r mesh.Record) {
	// A crash may come between a rotation's save and its event.
	if a != nil && !p.isClone() && r.End.Rotations > 0 && r.Rotated.Equal(a.w.now()) && !r.End.Erased() {
		a.extend(a.run(p.member, r.End.Link))
	}
}

// extend adds a rotation to a run, which starts afresh after a long gap.
func (a *audit) extend(r *run) {
	w := a.w
	if w.clock-r.last > 2*cmp.Or(w.rotate, mesh.DefaultRotate)+w.expiry/4 {
		r.first = w.clock
	}
	r.last = w.clock
}

func (a *audit) event(p *process, e mesh.Event) {
	if a == nil || p.member.hostile {
		return
	}
	w, neighbour := a.w, a.w.byID[e.Peer]
	switch {
	case neighbour == nil:
	case e.Kind == mesh.EventCopy && !neighbour.cloned && !neighbour.hostile && !p.isClone():
		w.fail(Clone, "%s reported %s, which has no copy", p.name, neighbour.name)
	case e.Kind == mesh.EventRotated && p.isClone() && a.copied[e.Link]:
		w.fail(Clone, "%s rotated %.6s from an old epoch", p.name, e.Link)
	case e.Kind == mesh.EventState && !a.adjacent(p.member, neighbour, e.Side) && !a.misled[p.member]:
		w.fail(Custody, "%s has a link with %s, which is not of the stage on that side", p.name, neighbour.name)
	case p.isClone():
	case e.Kind == mesh.EventRotated:
		a.history(e.Link).established = true
		a.witness = a.run(p.member, e.Link)
		a.witness.side, a.witness.reported = e.Side, w.clock
		a.extend(a.witness)
	case e.Kind == mesh.EventErased:
		a.erasing(p, e)
	}
}

// erasing allows a port to be erased only beside a verified link that has just rotated, and has been
// rotating for a whole expiry period since this one last did.
func (a *audit) erasing(p *process, e mesh.Event) {
	w, h, witness := a.w, a.history(e.Link), a.witness
	expired := witness != nil && witness.member == p.member && witness.side == e.Side && witness.verified &&
		witness.last == w.clock && w.clock-max(witness.first, a.run(p.member, e.Link).reported) >= w.expiry
	if expired {
		w.counts.Expiries++
	} else if h.survives() {
		w.fail(Boundary, "%s erased %.6s, whose other end survives: %s", p.name, e.Link, e.Detail)
	}
	h.excused = h.excused || h.established || expired
}

// afterInput looks at what one input changed on a process's disk and in its memory.
func (a *audit) afterInput(p *process) {
	if a == nil || p.isClone() {
		return
	}
	for _, id := range p.touched {
		a.checkBridge(a.history(id))
	}
	if p.dead {
		return
	}
	for _, old := range p.retired {
		if slices.ContainsFunc(old.port.Matrix(), func(v float32) bool { return v != 0 }) {
			a.w.fail(Erased, "%s keeps a retired port of %.6s in memory", p.name, old.link)
		}
	}
	if len(p.touched)+len(p.retired) == 0 {
		return
	}
	if id, found := p.strayPort(p.disk.failed); found {
		a.w.fail(Erased, "%s keeps a retired port of %.6s on disk", p.name, id)
	}
}

// strayPort finds a port on the disk that is not being served.
func (p *process) strayPort(except map[transform.LinkID]bool) (transform.LinkID, bool) {
	for _, id := range p.disk.links() {
		for _, epoch := range p.disk.records[id].End.Epochs() {
			if epoch.Port != nil && !except[id] && p.serves(id, epoch.ID) < 0 {
				return id, true
			}
		}
	}
	return transform.LinkID{}, false
}

// checkBridge asks whether the link would work if both its ends lost power now.
func (a *audit) checkBridge(h *history) {
	// An end that dies while erasing its port has no chance to say why.
	if !h.survives() || a.erasedUnheard(h) {
		return
	}
	now := product(h.out.disk.records[h.id].End, h.in.disk.records[h.id].End)
	if h.product == nil {
		if h.product = a.w.bridge(h.out.Stage); a.forged {
			h.product = now
		}
	}
	if now == nil {
		a.w.fail(Boundary, "the disks of %s and %s have no epoch of %.6s in common", h.out.name, h.in.name, h.id)
	} else if !near(now, h.product) {
		a.w.fail(Boundary, "the ports of %.6s no longer make its bridge", h.id)
	}
}

func (a *audit) erasedUnheard(h *history) bool {
	for _, m := range []*member{h.out, h.in} {
		if r, ok := m.disk.records[h.id]; ok && r.End.Erased() && !m.up() {
			h.excused = true
		}
	}
	return h.excused
}

func (a *audit) adjacent(m, neighbour *member, side transform.Side) bool {
	if side == transform.In {
		m, neighbour = neighbour, m
	}
	return (m.Stage+1)%a.w.stages == neighbour.Stage
}
