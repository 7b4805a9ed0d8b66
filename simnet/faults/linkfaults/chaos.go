package linkfaults

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// faultRates holds the faults that strike single messages and writes. The rates are probabilities.
type faultRates struct {
	active                        bool
	delay, compute, computeJitter time.Duration
	loss, silentClose             float64
	crashInSend, crashInWrite     float64
	diskError                     float64
}

func noFaults() faultRates {
	return faultRates{delay: 40 * time.Millisecond, compute: 20 * time.Millisecond, computeJitter: 50 * time.Millisecond}
}

// outage is how long a fault lasts: often a moment, and sometimes long enough for links to expire.
func (w *world) outage() time.Duration {
	return w.upTo(pick(w, []time.Duration{time.Second, 10 * time.Second, 40 * time.Second, 2 * chaosTime}))
}

// scheduleFaults lets the seed choose which faults this run has and how often, so that some runs have
// many of one kind and others a few of each.
func (w *world) scheduleFaults() {
	rate := func(most float64) float64 { return pick(w, []float64{0, 0, most / 5, most}) }
	w.rates = faultRates{
		active:        true,
		delay:         pick(w, []time.Duration{5 * time.Millisecond, 200 * time.Millisecond, 2 * time.Second}),
		computeJitter: pick(w, []time.Duration{10 * time.Millisecond, 2 * time.Second}),
		loss:          rate(0.04), silentClose: 0.5, crashInSend: rate(0.01), crashInWrite: rate(0.04), diskError: rate(0.15),
	}
	faults := []func(*member){
		func(m *member) { w.crash(m.original) }, w.powerCut, w.fillDisk, w.partition, w.replace, w.expireLease, w.damage,
	}
	for _, fault := range faults {
		for range pick(w, []int{0, 0, 1, 3}) {
			w.after(w.upTo(chaosTime), func() { fault(pick(w, w.present((*member).honest))) })
		}
	}
	if w.chance(0.4) {
		w.after(w.upTo(chaosTime/3), func() { w.backUp(pick(w, w.present((*member).honest))) })
	}
	if w.chance(0.4) {
		w.after(w.upTo(chaosTime/3), w.inviteHostile)
	}
}

func (w *world) powerCut(*member) {
	if w.chance(0.3) {
		for _, m := range w.members {
			w.crash(m.original)
		}
	}
}

func (w *world) fillDisk(m *member) {
	w.log("%s fills its disk", m.name)
	m.disk.fullUntil = w.clock + w.outage()
}

func (w *world) partition(first *member) {
	p := partition{inside: map[*member]bool{first: true}, until: w.clock + w.outage()}
	names := first.name
	share := pick(w, []float64{0, 0.5})
	for _, m := range w.members {
		if m != first && w.chance(share) {
			p.inside[m] = true
			names += " " + m.name
		}
	}
	ways := 1 + w.random.IntN(3)
	p.outward, p.inward = ways&1 != 0, ways&2 != 0
	w.log("partition round %s until %.3f: outward %t, inward %t", names, p.until.Seconds(), p.outward, p.inward)
	w.partitions = append(w.partitions, p)
	w.counts.Partitions++
}

// replace is churn: a newcomer joins a stage, and a little later one of its holders leaves for good.
func (w *world) replace(m *member) {
	w.join(m.Stage)
	w.after(w.upTo(30*time.Second), func() {
		others := w.present(func(o *member) bool { return o != m && o.Stage == m.Stage && o.honest() })
		if w.rates.active && !m.departed && len(others) > 0 {
			w.depart(m)
			if w.chance(0.3) {
				w.revoke(m)
			}
		}
	})
}

func (w *world) depart(m *member) {
	w.log("%s leaves", m.name)
	m.departed = true
	w.counts.Departures++
	w.stop(m.original)
	w.stop(m.clone)
}

func (w *world) revoke(m *member) {
	w.log("%s is revoked", m.name)
	m.revoked = true
	for _, other := range w.members {
		p := other.original
		p.do(func() { p.mesh.Revoke(m.ID) })
	}
}

func (w *world) expireLease(m *member) {
	w.log("%s lets its lease lapse", m.name)
	m.LeaseEnds = w.now()
	w.after(w.outage(), func() { w.renew(m) })
}

// damage destroys one of a member's link files while it is down.
func (w *world) damage(m *member) {
	if links := m.disk.links(); len(links) > 0 && w.chance(0.3) {
		link := pick(w, links)
		w.log("%s loses the file of %.6s", m.name, link)
		w.crash(m.original)
		delete(m.disk.records, link)
		m.tainted = true
		w.audit.excuse(link)
	}
}

// backUp copies a member's folder, and starts the copy once the original has rotated past it.
// Copies that are still current are covered by copyScenarios.
func (w *world) backUp(m *member) {
	backup := m.disk.copy()
	started := false
	w.every(pollPeriod, func() {
		if started || !w.rates.active || m.departed || !w.outdated(backup) {
			return
		}
		started, m.cloned, m.tainted = true, true, true
		w.audit.cloning(backup)
		w.startCopy(m, backup)
	})
}

func (w *world) outdated(backup *disk) bool {
	for link, r := range backup.records {
		theirs := w.byID[r.Neighbour]
		if theirs == nil || theirs.disk.records[link].End.Rotations < r.End.Rotations+2 || theirs.disk.failed[link] {
			return false
		}
	}
	return len(backup.records) > 0
}

// heal ends every fault. Hostile members are revoked, as their neighbours' reports would bring about.
func (w *world) heal() {
	w.log("healing")
	w.rates, w.partitions = noFaults(), nil
	for _, m := range w.members {
		m.disk.fullUntil = 0
		w.renew(m)
		w.stop(m.clone)
	}
	for _, m := range w.members {
		if m.hostile {
			w.depart(m)
			w.revoke(m)
		}
		w.boot(m)
	}
}

// recoverBoundaries is the publisher using its recovery file where a boundary has no link left.
// The Boundary check has already shown that each of those links was lost to a fault, not to the protocol.
func (w *world) recoverBoundaries() {
	for stage := range w.stages {
		holders := w.present(func(m *member) bool { return m.Stage == stage })
		if slices.ContainsFunc(holders, w.hasSoundLink) {
			continue
		}
		from := pick(w, holders)
		to := pick(w, w.present(func(m *member) bool { return m.Stage == (stage+1)%w.stages }))
		out, in := w.issue(from, to)
		w.log("the publisher links %s to %s", from.name, to.name)
		w.counts.Recoveries++
		for _, end := range []struct {
			p *process
			r mesh.Record
		}{{from.original, out}, {to.original, in}} {
			end.p.do(func() { w.must(end.p.mesh.Adopt(end.r)) })
		}
	}
}

// hasSoundLink reports whether a member has a link to the next stage whose ports make the bridge.
func (w *world) hasSoundLink(m *member) bool {
	for _, r := range m.disk.records {
		if to := w.byID[r.Neighbour]; to != nil && !to.departed && r.End.Side == transform.Out {
			if near(product(r.End, to.disk.records[r.End.Link].End), w.bridge(m.Stage)) {
				return true
			}
		}
	}
	return false
}
