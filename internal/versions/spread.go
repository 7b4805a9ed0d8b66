package versions

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/p2p"
	"github.com/gimbal/gimbal/internal/wire"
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
		_, digest := s.list()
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
				if err := s.tell(ctx, id); err != nil && !wire.IsUnsupported(err) {
					log.Debug("cannot tell a peer of the versions", "peer", p2p.Short(id), "error", err)
					*next = time.Now().Add(afterFailure)
				}
				return nil
			})
		}
		_ = telling.Wait() // None fails.
	}
}

func (s *Service) tellEntries(ctx context.Context) {
	var telling sync.WaitGroup
	for _, id := range s.members.Connected(custody.Member.IsEntry) {
		telling.Go(func() { _ = s.tell(ctx, id) }) // Spread tries again.
	}
	telling.Wait()
}

// tell also learns what this entry has lost, or missed while it was away. It is brief, so that a silent peer holds up the next change for little.
func (s *Service) tell(ctx context.Context, id peer.ID) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, digest := s.list()
	reply, err := call(s.model).Do(ctx, s.host, id, exchange{Digest: digest})
	if err != nil || bytes.Equal(reply.Digest, digest) {
		return err
	}
	if err := s.relearn(reply.Proofs); err != nil {
		return err
	}
	if proofs, digest := s.list(); !bytes.Equal(reply.Digest, digest) {
		_, err = call(s.model).Do(ctx, s.host, id, exchange{digest, proofs})
	}
	return err
}

// relearn leaves out revoked tuners, who could otherwise publish through a holder.
func (s *Service) relearn(proofs []Proof) error {
	s.taking.Lock()
	defer s.taking.Unlock()
	proofs = slices.DeleteFunc(proofs[:min(len(proofs), 2*maxNames)], func(p Proof) bool {
		v, err := p.verify(s.model)
		return err != nil || s.members.Revoked(v.Tuner)
	})
	if len(proofs) == 0 {
		return nil
	}
	return s.keep(proofs)
}
