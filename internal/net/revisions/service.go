package revisions

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// A Service is a holder's store on the network. The publisher may tell any holder, entries tell everyone, and any member may ask.
type Service struct {
	*Store
	Host    host.Host
	Members *roster.Roster
	// Progress describes this peer, and Offered hears of the publisher's offers. Neither may block.
	Progress func() Progress
	Offered  func(Offer)

	entries sync.Map // peer.ID to the Progress that another entry last gave
}

// Serve begins to answer.
func (s *Service) Serve() {
	guard := s.Members.Guard("members", func(custody.Member) bool { return true })
	call(s.manifest).Serve(s.Host, func(ctx context.Context, from peer.ID) error {
		if from == s.manifest.Publisher {
			return nil
		}
		return guard(ctx, from)
	}, s.answer)
}

func (s *Service) answer(_ context.Context, from peer.ID, request news) (news, error) {
	sender, isMember := s.Members.Member(from)
	isEntry, isPublisher := isMember && sender.IsEntry(), from == s.manifest.Publisher
	if !isEntry && !isPublisher {
		return s.tell(&request), nil
	}
	if err := s.hear(request, isEntry); wire.CodeOf(err) != "" {
		return news{}, err
	} else if err != nil { // The cause would tell our paths.
		return news{}, wire.Refuse(wire.Unavailable, "this peer cannot write to its disk")
	}
	if isPublisher && request.Offer != nil {
		s.Offered(*request.Offer)
	}
	reply := s.tell(&request)
	reply.Progress = s.Progress()
	return reply, nil
}

// Awaited counts the other entries that have yet to load a revision, or to decline it.
func (s *Service) Awaited(id revision.ID) (n int) {
	for _, entry := range s.Members.Connected(custody.Member.IsEntry) {
		heard, _ := s.entries.Load(entry)
		if p, _ := heard.(Progress); p.Revision != id || !p.Ready && !p.Declines {
			n++
		}
	}
	return n
}

// Spread tells an entry's holders and the other entries of each change, until ctx ends. uses returns the revisions that the entry
// has loaded, which its holders must keep, and those with sessions, which the other entries must keep in case this one fails.
func (s *Service) Spread(ctx context.Context, log *slog.Logger, uses func() (loaded, busy []revision.ID)) {
	const period, afterFailure, afterSuccess, timeout, atOnce = 250 * time.Millisecond, time.Second, 5 * time.Minute, 10 * time.Second, 32
	changed := backoff.NewNudge()
	s.Watch(changed.Send)
	// Each peer is told on a goroutine of its own, so that a silent one holds up nobody else.
	var telling errgroup.Group
	telling.SetLimit(atOnce)
	defer func() { _ = telling.Wait() }() // None fails.
	var due map[peer.ID]*turn
	for ok := true; ok; ok = backoff.Sleep(ctx, period, changed) {
		state, before := s.State(), due
		subject := [2]revision.ID{state.InForce().ID, state.Latest().ID}
		loaded, busy := uses()
		isOther := func(id revision.ID) bool { return id != subject[0] }
		due = map[peer.ID]*turn{}
		for _, id := range s.Members.Connected(func(custody.Member) bool { return true }) {
			member, _ := s.Members.Member(id)
			note, rest := Note{Wanted: loaded}, afterSuccess
			if slices.ContainsFunc(loaded, isOther) {
				rest = s.Linger / 6
			}
			if member.IsEntry() {
				if note.Wanted = busy; subject[0] != subject[1] {
					rest = 0
				}
			}
			t := before[id]
			if t == nil {
				t = &turn{}
			}
			if due[id] = t; !t.mu.TryLock() {
				continue
			}
			if t.failed {
				rest = afterFailure
			}
			if t.subject == subject && time.Since(t.told) < rest || !telling.TryGo(func() error {
				defer t.mu.Unlock()
				ctx, cancel := context.WithTimeout(ctx, timeout)
				defer cancel()
				progress, err := s.Exchange(ctx, s.Host, id, member.IsEntry(), note)
				if t.subject, t.told, t.failed = subject, time.Now(), err != nil; err != nil {
					log.Debug("cannot tell a peer of the revisions", "peer", p2p.Short(id), "error", err)
				} else if member.IsEntry() {
					s.entries.Store(id, progress)
				}
				return nil
			}) {
				t.mu.Unlock()
			}
		}
	}
}

// A turn is when a peer was last told, and of what. It is locked while the peer is being told.
type turn struct {
	mu      sync.Mutex
	subject [2]revision.ID
	told    time.Time
	failed  bool
}
