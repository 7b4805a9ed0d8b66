// Package holder is the part of a peer that holds a stage other than the entry's: it reports to every entry, keeps its lease, and serves their sessions.
package holder

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/node/pretraining"
	"github.com/gimbal/gimbal/node/ratchet"
	"github.com/gimbal/gimbal/routing"
)

// Config describes a holder. Every field but Pretraining and WrapForward is required.
type Config struct {
	Dir       folder.Dir
	Self      folder.Membership
	Host      *p2p.Host
	Members   *roster.Roster
	Ledger    *ledger.Service
	Revisions *revisions.Store
	// Pretraining is nil for a seat.
	Pretraining *pretraining.Runs
	// Reconnected is called when the holder reaches an entry after having none.
	Reconnected func()
	// Displaced is called when the holder must stop for another copy of its folder.
	Displaced func(error)
	Log       *slog.Logger
	// WrapForward, unless nil, surrounds the work on each frame.
	WrapForward Wrapper
}

// A Wrapper lets a simulation or a test watch or change a holder's work. run replaces the frame's States with the stage's output.
type Wrapper func(frame Frame, run func() error) error

// A Frame is a few tokens of a session, as a Wrapper sees them.
type Frame struct {
	Session [16]byte
	// The known tokens start at Position, and Growth says which of the last are guesses.
	Position int
	Growth   tree.Growth
	// States has a row for each token, in the stage's basis.
	States []float32
	// Next is the peer to which the output goes.
	Next peer.ID
}

// A Holder is safe for concurrent use.
type Holder struct {
	Config
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	changed backoff.Nudge
	codes   *ratchet.Store

	mu       sync.Mutex
	links    *links.Links // nil until Link, and in a seat's holder
	loaded   []*Loaded
	phase    control.Phase
	draining bool
	uplinks  map[peer.ID]*uplink
	sessions int
	// drained is closed once the holder is draining and has no session.
	drained chan struct{}
	// lonelySince is when the last entry was lost, and zero before the first and while there is one.
	lonelySince time.Time
}

// Start begins to reach the entries, whose lease a joiner needs before it may download.
func Start(c Config) *Holder {
	h := &Holder{Config: c, changed: backoff.NewNudge(), codes: ratchet.New(c.Dir), uplinks: map[peer.ID]*uplink{}, drained: make(chan struct{})}
	h.ctx, h.stop = context.WithCancel(context.Background())
	c.Members.Watch(h.changed.Send)
	c.Revisions.Watch(h.changed.Send)
	h.running.Go(func() {
		for ok := true; ok; ok = backoff.Sleep(h.ctx, time.Second, h.changed) {
			h.tendUplinks()
			h.report()
			h.stepCodes()
		}
	})
	return h
}

// Link comes before the first revision of a stage of the ring. pieces tells of a change in its tuned versions.
func (h *Holder) Link(l *links.Links, pieces backoff.Nudge) {
	h.mu.Lock()
	h.links = l
	h.mu.Unlock()
	h.advise()
	for _, news := range []backoff.Nudge{l.Changed, pieces} {
		h.running.Go(func() {
			for ok := true; ok; ok = backoff.Sleep(h.ctx, time.Hour, news) {
				h.changed.Send()
			}
		})
	}
}

// Drain takes no new sessions, and waits until those in progress or ctx end.
func (h *Holder) Drain(ctx context.Context) {
	h.mu.Lock()
	h.draining = true
	h.mu.Unlock()
	h.report()
	h.noteIfDrained()
	select {
	case <-h.drained:
	case <-ctx.Done():
	}
}

func (h *Holder) noteIfDrained() {
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-h.drained:
	default:
		if h.draining && h.sessions == 0 {
			close(h.drained)
		}
	}
}

// Close drops every session and uplink.
func (h *Holder) Close() {
	h.stop()
	h.running.Wait()
}

// Sessions counts those in progress.
func (h *Holder) Sessions() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sessions
}

// Standing is how the entries see a holder.
type Standing struct {
	Entries []peer.ID // those connected
	// Trouble is the latest failure to reach one.
	Trouble error
	OnCycle bool
	// Gap is where the ring is broken, if no entry has a route.
	Gap *routing.Gap
	// Unused holds entries' reasons for sending no sessions.
	Unused   []string
	Sponsors []peer.ID
}

// Standing sums up the entries' advice.
func (h *Holder) Standing() Standing {
	h.mu.Lock()
	defer h.mu.Unlock()
	var s Standing
	whole := false
	for _, id := range h.Host.Book.Entries() {
		u := h.uplinks[id]
		switch {
		case u == nil:
		case u.channel == nil && s.Trouble == nil:
			s.Trouble = u.trouble
		case u.channel != nil && u.channel.Silent():
			s.Trouble = errSilentEntry
		case u.channel != nil:
			s.Entries = append(s.Entries, id)
			if whole = whole || u.advice.Gap == (routing.Gap{}); whole {
				s.Gap = nil
			} else {
				s.Gap = new(u.advice.Gap)
			}
			s.OnCycle = s.OnCycle || u.advice.OnCycle
			if u.advice.Unused != "" {
				s.Unused = append(s.Unused, u.advice.Unused)
			}
			for _, sponsor := range u.advice.Sponsors {
				if !slices.Contains(s.Sponsors, sponsor.ID) {
					s.Sponsors = append(s.Sponsors, sponsor.ID)
				}
			}
		}
	}
	return s
}

func (h *Holder) advise() {
	h.mu.Lock()
	l := h.links
	h.mu.Unlock()
	if standing := h.Standing(); l != nil {
		// With no entry to say otherwise, more links would not help.
		l.Advise(standing.Sponsors, standing.OnCycle || len(standing.Entries) == 0)
	}
}
