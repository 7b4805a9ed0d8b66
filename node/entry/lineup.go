package entry

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

// lineup is the revisions that an entry serves side by side. It gives each session the one that its client names.
type lineup struct {
	store *revisions.Service

	mu  sync.Mutex
	all []*served
	// last is the latest to be added, which describes the ring while the one in force is not loaded, even after it has been dropped.
	last *served
}

func (l *lineup) add(s *served) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all, l.last = append(l.all, s), s
}

func (l *lineup) index(id revision.ID) int {
	return slices.IndexFunc(l.all, func(s *served) bool { return s.ID == id })
}

func (l *lineup) find(id revision.ID) *served {
	l.mu.Lock()
	defer l.mu.Unlock()
	if at := l.index(id); at >= 0 {
		return l.all[at]
	}
	return nil
}

// remove leaves a revision that has sessions.
func (l *lineup) remove(id revision.ID) (removed *served, idle bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := l.index(id)
	if at < 0 || l.all[at].sessions > 0 {
		return nil, at < 0
	}
	removed = l.all[at]
	l.all = slices.Delete(l.all, at, at+1)
	return removed, true
}

// current is the revision by which the entry advises holders, and describes the ring.
func (l *lineup) current() *served {
	inForce := l.find(l.store.State().InForce().ID)
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(inForce, l.last)
}

// termsOf returns, of the revisions with some weights, the last to have been in force, or else the one that is pending.
func (l *lineup) termsOf(weights revision.Weights) (terms *revision.Revision) {
	inForce := l.store.State().InForce()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.all {
		switch {
		case s.Weights != weights:
		case terms == nil, terms.After(inForce) && !s.After(inForce), s.After(terms) && s.After(inForce) == terms.After(inForce):
			terms = s.Revision
		}
	}
	return terms
}

func (l *lineup) isInForce(r *revision.Revision) bool { return l.store.State().InForce().ID == r.ID }

func (l *lineup) uses() (loaded, busy []revision.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.all {
		if loaded = append(loaded, s.ID); s.sessions > 0 {
			busy = append(busy, s.ID)
		}
	}
	return loaded, busy
}

// with runs a session under a revision, which stays loaded meanwhile.
func (l *lineup) with(id revision.ID, run func(*served) error) error {
	s, err := l.enter(id)
	if err != nil {
		return err
	}
	defer func() {
		if !l.isInForce(s.Revision) {
			l.store.Use(id)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		s.sessions--
	}()
	return run(s)
}

func (l *lineup) enter(id revision.ID) (*served, error) {
	state := l.store.State()
	l.mu.Lock()
	defer l.mu.Unlock()
	at, inForce := l.index(id), state.InForce()
	switch named := state.Get(id); {
	case !inForce.Manifest.Serves() && (named == nil || !named.Manifest.Serves()):
		return nil, wire.Refuse(wire.Unavailable, "this model was born untrained, and nothing is released yet; ask again once the publisher's `peernode train` has made a release")
	case named != nil && !named.Manifest.Serves():
	case at >= 0 && !l.store.Agrees(l.all[at].Revision):
		return nil, wire.Refuse(wire.Unavailable, "this entry's operator has not agreed to the prices of revision %d", l.all[at].Number)
	case at >= 0 && state.Admits(l.all[at].Revision, time.Now()):
		l.all[at].sessions++
		return l.all[at], nil
	case named != nil && !inForce.After(named):
		return nil, wire.Refuse(wire.Unavailable, "this entry is still fetching revision %d; try again in a moment", named.Number)
	}
	return nil, wire.Refuse(wire.Revised, "the model has been updated to revision %d, which is not the one that this request was made for; ask again", inForce.Number)
}

// readFirst reads the packet that a channel begins with.
func readFirst(ctx context.Context, channel *wire.Channel, kind wire.Kind, timeout time.Duration, value any) error {
	defer context.AfterFunc(ctx, func() { channel.Close(errStopping) })() // Expect does not watch ctx.
	return channel.Expect(kind, timeout, value)
}

func (l *lineup) answer(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup) error {
	var request query.Request
	if err := readFirst(ctx, channel, query.KindRequest, requestTimeout, &request); err != nil {
		return err
	}
	return l.with(request.Revision, func(s *served) error { return s.answers.serve(ctx, channel, helpers, request) })
}

func (l *lineup) train(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup) error {
	var begin protocol.Begin
	if err := readFirst(ctx, channel, protocol.KindBegin, tunerTimeout, &begin); err != nil {
		return err
	}
	return l.with(begin.Revision, func(s *served) error { return s.trainer.serve(ctx, channel, helpers, begin) })
}

func (l *lineup) close() {
	l.mu.Lock()
	all := l.all
	l.all = nil
	l.mu.Unlock()
	for _, s := range all {
		s.close()
	}
}
