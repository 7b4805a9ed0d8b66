package linkfaults

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform/mesh"
)

// idleTimeout is how long a stream survives without getting through.
const idleTimeout = 15 * time.Second

// A streamEnd is one process's end of a stream. A stream keeps its order, so a loss cuts one
// direction for good, and each end finds that out in its own time.
type streamEnd struct {
	id      mesh.Conn
	owner   *process
	far     *streamEnd
	dialled bool
	closed  bool
	cut     bool          // nothing more that it sends arrives
	arrival time.Duration // of the last message that it sent
}

// A partition stops messages from the members inside it to those outside, or back, or both.
type partition struct {
	inside          map[*member]bool
	outward, inward bool
	until           time.Duration
}

// blockedUntil returns when messages from one member to another next get through.
func (w *world) blockedUntil(from, to *member) time.Duration {
	until := w.clock
	for _, p := range w.partitions {
		if p.until > until && p.inside[from] != p.inside[to] && (p.outward && p.inside[from] || p.inward && p.inside[to]) {
			until = p.until
		}
	}
	return until
}

func (w *world) reachable(a, b *member) bool {
	return w.blockedUntil(a, b) == w.clock && w.blockedUntil(b, a) == w.clock
}

func (w *world) delay() time.Duration { return time.Millisecond + w.upTo(w.rates.delay) }

// keepStreams dials the peers that the mesh wants, and hangs up on those that it no longer does.
func (p *process) keepStreams() {
	if p.dead {
		return
	}
	wanted := p.mesh.Wanted()
	connected := make(map[peer.ID]bool, len(p.ends))
	for _, end := range slices.Clone(p.ends) {
		id := end.far.owner.member.ID
		if _, found := slices.BinarySearch(wanted, id); !found && end.dialled {
			end.sever()
			end.close()
		}
		connected[id] = true
	}
	for _, id := range wanted {
		if to := p.w.byID[id]; to != nil && !connected[id] && !p.dialling[id] {
			p.dial(to)
		}
	}
	p.w.after(time.Second+p.w.upTo(2*time.Second), p.keepStreams)
}

func (p *process) dial(to *member) {
	w := p.w
	p.dialling[to.ID] = true
	w.after(2*w.delay(), func() {
		delete(p.dialling, to.ID)
		far := to.original
		if to.clone != nil && w.chance(0.5) {
			far = to.clone
		}
		if p.dead || far == nil || to.revoked || p.member.revoked || !w.reachable(p.member, to) || !p.sees(to) || !far.sees(p.member) {
			return
		}
		w.serial++
		near := &streamEnd{id: mesh.Conn(w.serial), owner: p, dialled: true}
		near.far = &streamEnd{id: near.id, owner: far, far: near}
		p.ends, far.ends = append(p.ends, near), append(far.ends, near.far)
		w.log("%s connects to %s", p.name, far.name)
		p.do(func() { p.mesh.Connected(near.id, to.ID, to.Stage) })
		far.do(func() { far.mesh.Connected(near.id, p.member.ID, p.member.Stage) })
	})
}

func (p *process) end(conn mesh.Conn) *streamEnd {
	if i := slices.IndexFunc(p.ends, func(e *streamEnd) bool { return e.id == conn }); i >= 0 && !p.dead {
		return p.ends[i]
	}
	return nil
}

func (p *process) Send(conn mesh.Conn, msg mesh.Message) {
	w, end := p.w, p.end(conn)
	if end == nil || end.cut {
		return
	}
	to := end.far.owner
	blocked := w.blockedUntil(p.member, to.member) - w.clock
	if blocked > idleTimeout || w.chance(w.rates.loss) {
		w.counts.Losses++
		w.log("%s loses its stream to %s", p.name, to.name)
		end.sever()
		return
	}
	w.counts.Messages++
	end.arrival = max(end.arrival, w.clock+blocked+w.delay())
	w.after(end.arrival-w.clock, func() { end.far.deliver(msg) })
	if w.chance(w.rates.crashInSend) {
		w.crash(p)
	}
}

func (e *streamEnd) deliver(msg mesh.Message) {
	p, from := e.owner, e.far.owner
	if e.closed || p.dead {
		return
	}
	w := p.w
	kind, link := string(msg.Kind), msg.Link
	if msg.Step != nil {
		kind, link = string(msg.Step.Kind), msg.Step.Link
		w.record(msg.Step.Proof)
	}
	w.record([]byte(from.name), []byte(p.name), []byte(kind), link[:], msg.Body)
	if w.trace != nil {
		w.log("  %s > %s %s %.6s %s", from.name, p.name, kind, link, msg.Reason)
	}
	if w.meter != nil {
		w.meter(from.member, p.member, msg)
	}
	p.lastSender = from.member
	w.audit.delivering(from, p, msg)
	p.do(func() { p.mesh.Receive(e.id, msg) })
}

func (p *process) Drop(conn mesh.Conn, reason string) {
	if end := p.end(conn); end != nil {
		p.w.log("%s drops %s: %s", p.name, end.far.owner.name, reason)
		end.sever()
		p.w.after(0, end.close)
	}
}

// sever stops what this end sends from now on. Both ends notice later: at once, or by a timeout.
func (e *streamEnd) sever() {
	if e.cut {
		return
	}
	e.cut = true
	w := e.owner.w
	for _, end := range []*streamEnd{e, e.far} {
		wait := w.delay()
		if w.chance(w.rates.silentClose) {
			wait += w.upTo(idleTimeout)
		}
		w.after(wait, end.close)
	}
}

func (e *streamEnd) close() {
	if !e.closed {
		e.closed = true
		p := e.owner
		p.ends = slices.DeleteFunc(p.ends, func(other *streamEnd) bool { return other == e })
		p.do(func() { p.mesh.Disconnected(e.id) })
	}
}
