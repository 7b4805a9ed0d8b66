package entry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/routing"
)

const (
	// Holders get this long to write their shards, beyond so many times what the entry took. After that, those that have answered decide.
	cutGrace     = 2 * time.Second
	cutSlackness = 4
	// A draft's canary waits for slow holders for this part of a linger, so that it has other routes to be checked on.
	draftLingerPart = 6
)

// GatherShards has each stage's holders write the shard of a round's checkpoint, and returns those on which most of them agree.
// The entry has written its own, in the time given.
func GatherShards(ctx context.Context, a *approvals.Service, round int, own revisions.Shard, took time.Duration) ([]revisions.Shard, error) {
	shards := make([]revisions.Shard, len(a.Self.Manifest.Stages))
	group, ctx := errgroup.WithContext(ctx)
	for stage := range shards {
		group.Go(func() (err error) {
			ask := func(ctx context.Context, id peer.ID) (revisions.Shard, error) {
				if id == a.Self.ID {
					return own, nil
				}
				shard, err := revisions.Cut.Do(ctx, a.Host, id, round)
				if err == nil {
					err = checkCut(shard, id, revision.Cut{Model: a.Self.Manifest.CID, Stage: stage, Round: round, Shard: shard.Content.CID})
				}
				return shard, err
			}
			if shards[stage], err = agreeOnShard(ctx, a.Holders(stage), ask, time.After(cutGrace+cutSlackness*took)); err != nil {
				return wire.Refuse(wire.Unavailable, "stage %d has no shard of round %d: %v", stage, round, err)
			}
			return nil
		})
	}
	return shards, group.Wait()
}

func checkCut(shard revisions.Shard, holder peer.ID, want revision.Cut) error {
	if len(shard.Cuts) != 1 || shard.Content.Validate() != nil {
		return errors.New("its answer is malformed")
	}
	if cut, err := shard.Cuts[0].Open(holder); err != nil || cut != want {
		return errors.New("it has not signed its shard")
	}
	return nil
}

// agreeOnShard returns as soon as most of the holders have signed one shard. Once all have answered, most of the signers will do.
// So they will once time is up, unless those that are awaited outnumber them, or a lone cheat could choose the shard by being quick.
func agreeOnShard(ctx context.Context, holders []peer.ID, ask func(context.Context, peer.ID) (revisions.Shard, error), timeUp <-chan time.Time) (revisions.Shard, error) {
	type answer struct {
		revisions.Shard
		err error
	}
	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	answers := make(chan answer, len(holders))
	for _, id := range holders {
		asking.Go(func() {
			shard, err := ask(ctx, id)
			if err != nil {
				err = fmt.Errorf("peer %s: %w", p2p.Short(id), err)
			}
			answers <- answer{shard, err}
		})
	}
	// A shard goes by its chunk hashes too, or a holder could sign the true CID and give hashes that nothing matches.
	byContent, failure := map[string]revisions.Shard{}, errors.New("no approved holder is connected")
	var best revisions.Shard
	signers, late := 0, false
	for waiting := len(holders); waiting > 0 && 2*len(best.Cuts) <= len(holders) && (!late || 2*len(best.Cuts) <= signers || 2*len(best.Cuts) < signers+waiting); {
		select {
		case <-timeUp:
			late = true
		case a := <-answers:
			if waiting--; a.err != nil {
				failure = a.err
				continue
			}
			key := fmt.Sprint(a.Content)
			a.Cuts, signers = append(byContent[key].Cuts, a.Cuts...), signers+1
			if byContent[key] = a.Shard; len(a.Cuts) > len(best.Cuts) {
				best = a.Shard
			}
		}
	}
	switch {
	case signers == 0:
		return best, failure
	case 2*len(best.Cuts) <= signers:
		return best, errors.New("its holders have signed different shards, and none has a majority; add a holder, or have them drop the faulty one")
	}
	best.Cuts = best.Cuts[:min(len(best.Cuts), revision.MaxSigners)]
	return best, nil
}

// TakeCanary sends the canary's prompt round the ring under a release's draft. Where there are other holders, a second route must agree,
// since a false canary would condemn every honest link that came later.
func (e *Entry) TakeCanary(ctx context.Context, draft revision.ID) (canary manifest.Canary, err error) {
	s := e.lineup.find(draft)
	if s == nil || !s.IsDraft() {
		return canary, wire.Refuse(wire.Unavailable, "the entry has not loaded its shard")
	}
	err = s.tasks.do(func(running context.Context) (err error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(running, cancel)()
		canary, err = s.takeCanary(ctx, e.config.Revisions)
		return err
	})
	if err != nil {
		return canary, wire.Refuse(wire.Unavailable, "%v", err)
	}
	return canary, nil
}

func (s *served) takeCanary(ctx context.Context, store *revisions.Service) (manifest.Canary, error) {
	route, err := s.pendingRoute(store)
	if n := s.laggards(); err == nil && n > 0 && time.Since(s.Made).Abs() < store.Linger/draftLingerPart {
		err = fmt.Errorf("it is giving %s a moment more to load it", english.Plural(n, "holder", ""))
	}
	if err != nil {
		return manifest.Canary{}, err
	}
	prompt, used := manifest.CanaryPrompt(s.Config), map[peer.ID]bool{}
	var taken []manifest.Canary
	for slices.ContainsFunc(route, func(hop routing.Hop) bool { return !used[hop.Peer] }) {
		logits, err := s.prober.logits(ctx, route, prompt)
		if fault, ok := errors.AsType[*session.Fault](err); ok {
			s.router.Suspect(fault.Suspects...)
		}
		if err != nil {
			return manifest.Canary{}, err
		}
		if at := slices.IndexFunc(taken, func(c manifest.Canary) bool { return c.Matches(logits) }); at >= 0 {
			return taken[at], nil
		}
		taken = append(taken, manifest.NewCanary(prompt, logits))
		for _, hop := range route {
			used[hop.Peer] = true
		}
		route, _ = s.router.Fastest(session.Need{}, func(h *routing.Holder) bool { // With none, the loop ends.
			if used[h.ID] {
				h.Penalty += time.Hour
			}
			return true
		})
	}
	if len(taken) > 1 {
		return manifest.Canary{}, errors.New("no two routes give the same logits, so some holder computes wrongly; invite a third holder to each stage")
	}
	return taken[0], nil
}
