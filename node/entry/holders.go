package entry

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/transform/mesh"
)

const maxHolders = 2048

// holder is a peer of a later stage with a channel to this entry.
type holder struct {
	custody.Member
	channel  *wire.Channel
	runKey   peer.ID
	report   control.Report
	sessions int // ours and other entries'

	// These are the lookout's. heard is its mark on the channel, and vouched says that a neighbour has heard the holder since it last looked.
	heard          int64
	vouched, quiet bool
}

// isElsewhere reports whether the holder seems to be on another machine.
func (h *holder) isElsewhere() bool {
	local, _ := manet.ToIP(h.channel.Conn().LocalMultiaddr())
	remote, err := manet.ToIP(h.channel.Conn().RemoteMultiaddr())
	return err != nil || !remote.IsLoopback() && !remote.Equal(local)
}

// holders is the entry's table of them, and of the reservations that wait for their answers.
type holders struct {
	mu           sync.Mutex
	byID         map[peer.ID]*holder
	waiters      map[peer.ID]waiter
	reservations map[links.Session]*reservation
	reserved     backoff.Nudge // for each of those
	changed      chan struct{} // closed and replaced whenever routes may have changed
}

func newHolders() *holders {
	return &holders{byID: map[peer.ID]*holder{}, waiters: map[peer.ID]waiter{}, reservations: map[links.Session]*reservation{}, reserved: backoff.NewNudge(), changed: make(chan struct{})}
}

// next returns a channel that closes at the next change.
func (t *holders) next() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.changed
}

// follow runs work now, after each change, and at least every period, until ctx ends. A large ring changes all the time,
// so it rests between runs, for long enough to take at most a twentieth of a core.
func (t *holders) follow(ctx context.Context, leastRest, period time.Duration, work func()) {
	for {
		changed, began := t.next(), time.Now()
		work()
		if !backoff.Sleep(ctx, max(leastRest, 20*time.Since(began)), nil) || !backoff.Sleep(ctx, period, changed) {
			return
		}
	}
}

func (t *holders) touch() { t.update(func() {}) }

func (t *holders) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	close(t.changed)
	t.changed = make(chan struct{})
}

// snapshot returns copies, in order of stage and ID.
func (t *holders) snapshot() []holder {
	t.mu.Lock()
	all := make([]holder, 0, len(t.byID))
	for _, h := range t.byID {
		if h.channel.Err() == nil {
			all = append(all, *h)
			all[len(all)-1].sessions += min(max(h.report.Others, 0), 1<<16)
		}
	}
	t.mu.Unlock()
	slices.SortFunc(all, func(a, b holder) int { return cmp.Or(a.Stage-b.Stage, cmp.Compare(a.ID, b.ID)) })
	return all
}

func (t *holders) get(id peer.ID) *holder {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

// add lets a restarted holder replace its dead channel, but not a copy of a folder displace a peer that still answers.
func (t *holders) add(h *holder) (err error) {
	before := t.get(h.ID)
	if before != nil {
		if before.runKey != h.runKey && before.channel.Answers() {
			return wire.Refuse(wire.Displaced, "%v", mesh.ErrRival)
		}
		before.channel.Close(nil)
	}
	t.update(func() {
		switch now := t.byID[h.ID]; {
		case now != nil && now != before:
			err = wire.RefuseBusy(time.Second, "this key has just arrived on another channel")
		case now == nil && len(t.byID) >= maxHolders:
			err = wire.RefuseBusy(time.Minute, "this entry already has %d holders", maxHolders)
		default:
			t.byID[h.ID] = h
		}
	})
	return err
}

func (t *holders) remove(h *holder, cause error) {
	t.update(func() {
		if t.byID[h.ID] == h {
			delete(t.byID, h.ID)
		}
		for _, reserved := range t.reservations {
			if slices.Contains(reserved.holders, h) {
				reserved.cancel(&session.Fault{Stage: h.Stage, Suspects: []peer.ID{h.ID}, Cause: cause})
			}
		}
	})
}

func (t *holders) operators() audit.Operators {
	t.mu.Lock()
	defer t.mu.Unlock()
	operators := audit.Operators{}
	for id, h := range t.byID {
		operators[id] = h.Operator
	}
	return operators
}

func (t *holders) hear(h *holder, packet wire.Packet) error {
	switch packet.Kind {
	case control.KindReport:
		return wire.On(packet, func(report control.Report) error {
			if max(len(report.Links), len(report.Pins)) > control.MaxLinks || len(report.Versions) > versions.MaxKept {
				return wire.Refuse(wire.Invalid, "a report has at most %d links and %d versions", control.MaxLinks, versions.MaxKept)
			}
			if len(report.Revisions)+len(report.Declined) > 2*revision.MaxKnown {
				return wire.Refuse(wire.Invalid, "a report has at most %d revisions", 2*revision.MaxKnown)
			}
			t.update(func() { h.report = report })
			return nil
		})
	case control.KindOpened, control.KindLost:
		return wire.On(packet, func(outcome control.Outcome) error {
			t.mu.Lock()
			defer t.mu.Unlock()
			if reserved := t.reservations[outcome.Session]; reserved != nil && slices.Contains(reserved.holders, h) {
				reserved.hear(h, outcome, packet.Kind == control.KindLost)
			}
			return nil
		})
	case control.KindBeat:
		return wire.On(packet, func(beat control.Beat) error {
			if len(beat.Heard) > control.MaxLinks {
				return wire.Refuse(wire.Invalid, "a beat names at most %d neighbours", control.MaxLinks)
			}
			t.takeBeat(h, beat)
			return nil
		})
	case control.KindResult:
		return wire.On(packet, func(r control.Result) error {
			t.mu.Lock()
			defer t.mu.Unlock()
			if reserved := t.reservations[r.Session]; reserved != nil && slices.Contains(reserved.holders, h) {
				reserved.deliver(result{h, r})
			}
			return nil
		})
	}
	return nil
}
