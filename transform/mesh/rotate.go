package mesh

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform"
)

func (m *Mesh) sendStep(l *link, to Conn, step *transform.Message) {
	head := *step
	head.Vectors = nil
	msg := Message{Kind: KindStep, Step: &head, Pace: m.pace(l.side), Body: slices.Clone(step.Vectors)}
	if step.Kind == transform.Answer {
		msg.Run = m.config.Run
	}
	m.send(to, msg)
}

func (m *Mesh) refuse(to Conn, id transform.LinkID, reason Reason) {
	m.send(to, Message{Kind: KindRefuse, Link: id, Reason: reason})
}

func (m *Mesh) onStep(c *conn, msg Message) {
	if msg.Step == nil || len(msg.Body) > MaxBody(m.config.Width, false) {
		return
	}
	step := *msg.Step
	step.Vectors = msg.Body
	l := m.byID[step.Link]
	switch {
	case l != nil && l.fork != nil:
		m.onForkStep(l, c, step)
		return
	case l == nil || l.neighbour != c.peer || c.stage != m.stageOn(l.side) || !l.faultyUntil.IsZero():
		if step.Kind == transform.Ask || step.Kind == transform.Offer {
			m.refuse(c.id, step.Link, ReasonUnknown)
		}
		return
	case step.Kind == transform.Ask && l.conn == 0 && !l.asking && l.seeksProof():
		// This goes before the answer, so that two ends with nothing in common do not ask for ever.
		m.ask(l, c)
	case step.Kind == transform.Answer:
		l.asking = false
	case step.Kind != transform.Ask && !c.settled():
		return
	}
	result, _ := l.machine.Receive(step) // save has reported its error, and the result holds regardless
	m.weigh(l, c, msg, result.Verdict)
	if m.byID[l.id] == l {
		m.apply(l, c.id, result)
	}
}

// weigh acts on what a message showed about its sender.
func (m *Mesh) weigh(l *link, c *conn, msg Message, verdict transform.Verdict) {
	switch verdict {
	case transform.Unproven:
	case transform.Proven, transform.Declined, transform.Gone:
		if l.erased || verdict == transform.Gone {
			m.lastEpochShown(l)
			return
		}
		if m.pin(c, msg.Run); !c.settled() {
			l.asking = true // It asks again once the stream is settled, or the contest over.
			return
		}
		m.bind(l, c) // Every settled stream is with one run, so a rotation under way may go on over this one.
		l.pace = msg.Pace
	case transform.Behind:
		m.refuseCopy(l, c)
	case transform.Ahead:
		m.condemn(l, c, Stale)
	case transform.Diverged:
		m.condemn(l, c, Dead)
	}
}

// condemn records that a link is of no use, unless the real neighbour is proving otherwise. It takes
// a stranger's word, so it erases nothing and is not stored.
func (m *Mesh) condemn(l *link, c *conn, verdict State) {
	if !l.erased && (l.conn == 0 || l.conn == c.id) {
		m.unbind(l)
		l.verdict, l.cleared = verdict, false
	}
}

// apply carries out a step of a link or a fork.
func (m *Mesh) apply(l *link, to Conn, result transform.Result) {
	if l.machine.NeedsWork() && !slices.Contains(m.queue, l) {
		if l.side == transform.In && (!l.mayRotate() || !m.affordsOffer(l)) {
			l.machine.Abort()
			l.putOff = !l.mayRotate()
			if l.fork != nil {
				m.failFork(l, ReasonBusy)
				return
			}
			m.send(to, Message{Kind: KindRefuse, Link: l.id, Reason: ReasonBusy, Pace: m.pace(l.side)})
			return
		}
		m.queue = append(m.queue, l)
		l.offered = time.Time{}
		if l.side == transform.Out && l.fork == nil { // Or a neighbour could make it compute without end, by breaking off each time.
			l.retryAt = m.now().Add(min(m.period(l), m.budget()) / 2)
		}
	}
	m.serve(l)
	if result.Reply != nil {
		m.sendStep(l, to, result.Reply)
	}
	rotations := l.machine.End().Rotations
	switch {
	case l.fork != nil && result.Verdict == transform.Declined:
		m.failFork(l, ReasonFailed)
	case l.fork != nil && rotations > 0:
		m.finishFork(l)
	case l.erased:
		l.rotations = rotations // its last rotation may end only now, but it is no sign of life
	case rotations != l.rotations:
		m.completeRotation(l, rotations)
	case result.Verdict == transform.Declined:
		m.postpone(l)
		m.event(EventRefused, l, "a rotation failed its check or could not be saved; the link keeps its epoch")
	}
}

