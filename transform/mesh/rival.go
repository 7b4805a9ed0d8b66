package mesh

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// ErrRival is why a peer stops when another copy of its folder is running.
var ErrRival = errors.New("another copy of this folder is running, and keeps the links; " +
	"run only that one, and to add a holder, join with a new invite and a new --dir")

// ErrStale is why a peer stops when another copy of its folder has rotated its links.
var ErrStale = errors.New("this folder is a stale copy (a backup or a clone)")

// A Claim is what one run of a folder tells another, through a neighbour. Only a copy of the folder can make its proof,
// and it names the run that it is for, so a neighbour can neither forge one nor use an old one.
type Claim struct {
	Run string `json:"run"`
	// Cleared counts the links that the run may rotate.
	Cleared int `json:"cleared"`
	// Active is when the folder last rotated a link or was cleared to, and Started when the run began, in Unix microseconds.
	Active  int64  `json:"active"`
	Started int64  `json:"started"`
	Proof   []byte `json:"proof"`
}

func (c *Claim) wellFormed() bool { return len(c.Run) <= maxRun && len(c.Proof) == sha256.Size }

// outranks puts the run that is rotating first, then the newer folder, and then the earlier run.
func (c *Claim) outranks(other *Claim) bool {
	return cmp.Or(cmp.Compare(c.Cleared, other.Cleared), cmp.Compare(c.Active, other.Active),
		cmp.Compare(other.Started, c.Started), cmp.Compare(c.Run, other.Run)) > 0
}

func (m *Mesh) proveClaim(c *Claim, to string) []byte {
	mac := hmac.New(sha256.New, m.config.Secret)
	_, _ = fmt.Fprintf(mac, "gimbal/link/1/claim %q %q %d %d %d", c.Run, to, c.Cleared, c.Active, c.Started)
	return mac.Sum(nil)
}

func (m *Mesh) claim() *Claim {
	c := &Claim{Run: m.config.Run, Active: m.active.UnixMicro(), Started: m.started.UnixMicro()}
	for _, l := range m.links {
		if l.cleared {
			c.Cleared++
		}
	}
	return c
}

func (m *Mesh) onChallenge(c *conn, rival string) {
	if len(rival) <= maxRun {
		claim := m.claim()
		claim.Proof = m.proveClaim(claim, rival)
		m.send(c.id, Message{Kind: KindClaim, Claim: claim})
	}
}

// onRival takes a claim only from a neighbour that has proved an epoch, since a thief's old copy can make one too.
func (m *Mesh) onRival(c *conn, rival *Claim) {
	switch {
	case c.run == "" || rival == nil || rival.Run == m.config.Run || !hmac.Equal(rival.Proof, m.proveClaim(rival, m.config.Run)):
	case rival.outranks(m.claim()):
		m.displaced = ErrRival
	case rival.Run != m.lastRival:
		m.lastRival = rival.Run
		m.host.Event(Event{Kind: EventRival, Peer: m.config.Self, Detail: "another copy of this folder was started, and is told to stop; " +
			"if you did not start it, ask the publisher to revoke this peer"})
	}
}

// outdated reports whether the neighbours' word is enough to stop this peer. It cannot be checked, so it takes two of them
// and more stale links than live ones, or else every link of a side that no sponsor can replace. A live link on each side outweighs any word.
func (m *Mesh) outdated() bool {
	linked := func(side transform.Side) bool {
		return slices.ContainsFunc(m.links, func(l *link) bool { return l.side == side && !l.erased && l.verdict == "" && l.conn != 0 })
	}
	if linked(transform.In) && linked(transform.Out) {
		return false
	}
	var accusers []peer.ID
	live := 0
	for _, l := range m.links {
		if !l.erased && l.verdict == Stale && !slices.Contains(accusers, l.neighbour) {
			accusers = append(accusers, l.neighbour)
		} else if l.conn != 0 {
			live++
		}
	}
	if len(accusers) == 0 || len(accusers) > max(live, 1) {
		return len(accusers) > 0
	}
	lost := func(side transform.Side) bool {
		has := func(stale bool) bool {
			return slices.ContainsFunc(m.links, func(l *link) bool { return l.side == side && !l.erased && (l.verdict == Stale) == stale })
		}
		return has(true) && !has(false)
	}
	return (live == 0 || len(m.sponsors) == 0) && (lost(transform.In) || lost(transform.Out))
}

// weighDoubt stops a peer that stays outdated while its other neighbours have time to be heard.
func (m *Mesh) weighDoubt(now time.Time) {
	if m.displaced != nil || !m.outdated() {
		m.doubted = time.Time{}
		return
	}
	if m.doubted.IsZero() {
		m.doubted = now
	}
	sound := func(l *link) bool { return !l.erased && l.verdict != Stale }
	if !slices.ContainsFunc(m.links, sound) || m.due(now, m.doubted.Add(hearingTime)) {
		m.displaced = fmt.Errorf("%w: its neighbours have rotated past it; run the newest copy. If that is lost, join with a new invite and a new --dir", ErrStale)
		if !m.config.Untrained {
			m.displaced = fmt.Errorf("%w, or, if stage %d has no other holder, have the publisher run `peernode recover --stage %[2]d`", m.displaced, m.config.Stage)
		}
	}
}

// Displaced is nil until this peer must stop for another copy of its folder, and then says why.
// From then on the mesh sends and saves nothing.
func (m *Mesh) Displaced() error { return m.displaced }
