package mesh

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// A Mesh is all of one peer's links.
type Mesh struct {
	config Config
	host   Host
	random *rand.Rand // for jitter and choices, never for secrets

	// Maps are for look-up only. Whatever has an order comes from a slice.
	links []*link // with ports or erased, oldest first
	forks []*link // being made
	byID  map[transform.LinkID]*link

	conns   map[Conn]*conn
	byPeer  map[peer.ID][]*conn
	suspect []*conn // showed an older epoch, and are about to be dropped

	contests   []*contest
	moment     uint64    // orders pins and proofs
	wholeSince time.Time // since when neighbours on both sides have had it pinned
	active     time.Time // when the folder last rotated a link, or was cleared to
	doubted    time.Time // since when it has been outdated
	lastRival  string
	displaced  error

	queue   []*link // waiting for the CPU
	working *link
	cost    time.Duration // of one rotation's work, as a moving average

	searches  [2]search
	sponsors  []peer.ID
	offCycle  time.Time // when the peer fell off every cycle; zero while it is on one
	forkRates map[peer.ID]limiter
	refusals  limiter // reported to the host

	removals   []transform.LinkID // records that the Store failed to remove
	removeAt   time.Time
	storeError error

	started time.Time
	heard   bool // some neighbour has proved an epoch since then
	bound   int  // links whose neighbour is connected
	next    time.Time
}

// New returns a mesh that holds c.Records and has served their ports.
func New(c Config) (*Mesh, error) {
	switch {
	case c.Self == "" || c.Run == "" || len(c.Secret) == 0 || c.Store == nil || c.Host == nil || c.Now == nil || c.Rand == nil:
		return nil, errors.New("a mesh needs Self, Run, Secret, Store, Host, Now and Rand")
	case c.Stages < 2 || c.Stage < 0 || c.Stage >= c.Stages:
		return nil, fmt.Errorf("there is no stage %d in a ring of %d, which needs at least 2", c.Stage, c.Stages)
	case c.Width < 2 || c.Width > transform.MaxWidth:
		return nil, fmt.Errorf("width %d is outside 2 to %d", c.Width, transform.MaxWidth)
	case c.Rotate < 0 || c.LinkExpiry < 0 || c.Patience < 0:
		return nil, errors.New("the rotation period, link expiry and patience cannot be negative")
	case max(c.Rotate, c.LinkExpiry, c.Patience) > longestSetting:
		return nil, errors.New("the rotation period, link expiry and patience can be a year at most")
	}
	var seed [32]byte
	if _, err := io.ReadFull(c.Rand, seed[:]); err != nil {
		return nil, fmt.Errorf("draw a seed: %w", err)
	}
	c.LinkExpiry = cmp.Or(c.LinkExpiry, DefaultLinkExpiry)
	c.Patience = cmp.Or(c.Patience, DefaultPatience)
	m := &Mesh{
		config: c, host: c.Host, random: rand.New(rand.NewChaCha8(seed)), started: c.Now(),
		byID: map[transform.LinkID]*link{}, conns: map[Conn]*conn{}, byPeer: map[peer.ID][]*conn{},
		forkRates: map[peer.ID]limiter{},
		searches:  [2]search{{side: transform.In}, {side: transform.Out}},
	}
	m.config.Records = nil
	for _, r := range c.Records {
		if err := m.checkRecord(r); err != nil {
			return nil, err
		}
		if m.byID[r.End.Link] != nil {
			return nil, fmt.Errorf("link %s is listed twice", r.End.Link)
		}
		l := m.add(r)
		l.stored, l.inherited = true, true
		if l.rotations > 0 && !l.erased {
			m.active = later(m.active, r.Rotated)
		}
	}
	for _, l := range m.links {
		m.serve(l)
	}
	m.advance()
	return m, nil
}

func (m *Mesh) checkRecord(r Record) error {
	if err := r.End.Validate(m.config.Width); err != nil {
		return fmt.Errorf("link %s: %w", r.End.Link, err)
	}
	if r.Neighbour == "" || len(r.Neighbour) > maxPeerID || r.Neighbour == m.config.Self {
		return fmt.Errorf("link %s names no other peer: it may belong in its other end's folder", r.End.Link)
	}
	return nil
}

func (m *Mesh) now() time.Time { return m.config.Now() }

// stageOn returns the stage of the neighbours on a side.
func (m *Mesh) stageOn(side transform.Side) int {
	if side == transform.In {
		return (m.config.Stage + m.config.Stages - 1) % m.config.Stages
	}
	return (m.config.Stage + 1) % m.config.Stages
}

