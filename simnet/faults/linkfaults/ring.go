package linkfaults

import (
	"errors"
	"math"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// sponsorSample is how many holders of its stage a peer learns of at a time.
const sponsorSample = 32

// announce stands in for the DHT: it tells each peer of the holders of its stage that are up.
func (w *world) announce() {
	byStage := make([][]peer.ID, w.stages)
	for _, m := range w.present((*member).up) {
		byStage[m.Stage] = append(byStage[m.Stage], m.ID)
	}
	for _, m := range w.members {
		ids := byStage[m.Stage]
		if len(ids) > sponsorSample {
			ids = ids[w.random.IntN(len(ids)-sponsorSample+1):][:sponsorSample]
		}
		for _, p := range []*process{m.original, m.clone} {
			p.do(func() { p.mesh.SetSponsors(ids) })
		}
	}
}

// report is what a holder tells the entries.
func (m *member) report() routing.Holder {
	holder := routing.Holder{ID: m.ID, Stage: m.Stage, Speed: 10}
	for _, l := range m.original.mesh.Links() {
		if l.State == mesh.Live {
			holder.Links = append(holder.Links, routing.Link{ID: l.ID, Side: l.Side, Neighbour: l.Neighbour, Verified: l.Verified})
		}
	}
	return holder
}

func (w *world) ringFrom(entry *member) *routing.Ring {
	var holders []routing.Holder
	for _, m := range w.present((*member).up) {
		if m.Stage != 0 && w.reachable(entry, m) && m.Leased(w.now(), nil) {
			holders = append(holders, m.report())
		}
	}
	return routing.NewRing(entry.report(), w.stages, holders)
}

func (w *world) entries() []*member {
	return w.present(func(m *member) bool { return m.Stage == 0 && m.up() })
}

// serveRequests does the entries' work: it sends canaries through new links, and tells peers whether
// they are on a cycle.
func (w *world) serveRequests() {
	onCycle := map[peer.ID]bool{}
	// Real entries work at once. If one always went first, its failed canaries could keep another's from ever being sent.
	entries := w.entries()
	first := int(w.clock/pollPeriod) % max(len(entries), 1)
	for _, entry := range slices.Concat(entries[first:], entries[:first]) {
		if !entry.up() {
			continue // it crashed while saving another entry's verdict
		}
		ring := w.ringFrom(entry)
		on, unverified := ring.Cycles()
		for id, yes := range on {
			onCycle[id] = onCycle[id] || yes
		}
		for _, link := range unverified {
			if route, err := ring.Through(link); err == nil {
				w.sendCanary(route)
			}
		}
	}
	for _, m := range w.members {
		p := m.original
		p.do(func() { p.mesh.SetOnCycle(onCycle[m.ID]) })
	}
}

var errWrong = errors.New("the vector came back wrong")

func (w *world) sendCanary(route routing.Route) {
	err := w.push(route)
	if err != nil && !errors.Is(err, errWrong) {
		return
	}
	for i, hop := range route {
		for _, id := range []peer.ID{hop.Peer, route[(i+1)%len(route)].Peer} {
			p := w.byID[id].original
			p.do(func() {
				if err == nil {
					w.audit.verifying(p, hop.Link)
					p.mesh.MarkVerified(hop.Link)
				} else {
					w.audit.suspecting(hop.Link)
					p.mesh.MarkFaulty(hop.Link)
				}
			})
		}
	}
}

// push sends a random vector round a route through the ports being served. At each stage it must be
// the same vector, in that stage's basis.
func (w *world) push(route routing.Route) error {
	plain := make([]float64, width)
	for i := range plain {
		plain[i] = w.random.NormFloat64()
	}
	x := multiply(plain, w.bases[0])
	for stage, hop := range route {
		next := (stage + 1) % w.stages
		from, to := w.byID[hop.Peer].original, w.byID[route[next].Peer].original
		if from == nil || to == nil || len(from.served[hop.Link]) == 0 {
			return errors.New("a hop is down")
		}
		out := from.served[hop.Link][len(from.served[hop.Link])-1]
		in := to.serves(hop.Link, out.epoch)
		if in < 0 {
			return errors.New("a hop does not serve the frame's epoch")
		}
		x = multiply(multiply(x, out.matrix), to.served[hop.Link][in].matrix)
		if !near(x, multiply(plain, w.bases[next])) {
			return errWrong
		}
	}
	return nil
}

func basis(model transform.Secret, stage int) []float64 {
	q := make([]float64, width*width)
	for i := range width {
		q[i*width+i] = 1
	}
	haar.New(transform.BasisSeed(model, stage), width).MulRight(q)
	return q
}

// bridge returns Q' R for the bases of a stage and the next.
func (w *world) bridge(stage int) []float64 {
	return multiply(transpose(w.bases[stage]), w.bases[(stage+1)%w.stages])
}

// product multiplies the Out end's port by the In end's of the same epoch, or is nil if there is none.
func product(out, in transform.End) []float64 {
	for _, epoch := range in.Epochs() {
		if epoch.ID == out.Current.ID && epoch.Port != nil && !out.Erased() {
			return multiply(out.Current.Port.Matrix(), epoch.Port.Matrix())
		}
	}
	return nil
}

// multiply returns a times the square matrix b.
func multiply[A, B float32 | float64](a []A, b []B) []float64 {
	c := make([]float64, len(a))
	for i, v := range a {
		row, k := i/width, i%width
		for j := range width {
			c[row*width+j] += float64(v) * float64(b[k*width+j])
		}
	}
	return c
}

func transpose[F any](m []F) []F {
	t := make([]F, len(m))
	for i, v := range m {
		t[i%width*width+i/width] = v
	}
	return t
}

func near(a, b []float64) bool {
	return len(a) > 0 && slices.EqualFunc(a, b, func(x, y float64) bool { return math.Abs(x-y) < 1e-4 })
}
