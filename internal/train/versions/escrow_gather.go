package versions

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	// Besides the entries, so many holders of each stage keep the other stages' copies. Any one stage that survives then has them all.
	keepersOfAStage = 2
	// So many holders of a stage may fail in one round before the rest are left for the next.
	maxFailures = 4

	roundPeriod = 5 * time.Second
	// A keeper is told again after this long, in case it has lost its files.
	retellPeriod = 5 * time.Minute
	// The files are read again after this long.
	checkPeriod = 24 * time.Hour
)

// Keep has an entry gather and spread copies of a version's pieces before it is published. It does nothing if the model has no recovery key.
// route has a holder of each piece.
func (s *Escrow) Keep(ctx context.Context, all []manifest.Content, route []peer.ID) error {
	if s.Versions.RecoveryKey() == nil {
		return nil
	}
	for stage, piece := range all {
		if err := s.gather(ctx, stage, piece, true, route[stage]); len(s.list().of(stage, piece.CID)) == 0 {
			if wire.CodeOf(err) == "" { // It may name our paths.
				s.Log.Warn("cannot get a sealed copy", "stage", stage, "error", err)
				err = errors.New("its log says why")
			}
			return wire.Refuse(wire.Unavailable, "the entry has no sealed copy of stage %d's piece: %v", stage, err)
		}
	}
	kept, err := s.spread(ctx, escrowRequest{Keep: s.copiesOf(all), Unpublished: true}, func(peer.ID) bool { return false })
	if !slices.ContainsFunc(kept, func(m custody.Member) bool { return !m.IsEntry() }) {
		return wire.Refuse(wire.Unavailable, "no holder of a later stage has taken the sealed copies: %v", err)
	}
	return nil
}

func (s *Escrow) copiesOf(all []manifest.Content) (of copies) {
	for stage, piece := range all {
		of = append(of, s.list().of(stage, piece.CID)...)
	}
	return of
}

// holders returns a stage's that are connected and leased: those with operators first, and in an order that lasts.
func (s *Escrow) holders(stage int) (holders []custody.Member) {
	for _, id := range s.Members.Connected(func(m custody.Member) bool { return m.Stage == stage }) {
		if m, ok := s.Members.Member(id); ok && s.Members.Leased(id) {
			holders = append(holders, m)
		}
	}
	slices.SortFunc(holders, func(a, b custody.Member) int {
		return cmp.Or(min(len(b.Operator), 1)-min(len(a.Operator), 1), cmp.Compare(a.ID, b.ID))
	})
	return holders
}

// gather gets the copies that a piece lacks, from first if that is a holder, and returns the last failure.
func (s *Escrow) gather(ctx context.Context, stage int, piece manifest.Content, unpublished bool, first peer.ID) error {
	if stage == 0 {
		if len(s.list().of(stage, piece.CID)) > 0 {
			return nil
		}
		_, err := s.sealOwn(ctx, piece.CID)
		return err
	}
	holders, failures, last := s.holders(stage), 0, errors.New("no holder of the stage is connected")
	rand.Shuffle(len(holders), func(i, j int) { holders[i], holders[j] = holders[j], holders[i] }) // The same few must not fail every round.
	if at := slices.IndexFunc(holders, func(m custody.Member) bool { return m.ID == first }); at > 0 {
		holders[0], holders[at] = holders[at], holders[0]
	}
	for _, holder := range holders {
		if failures == maxFailures || !s.list().wants(piece.CID, sealerOf(holder), s.Members.Revoked) {
			continue
		}
		c, err := SealPiece(ctx, s.Host, holder, piece)
		if err == nil {
			err = s.fetch(ctx, c, unpublished, holder.ID)
		}
		if err != nil {
			s.Log.Debug("cannot get a sealed copy", "peer", p2p.Short(holder.ID), "error", err)
			failures, last = failures+1, err
		}
	}
	return last
}

// spread has the keepers fetch copies, but for those that have them. It returns the keepers that now do, and a failure.
func (s *Escrow) spread(ctx context.Context, request escrowRequest, has func(peer.ID) bool) (kept []custody.Member, failure error) {
	var bytes int64
	for _, c := range request.Keep {
		bytes += c.Sealed.Bytes
	}
	failure = errors.New("none is connected")
	var mu sync.Mutex
	var stages sync.WaitGroup
	keeping := len(s.Self.Manifest.Stages)
	if keeping == 1 { // Only seats can then make a version outlast its entry. They cannot open a copy.
		keeping = s.Self.Manifest.StagesAndSeats()
	}
	for stage := range keeping {
		stages.Go(func() {
			keepers, failures := 0, 0
			for _, holder := range s.holders(stage) {
				if stage > 0 && (keepers == keepersOfAStage || failures == maxFailures) {
					return
				}
				var err error
				if !has(holder.ID) {
					_, err = askEscrow(ctx, s.Host, holder.ID, request, bytes)
				}
				mu.Lock()
				if err == nil {
					keepers, kept = keepers+1, append(kept, holder)
				} else {
					failures, failure = failures+1, err
				}
				mu.Unlock()
			}
		})
	}
	stages.Wait()
	return kept, failure
}

// A telling is that a keeper has taken a set of copies.
type telling struct {
	keeper peer.ID
	copies string
}

// Tend deletes the copies that nothing wants, until ctx ends. In an entry, it also keeps every version's copies gathered and spread as holders come and go.
func (s *Escrow) Tend(ctx context.Context) {
	wake := backoff.NewNudge()
	s.Versions.Watch(wake.Send)
	s.Members.Watch(wake.Send)
	var told map[telling]time.Time
	var checked time.Time
	for ok := true; ok; ok = backoff.Sleep(ctx, roundPeriod, wake) {
		if time.Since(checked) > checkPeriod {
			for _, c := range s.list() {
				s.isSound(c)
			}
			checked = time.Now()
		}
		if err := s.sweep(); err != nil {
			s.Log.Warn("cannot delete old sealed copies", "error", err)
		}
		if s.Self.IsEntry() && s.Versions.RecoveryKey() != nil {
			told = s.round(ctx, told)
		}
	}
}

func (s *Escrow) round(ctx context.Context, before map[telling]time.Time) map[telling]time.Time {
	told := map[telling]time.Time{}
	for _, v := range s.Versions.Stored() {
		for stage, piece := range v.Pieces {
			_ = s.gather(ctx, stage, piece, false, "") // The next round tries again.
		}
		all, set := s.copiesOf(v.Pieces), ""
		for _, c := range all {
			set += c.Sealed.CID.KeyString()
		}
		has := func(id peer.ID) bool { return time.Since(before[telling{id, set}]) < retellPeriod }
		kept, _ := s.spread(ctx, escrowRequest{Keep: all}, has)
		for _, keeper := range kept {
			if key := (telling{keeper.ID, set}); has(keeper.ID) {
				told[key] = before[key]
			} else {
				told[key] = time.Now()
			}
		}
	}
	return told
}