func (m *Mesh) receive(id Conn, msg Message) {
	c := m.conns[id]
	if c == nil || m.displaced != nil {
		return
	}
	switch msg.Kind {
	case KindStep:
		m.onStep(c, msg)
	case KindRefuse:
		m.onRefuse(c, msg)
	case KindRequest:
		m.onRequest(c, msg)
	case KindDeny:
		m.onDeny(c, msg)
	case KindFork:
		m.onFork(c, msg)
	case KindAgree:
		m.onAgree(c, msg)
	case KindHandOver:
		m.onHandOver(c, msg)
		clear(msg.Body)
	case KindWelcome:
		m.onWelcome(c)
	case KindReady:
		m.onReady(c, msg)
	case KindChallenge:
		m.onChallenge(c, msg.Run)
	case KindClaim:
		m.onClaim(c, msg.Claim)
	case KindRival:
		m.onRival(c, msg.Claim)
	}
}

// advance does everything that is due, and works out when something next will be. It ends every input.
func (m *Mesh) advance() {
	now := m.now()
	m.next = now.Add(time.Hour)
	if m.weighDoubt(now); m.displaced != nil {
		return
	}
	m.dropSuspects(now)
	m.endContests(now)
	for _, f := range slices.Clone(m.forks) {
		if m.due(now, f.expires) {
			m.failFork(f, ReasonFailed)
		}
	}
	m.discardExpired(now)
	m.bound = 0
	for _, l := range m.links {
		if l.conn != 0 {
			m.bound++
		}
	}
	for _, l := range m.links {
		m.tend(l, now)
	}
	m.clearLinks(now)
	m.startRotations(now)
	m.startWork()
	for i := range m.searches {
		m.seek(&m.searches[i], now)
	}
	m.retryRemovals(now)
	for _, l := range m.links {
		m.report(l)
	}
}

// due reports whether a time has come, and otherwise asks for a tick then.
func (m *Mesh) due(now, at time.Time) bool {
	if !at.After(now) {
		return true
	}
	m.wake(at)
	return false
}

func (m *Mesh) wake(at time.Time) {
	if at.Before(m.next) {
		m.next = at
	}
}

// after returns a later time, and asks for a tick then.
func (m *Mesh) after(wait time.Duration) time.Time {
	at := m.now().Add(wait)
	m.wake(at)
	return at
}

func (m *Mesh) adopt(r Record) error {
	if err := m.checkRecord(r); err != nil {
		return err
	}
	if r.End.Erased() {
		return fmt.Errorf("link %s has no port", r.End.Link)
	}
	if m.byID[r.End.Link] != nil {
		return nil
	}
	l := m.add(Record{End: r.End, Neighbour: r.Neighbour})
	if err := l.machine.Save(); err != nil {
		m.forget(l)
		return fmt.Errorf("link %s: %w", l.id, err)
	}
	m.serve(l)
	return nil
}

func (m *Mesh) markVerified(id transform.LinkID) {
	l := m.byID[id]
	if l == nil || !l.stored || l.erased || l.verified {
		return
	}
	l.verified = true
	m.resave(l)
	m.event(EventState, l, "verified")
}

func (m *Mesh) markFaulty(id transform.LinkID) {
	l := m.byID[id]
	if l == nil || !l.stored || l.erased || l.verified || !l.faultyUntil.IsZero() {
		return
	}
	// The wait varies, or a sound link would always come back together with the bad one that spoilt its canary.
	wait := m.forkExpiry()/4 + time.Duration(m.random.Int64N(int64(m.forkExpiry()/2)))
	m.refuse(l.conn, l.id, ReasonUnknown)
	m.unbind(l)
	l.verdict, l.reported, l.faultyUntil = Dead, Dead, m.now().Add(wait)
	m.event(EventState, l, "broken: an entry's test prompt came back wrong through it")
}

func (m *Mesh) revoke(id peer.ID) {
	for _, c := range slices.Clone(m.byPeer[id]) {
		m.drop(c, "the peer is revoked")
	}
	for _, f := range slices.Clone(m.forks) {
		if f.fork.recipient == id {
			m.failFork(f, ReasonLease)
		}
	}
	for _, l := range slices.Clone(m.links) {
		if l.neighbour == id {
			m.discard(l, "the neighbour is revoked")
		}
	}
	m.sponsors = without(m.sponsors, id)
}

// Close erases the ports in memory and leaves the Store alone. Call nothing afterwards.
func (m *Mesh) Close() {
	for _, l := range slices.Concat(m.links, m.forks) {
		if l.machine != nil {
			l.machine.Erase()
		}
	}
	m.links, m.forks, m.queue = nil, nil, nil
}

func without[T comparable](s []T, item T) []T {
	return slices.DeleteFunc(s, func(other T) bool { return other == item })
}
