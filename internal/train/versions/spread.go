package versions

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// Spread tells an entry's holders and the other entries of each change, until ctx ends.
func (s *Service) Spread(ctx context.Context, log *slog.Logger) {
	// A peer that failed is told again soon, and one that did not now and then, in case it has lost its file.
	const afterFailure, afterSuccess, atOnce = 5 * time.Second, 5 * time.Minute, 32
	changed := backoff.NewNudge()
	s.Watch(changed.Send)
	var last []byte
	var due map[peer.ID]*time.Time
	for ok := true; ok; ok = backoff.Sleep(ctx, 500*time.Millisecond, changed) {
		digest := s.digest()
		if !bytes.Equal(digest, last) {
			last, due = digest, nil
		}
		var telling errgroup.Group
		telling.SetLimit(atOnce)
		before := due
		due = map[peer.ID]*time.Time{}
		for _, id := range s.members.Connected(func(custody.Member) bool { return true }) {
			next := before[id]
			if due[id] = next; next != nil && time.Now().Before(*next) {
				continue
			}
			next = new(time.Now().Add(afterSuccess))
			due[id] = next
			telling.Go(func() error {
				if err := s.tell(ctx, id); err != nil {
					log.Debug("cannot tell a peer of the versions", "peer", p2p.Short(id), "error", err)
					*next = time.Now().Add(afterFailure)
				}
				return nil
			})
		}
		_ = telling.Wait() // None fails.
	}
}

// tellOthers tells the other entries and a few holders of each stage. Spread tells the rest.
func (s *Service) tellOthers(ctx context.Context) {
	const ofEachStage = 4
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var telling sync.WaitGroup
	for stage := range s.model.Stages {
		for i, id := range s.members.Connected(func(m custody.Member) bool { return m.Stage == stage }) {
			if stage == 0 || i < ofEachStage {
				telling.Go(func() { _ = s.tell(ctx, id) }) // Spread tries again.
			}
		}
	}
	telling.Wait()
}

// tell also learns what this entry has lost, or missed while it was away. It is brief, so that a silent peer holds up the next change for little.
func (s *Service) tell(ctx context.Context, id peer.ID) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	reply, err := call(s.model).Do(ctx, s.host, id, exchange{Digest: s.digest()})
	if err != nil || bytes.Equal(reply.Digest, s.digest()) {
		return err
	}
	if err := s.keep(reply.News); err != nil && wire.CodeOf(err) != wire.Invalid { // A peer that sends nonsense is still told.
		return err
	}
	if digest := s.digest(); !bytes.Equal(reply.Digest, digest) {
		_, err = call(s.model).Do(ctx, s.host, id, exchange{Digest: digest, News: s.news()})
	}
	return err
}
