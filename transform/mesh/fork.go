package mesh

import (
	"crypto/sha256"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// A fork is a copy of a link that a sponsor and its neighbour are rotating for a joiner. The copy is
// in memory only, and the parent goes on rotating beside it.
type fork struct {
	parent    *link
	nonce     []byte
	recipient peer.ID
	joiner    Conn // set at the sponsor, and zero at its neighbour
}

// forkID is a hash, so that a sponsor cannot give a fork the name of somebody else's link.
func forkID(parent transform.LinkID, nonce []byte) transform.LinkID {
	sum := sha256.Sum256(slices.Concat([]byte("gimbal/link/1/fork\x00"), parent[:], nonce))
	return transform.LinkID(sum[:len(parent)])
}

func (m *Mesh) addFork(on Conn, f *fork) *link {
	l := &link{
		id: forkID(f.parent.id, f.nonce), side: f.parent.side, neighbour: f.parent.neighbour,
		conn: on, fork: f, expires: m.now().Add(2 * m.timeout()),
	}
	m.forks = append(m.forks, l)
	m.byID[l.id] = l
	return l
}

// onRequest is the sponsor's answer to a joiner.
func (m *Mesh) onRequest(c *conn, msg Message) {
	if msg.Side != transform.In && msg.Side != transform.Out {
		return
	}
	if reason := m.sponsor(c, msg); reason != "" {
		m.send(c.id, Message{Kind: KindDeny, Side: msg.Side, Reason: reason})
		m.reportRefusal(c, reason)
	}
}

// reportRefusal logs refusals that concern custody, but not so many that a stranger could fill the log.
func (m *Mesh) reportRefusal(c *conn, reason Reason) {
	notable := reason == ReasonWrongStage || reason == ReasonLease || reason == ReasonStale || reason == ReasonUnproven
	if notable && m.refusals.allow(m.now(), time.Minute, refusalBurst) {
		m.host.Event(Event{Kind: EventRefused, Peer: c.peer, Detail: "refused to make a link for a joiner: " + reason.explain()})
	}
}

func (m *Mesh) sponsor(c *conn, msg Message) Reason {
	switch {
	case c.stage != m.config.Stage:
		return ReasonWrongStage
	case c.suspect():
		return ReasonStale
	case len(msg.Exclude) > maxExclude || !m.allowFork(c.peer):
		return ReasonBusy
	case !m.host.Leased(c.peer) || !m.host.Leased(m.config.Self):
		return ReasonLease
	}
	credential := m.host.Credential(c.peer)
	recipient, reason := m.checkRecipient(credential, m.config.Stage)
	if reason != "" {
		return reason
	}
	if recipient != c.peer {
		return ReasonLease
	}
	for _, f := range slices.Clone(m.forks) {
		if f.fork.joiner != 0 && f.fork.recipient == c.peer && f.side == msg.Side {
			f.fork.joiner = 0 // it has given up on that one, and would take a denial for the new one's
			m.failFork(f, ReasonFailed)
		}
	}
	parent, reason := m.chooseParent(msg.Side, msg.Exclude)
	if parent == nil {
		return reason
	}
	nonce := make([]byte, nonceSize)
	if _, err := io.ReadFull(m.config.Rand, nonce); err != nil {
		return ReasonFailed
	}
	parent.pace.Links++
	m.addFork(parent.conn, &fork{parent: parent, nonce: nonce, recipient: c.peer, joiner: c.id})
	m.send(parent.conn, Message{Kind: KindFork, Link: parent.id, Nonce: nonce, Credential: credential})
	return ""
}

// checkRecipient is the rule that keeps a link's two ports apart: a fork's port goes only to a
// holder of the sponsor's own stage. The sponsor and its neighbour each apply it.
func (m *Mesh) checkRecipient(credential []byte, sponsorStage int) (peer.ID, Reason) {
	if len(credential) > maxCredential {
		return "", ReasonLease
	}
	recipient, stage, err := m.host.CheckCredential(credential)
	switch {
	case err != nil:
		return "", ReasonLease
	case stage != sponsorStage || recipient == m.config.Self:
		return "", ReasonWrongStage
	}
	return recipient, ""
}

// chooseParent picks the link to fork: a verified one if it can, with the least loaded neighbour.
func (m *Mesh) chooseParent(side transform.Side, exclude []peer.ID) (*link, Reason) {
	var best *link
	reason := ReasonNoLink
	start := m.random.IntN(len(m.links) + 1)
	for _, l := range slices.Concat(m.links[start:], m.links[:start]) {
		if l.side != side || l.state() != Live && !m.isStranded(l) || slices.Contains(exclude, l.neighbour) {
			continue
		}
		if best != nil && (best.verified && !l.verified || best.verified == l.verified && best.pace.Links <= l.pace.Links) {
			continue
		}
		if !m.roomToFork(l.neighbour) {
			reason = ReasonBusy
		} else if m.host.Leased(l.neighbour) {
			best = l
		}
	}
	return best, reason
}

func (m *Mesh) roomToFork(with peer.ID) bool {
	count := 0
	for _, f := range m.forks {
		if f.neighbour == with {
			count++
		}
	}
	return count < maxForksPerPeer && len(m.forks) < maxForks
}

// onFork is the neighbour's answer to a sponsor.
func (m *Mesh) onFork(c *conn, msg Message) {
	id := forkID(msg.Link, msg.Nonce)
	if len(msg.Nonce) != nonceSize || m.byID[id] != nil {
		return
	}
	parent := m.byID[msg.Link]
	recipient, reason := m.checkFork(c, parent, msg.Credential)
	if reason != "" {
		m.refuse(c.id, id, reason)
		m.reportRefusal(c, reason)
		return
	}
	l := m.addFork(c.id, &fork{parent: parent, nonce: slices.Clone(msg.Nonce), recipient: recipient})
	if l.side == transform.Out {
		m.offerFork(l)
	} else {
		m.send(c.id, Message{Kind: KindAgree, Link: id})
	}
}

func (m *Mesh) checkFork(c *conn, parent *link, credential []byte) (peer.ID, Reason) {
	switch {
	case parent == nil || parent.fork != nil || parent.neighbour != c.peer || parent.state() != Live && !parent.awaitsFirstRotation():
		return "", ReasonNoLink
	case c.suspect() || c.stage != m.stageOn(parent.side):
		return "", ReasonStale
	case !m.roomToFork(c.peer) || !m.allowFork(c.peer):
		return "", ReasonBusy
	case !m.host.Leased(c.peer) || !m.host.Leased(m.config.Self):
		return "", ReasonLease
	}
	recipient, reason := m.checkRecipient(credential, c.stage)
	if reason != "" {
		return "", reason
	}
	return recipient, m.admit(recipient, parent.side)
}

// admit decides whether this peer can take one more link, to a joiner.
func (m *Mesh) admit(joiner peer.ID, side transform.Side) Reason {
	now := m.now()
	usable, kept, dead := 0, 0, 0
	for _, l := range m.links {
		switch {
		case l.neighbour == joiner && l.erased && !l.shown:
			l.expires = now.Add(m.forkExpiry()) // wanted until then, so that it can show its epoch key
			return ReasonUnproven
		case l.side != side || l.erased || l.neighbour == joiner && l.unclaimed():
			continue
		case l.neighbour == joiner && l.verdict != Dead:
			return ReasonLinked
		case l.neighbour == joiner:
			dead++
		case m.usable(l, now):
			usable++
		}
		kept++
	}
	if limit := m.maxLinks(); usable >= limit || kept >= keptFactor*limit || dead >= maxLinksPerPeer {
		return ReasonFull
	}
	return ""
}

func (m *Mesh) onAgree(c *conn, msg Message) {
	if l := m.byID[msg.Link]; l != nil && l.fork != nil && l.conn == c.id && l.side == transform.Out && l.machine == nil {
		m.offerFork(l)
	}
}

// offerFork copies the upstream end's current epoch, which the downstream end is sure to hold.
func (m *Mesh) offerFork(l *link) {
	if !m.copyParent(l, l.fork.parent.machine.End().Current.ID) {
		return
	}
	offer, err := l.machine.Start()
	if err != nil {
		m.failFork(l, ReasonFailed)
		return
	}
	m.sendStep(l, l.conn, &offer)
}

func (m *Mesh) copyParent(l *link, epoch transform.EpochID) bool {
	var err error
	if l.machine, err = l.fork.parent.machine.Fork(l.id, epoch); err != nil {
		m.failFork(l, ReasonFailed)
	}
	return err == nil
}

func (m *Mesh) onForkStep(l *link, c *conn, step transform.Message) {
	// A joiner's Ask can overtake the end of its fork. It is asked in turn once that comes.
	if c.id != l.conn || step.Kind == transform.Ask || step.Kind == transform.Answer {
		return
	}
	if l.machine == nil && (l.side != transform.In || step.Kind != transform.Offer || !m.copyParent(l, step.Epoch)) {
		return
	}
	result, _ := l.machine.Receive(step) // a fork saves nothing
	m.apply(l, c.id, result)
}

// finishFork passes on a copy that has been rotated, and so shares nothing with its parent.
func (m *Mesh) finishFork(l *link) {
	end, f := l.machine.End(), l.fork
	if f.joiner == 0 {
		m.keepFork(l, end)
		return
	}
	if !m.host.Leased(f.recipient) {
		m.endFork(l, ReasonLease)
		return
	}
	body := append(make([]byte, 0, MaxBody(m.config.Width, true)), end.Current.Key[:]...)
	body, _ = end.Current.Port.AppendBinary(body) // never fails
	l.machine.Erase()
	m.removeFork(l)
	m.send(f.joiner, Message{
		Kind: KindHandOver, Link: f.parent.id, Nonce: f.nonce, Side: l.side, Neighbour: l.neighbour,
		Epoch: end.Current.ID, Body: body,
	})
	m.host.Event(Event{Kind: EventSponsored, Link: l.id, Side: l.side, Peer: f.recipient, Detail: "gave a joiner a new link"})
}

// keepFork makes the neighbour's half into a link that waits for the joiner.
func (m *Mesh) keepFork(l *link, end transform.End) {
	joiner := l.fork.recipient
	if m.admit(joiner, l.side) != "" {
		m.endFork(l, ReasonLinked)
		return
	}
	m.removeFork(l)
	if old := m.linkWith(joiner, l.side); old != nil {
		m.discard(old, "a newer link for the same joiner replaces it")
	}
	end.Rotations = 0
	m.add(Record{End: end, Neighbour: joiner})
}

// linkWith returns the link to a neighbour on a side, unless it is dead or erased.
func (m *Mesh) linkWith(neighbour peer.ID, side transform.Side) *link {
	for _, l := range m.links {
		if l.neighbour == neighbour && l.side == side && !l.erased && l.verdict != Dead {
			return l
		}
	}
	return nil
}

// failFork gives a fork up, and tells the other end.
func (m *Mesh) failFork(l *link, reason Reason) {
	m.refuse(l.conn, l.id, reason)
	m.endFork(l, reason)
}

// endFork erases a fork, and tells the joiner if this peer is the sponsor.
func (m *Mesh) endFork(l *link, reason Reason) {
	if l.machine != nil {
		l.machine.Erase()
	}
	m.removeFork(l)
	m.send(l.fork.joiner, Message{Kind: KindDeny, Side: l.side, Reason: reason.known(), Neighbour: l.neighbour})
}

func (m *Mesh) removeFork(l *link) {
	m.forks = without(m.forks, l)
	m.queue = without(m.queue, l)
	delete(m.byID, l.id)
}
