package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/revisions"
)

// A holder may have a large shard to load, or to fetch from another.
const defaultReleasePatience = 10 * time.Minute

// A Release says which checkpoint of the ring's training to serve.
type Release struct {
	Round int
	// Cut, if set, is called once the holders have written their shards, or have failed to. No further round may close until then.
	Cut func()
	// Patience is how long the ring may take to load the shards. Zero means ten minutes.
	Patience time.Duration
	Progress Progress
}

// A releasing is one run of Release. It speaks only to one entry, which tells the holders.
type releasing struct {
	*updating
	Release
	entry peer.ID
}

// Release has the holders turn a checkpoint into shards, signs those as a revision, and returns once that is in force. It sees no weight.
// It takes the folder's lock only to save, and leaves that lock as it found it.
func (p *Publisher) Release(ctx context.Context, r Release) (_ *revision.Revision, err error) {
	cut := r.Cut
	r.Cut = func() {
		if cut != nil {
			cut()
		}
		cut = nil
	}
	defer r.Cut()
	if p.locked != nil {
		defer func() { err = cmp.Or(err, p.retake(ctx)) }()
	} else if err := p.retake(ctx); err != nil {
		return nil, err
	}
	unlock, err := p.excludeUpdates(ctx)
	if err == nil {
		defer func() { _ = unlock() }()
	}
	if err := errors.Join(err, p.unlock()); err != nil {
		return nil, err
	}
	released, err := (&releasing{updating: &updating{Publisher: p}, Release: r}).run(ctx)
	if err != nil {
		return nil, fmt.Errorf("round %d is not released: %w", r.Round, err)
	}
	return released, nil
}

func (r *releasing) run(ctx context.Context) (*revision.Revision, error) {
	if r.entry = r.homeEntry(); !r.host.IsConnected(r.entry) {
		running := r.runningEntries(ctx)
		if len(running) == 0 {
			return nil, errNoEntry
		}
		r.entry = running[0]
	}
	if _, err := r.tell(ctx); err != nil { // Another command may have changed the prices.
		return nil, err
	}
	r.Progress.report(fmt.Sprintf("writing the shards of round %d", r.Round), 0, 0)
	shards, err := revisions.Shards.Do(ctx, r.host, r.entry, r.Round)
	if r.Cut(); err != nil {
		return nil, err
	}
	released, err := r.signShards(ctx, shards)
	if err != nil {
		return nil, err
	}
	return released, r.await(ctx, fmt.Sprintf("putting revision %d in force", released.Number), func(p revisions.Progress) error {
		if p.InForce != released.ID {
			return fmt.Errorf("the entry says %q", p.Why)
		}
		return nil
	})
}

// signShards signs twice. Holders load only what a revision names, so the canary is taken under a draft, whose number the release then takes.
func (r *releasing) signShards(ctx context.Context, shards []revisions.Shard) (*revision.Revision, error) {
	base := r.settled()
	r.next = base.Description
	r.next.Shards, r.next.Canary, r.next.Release = nil, manifest.Canary{}, &revision.Release{Round: r.Round, From: base.TrainedFrom()}
	for _, shard := range shards {
		r.next.Shards, r.next.Release.Cuts = append(r.next.Shards, shard.Content), append(r.next.Release.Cuts, shard.Cuts...)
	}
	if base.Release != nil && base.Release.Round == r.Round && revision.WeightsOf(r.founding, r.next) == base.Weights { // An earlier run signed it.
		return base, nil
	}
	r.holders = []Standing{{Member: custody.Member{ID: r.entry}}}
	if err := r.keepBackupKey(ctx); err != nil {
		return nil, err
	}
	if r.next.Number = r.Latest().Number; !r.Latest().IsDraft() {
		r.next.Number++
	}
	draft, err := r.signNext(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.await(ctx, "taking the canary through the ring", func(revisions.Progress) (err error) {
		r.next.Canary, err = revisions.Canary.Do(ctx, r.host, r.entry, draft.ID)
		return err
	}); err != nil {
		return nil, err
	}
	return r.signNext(ctx)
}

func (r *releasing) signNext(ctx context.Context) (*revision.Revision, error) {
	r.next.Made = slices.MaxFunc([]time.Time{time.Now().UTC(), r.Latest().Made.Add(time.Nanosecond)}, time.Time.Compare)
	proof, err := signed.Sign(r.key, r.next)
	if err != nil {
		return nil, err
	}
	made, err := revision.Verify(r.founding, proof)
	if err == nil {
		err = r.retake(ctx)
	}
	if err == nil {
		err = r.save(made, true)
	}
	return made, errors.Join(err, r.unlock())
}

func (r *releasing) tell(ctx context.Context) (revisions.Progress, error) {
	if err := r.host.Dial(ctx, r.entry); err != nil {
		return revisions.Progress{}, fmt.Errorf("%w (%w)", errNoEntry, err)
	}
	progress, err := r.revisions.Exchange(ctx, r.host, r.entry, true, revisions.Note{})
	r.Manifest = r.InForce().Manifest
	return progress, err
}

// await keeps the entry told of the latest revision until a step succeeds.
func (r *releasing) await(ctx context.Context, step string, try func(revisions.Progress) error) error {
	r.Progress.report(step, 0, 0)
	retry := backoff.Backoff{Min: pollPeriod / 5, Max: 5 * pollPeriod}
	for began := time.Now(); ; {
		progress, err := r.tell(ctx)
		if err != nil {
			return err
		}
		if err = try(progress); err == nil {
			return nil
		}
		if time.Since(began) > cmp.Or(r.Patience, defaultReleasePatience) || !backoff.Sleep(ctx, retry.Next(), nil) {
			return errors.Join(fmt.Errorf("%s: %w", step, err), ctx.Err())
		}
	}
}

// settled is the latest revision, unless that is a draft which a release has left behind.
func (p *Publisher) settled() *revision.Revision {
	for _, r := range slices.Backward(p.revisions.State().All()) {
		if !r.IsDraft() {
			return r
		}
	}
	return p.InForce()
}
