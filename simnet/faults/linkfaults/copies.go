package linkfaults

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

const (
	// copyTime is how long a scenario runs before it is checked: more than a rotation period.
	copyTime = 45 * time.Second
	// restartTime allows for dialling, and for a neighbour's wait for the old run.
	restartTime = 10 * time.Second
)

// A copyScenario is one way in which a folder comes to run twice, or seems to. It returns the runs, and the one that must win if that is known.
type copyScenario struct {
	name  string
	start func(w *world, m *member) (runs []*process, winner *process)
}

var copyScenarios = []copyScenario{
	{"two copies of a folder that has never run start together", (*world).startTwins},
	{"two copies start together", (*world).startTwins},
	{"a running folder is copied", (*world).copyRunning},
	{"a running folder is copied while a neighbour is down", func(w *world, m *member) ([]*process, *process) {
		down := w.byID[pick(w, m.original.mesh.Links()).Neighbour]
		w.stop(down.original)
		w.after(w.upTo(copyTime/3), func() { w.boot(down) })
		runs, _ := w.copyRunning(m)
		return runs, nil
	}},
	{"a backup starts beside its original", func(w *world, m *member) ([]*process, *process) {
		backup := m.disk.copy()
		w.runFor(w.upTo(2 * copyTime))
		w.undisturbed = m
		return []*process{m.original, w.startCopy(m, backup)}, m.original
	}},
	{"a backup starts while its original is stopped", func(w *world, m *member) ([]*process, *process) {
		backup := m.disk.copy()
		w.runFor(2 * copyTime)
		w.stop(m.original)
		copied := w.startCopy(m, backup)
		w.runFor(w.upTo(copyTime))
		w.boot(m)
		return []*process{m.original, copied}, m.original
	}},
	{"a holder loses power, and its neighbours' streams linger", func(w *world, m *member) ([]*process, *process) {
		for _, end := range m.original.ends {
			end.cut = true
			w.after(2*idleTimeout, end.far.close)
		}
		w.stop(m.original)
		w.boot(m)
		if w.runFor(restartTime); m.up() && slices.ContainsFunc(m.original.mesh.Links(), isFrozen) {
			w.fail(Copies, "%s has a frozen link %v after its restart", m.name, restartTime)
		}
		return []*process{m.original}, m.original
	}},
	{"two copies each reach one side alone", func(w *world, m *member) ([]*process, *process) {
		w.stop(m.original)
		w.boot(m)
		runs := []*process{m.original, w.startCopy(m, m.disk.copy())}
		runs[0].blind = func(o *member) bool { return o.Stage == (m.Stage+1)%w.stages }
		runs[1].blind = func(o *member) bool { return m.Stage == (o.Stage+1)%w.stages }
		w.runFor(copyTime)
		runs[0].blind, runs[1].blind = nil, nil
		return runs, nil
	}},
	{"a copy starts while its original is cut off, and the original comes back", func(w *world, m *member) ([]*process, *process) {
		original := m.original
		original.blind = func(*member) bool { return true }
		for _, end := range original.ends {
			end.cut, end.far.cut = true, true
			w.after(w.upTo(2*idleTimeout), end.close)
			w.after(w.upTo(2*idleTimeout), end.far.close)
		}
		copied := w.startCopy(m, m.disk.copy())
		w.runFor(w.upTo(copyTime))
		original.blind = nil
		w.runFor(2 * idleTimeout)
		return []*process{original, copied}, nil
	}},
}

func (p *process) sees(m *member) bool { return p.blind == nil || !p.blind(m) }

func isFrozen(l mesh.LinkInfo) bool { return l.State == mesh.Frozen }

func (d *disk) copy() *disk {
	c := newDisk()
	maps.Copy(c.records, d.records) // records on a disk are replaced, never changed
	return c
}

func (w *world) startCopy(m *member, d *disk) *process {
	w.counts.Clones++
	p := &process{w: w, member: m, name: m.name + "'", disk: d}
	m.clone = p
	p.start()
	return p
}

func (w *world) startTwins(m *member) ([]*process, *process) {
	w.stop(m.original)
	twin := m.disk.copy()
	w.boot(m)
	first := m.original
	w.runFor(w.upTo(pick(w, []time.Duration{0, time.Second})))
	return []*process{first, w.startCopy(m, twin)}, nil
}

func (w *world) copyRunning(m *member) ([]*process, *process) {
	if !slices.ContainsFunc(w.members, func(o *member) bool { return !o.up() }) {
		w.undisturbed = m
	}
	return []*process{m.original, w.startCopy(m, m.disk.copy())}, m.original
}

// runCopyScenario runs a folder twice in a swarm that has no other fault. Any peer may be the one: an entry, a founder or a joiner.
func (w *world) runCopyScenario() {
	w.expiry, w.patience = mesh.DefaultLinkExpiry, patience
	w.stages = 2 + w.random.IntN(3)
	w.rates.delay = pick(w, []time.Duration{5 * time.Millisecond, 100 * time.Millisecond})
	number := w.random.IntN(len(copyScenarios))
	w.found()
	if number > 0 {
		for range pick(w, []int{0, 1, 4}) {
			w.join(w.random.IntN(w.stages))
		}
		w.announce()
		w.runFor(copyTime + w.upTo(mesh.DefaultRotate))
	}
	if w.err != nil {
		return
	}
	m := pick(w, w.members)
	w.log("%s, at %s", copyScenarios[number].name, m.name)
	links := m.disk.links()
	runs, winner := copyScenarios[number].start(w, m)
	w.runFor(copyTime)
	w.checkCopies(runs, winner, links)
}

func (w *world) checkCopies(runs []*process, winner *process, links []transform.LinkID) {
	var left []*process
	for _, p := range runs {
		if p != nil && !errors.Is(p.exit, mesh.ErrRival) && !errors.Is(p.exit, mesh.ErrStale) {
			left = append(left, p)
		}
	}
	if len(left) != 1 || winner != nil && left[0] != winner {
		w.fail(Copies, "%d of the folder's %d runs are left, or the wrong one is", len(left), len(runs))
		return
	}
	p := left[0]
	for _, id := range links {
		own := p.disk.records[id]
		out, in, stage := own.End, w.byID[own.Neighbour].disk.records[id].End, p.member.Stage
		if own.End.Side == transform.In {
			out, in, stage = in, out, (stage+w.stages-1)%w.stages
		}
		live := func(l mesh.LinkInfo) bool {
			return l.ID == id && l.State == mesh.Live && w.now().Sub(l.Rotated) < copyTime
		}
		if !near(product(out, in), w.bridge(stage)) || !slices.ContainsFunc(p.mesh.Links(), live) {
			w.fail(Copies, "%s is left, and has lost %.6s or does not rotate it", p.name, id)
		}
	}
}

// watchForStall requires both ends to keep every link of an original live while its copy is turned away.
func (w *world) watchForStall(p *process, e mesh.Event) {
	m := w.undisturbed
	if m == nil || p.mesh == nil || e.Kind != mesh.EventState || p.isClone() || p.member != m && e.Peer != m.ID {
		return
	}
	if slices.ContainsFunc(p.mesh.Links(), func(l mesh.LinkInfo) bool { return l.ID == e.Link && l.State != mesh.Live && l.Rotations > 0 }) {
		w.fail(Copies, "a copy of %s interrupted %.6s at %s", m.name, e.Link, p.name)
	}
}