// affordsOffer keeps an upstream neighbour to twice the pace that this peer has asked for.
func (m *Mesh) affordsOffer(l *link) bool {
	pace := min(m.floor(), m.period(l))
	if l.rotations == 0 { // It cannot serve yet, so a few broken streams must not cost it a long period.
		pace = min(pace, m.budget())
	}
	return len(m.queue) < maxQueue && l.offers.allow(m.now(), pace/2, offerBurst)
}

func (m *Mesh) completeRotation(l *link, rotations uint64) {
	if l.rotations == 0 {
		m.searchOn(l.side).failures = 0
	}
	l.rotated, l.steady = m.stamp(l)
	m.active = later(m.active, l.rotated)
	l.rotations, l.failures, l.hurried, l.retryAt = rotations, 0, false, time.Time{}
	m.event(EventRotated, l, "rotated")
	m.expireSilent(l)
}

func (m *Mesh) postpone(l *link) {
	l.retryAt = later(l.retryAt, m.now().Add(m.backoff(l.failures, 2*m.config.Patience)))
	l.failures++
}

func (m *Mesh) onRefuse(c *conn, msg Message) {
	l := m.byID[msg.Link]
	switch {
	case l == nil || l.neighbour != c.peer:
	case l.fork != nil:
		m.endFork(l, msg.Reason)
	case msg.Reason == ReasonUnknown:
		l.asking = false
		if l.stored {
			m.condemn(l, c, Dead)
		} else if l.handed && (l.conn == 0 || l.conn == c.id) {
			m.discard(l, "the neighbour no longer has this new link")
			m.backOff(m.searchOn(l.side))
		}
		// An unclaimed fork waits: its joiner may not have heard from the sponsor yet.
	case c.settled() && l.side == transform.Out && l.machine.Rotating():
		l.machine.Abort()
		l.pace, l.putOff = msg.Pace, !l.offered.IsZero()
		m.postpone(l)
	}
}

func (m *Mesh) hurry() {
	for _, l := range m.links {
		l.hurried = l.side == transform.Out
	}
}

// startRotations starts the rotations that are due, longest overdue first, but only as fast as the
// CPU takes them. A period counts from the end of one rotation, so none can pile up.
func (m *Mesh) startRotations(now time.Time) {
	for {
		var first *link
		var firstDue time.Time
		jobs := 0
		for _, l := range m.links {
			switch {
			case l.side != transform.Out || l.conn == 0:
			case l.machine.Rotating():
				if m.hasJob(l) || !m.due(now, l.offered.Add(acceptWait)) {
					jobs++
				}
			case l.mayRotate():
				at := l.retryAt
				if l.rotations > 0 && !l.hurried {
					at = later(at, l.rotated.Add(m.period(l)))
				}
				if m.due(now, at) && (first == nil || at.Before(firstDue)) {
					first, firstDue = l, at
				}
			}
		}
		if first == nil || jobs >= maxOwnJobs {
			return
		}
		offer, err := first.machine.Start()
		m.serve(first) // Start may have saved the link for the first time
		if err != nil {
			m.postpone(first)
			continue
		}
		first.offered, first.deadline, first.putOff = now, m.after(m.timeout()), false
		m.sendStep(first, first.conn, &offer)
	}
}

func (m *Mesh) hasJob(l *link) bool { return m.working == l || l.machine.NeedsWork() }

func (m *Mesh) startWork() {
	for m.working == nil && len(m.queue) > 0 {
		l := m.queue[0]
		m.queue = m.queue[1:]
		work := l.machine.Work()
		if work == nil {
			continue
		}
		m.working = l
		began := m.now()
		m.host.Compute(work.Run, func() {
			m.working = nil
			if m.displaced == nil {
				m.finishWork(l, work, m.now().Sub(began))
			}
			m.advance()
		})
	}
}

func (m *Mesh) finishWork(l *link, work *transform.Work, took time.Duration) {
	if m.cost == 0 {
		m.cost = took
	}
	// One slow job, as when a laptop wakes, moves the average only so far.
	m.cost += (min(took, 4*m.cost) - m.cost) / 8
	result, _ := l.machine.Finish(work) // save has reported its error
	l.deadline = m.now().Add(m.timeout())
	if m.byID[l.id] == l {
		m.apply(l, l.conn, result)
	}
}
