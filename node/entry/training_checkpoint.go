package entry

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/node/control"
)

// So many spare holders are asked for a second copy before a stage is reported as alone.
const maxSpares = 3

// invalidPiece returns a stage whose piece cannot be right, or -1.
func (s *trainingSession) invalidPiece(all []manifest.Content, final bool) int {
	m := s.manifest
	for stage, held := range m.Stages {
		if len(all) != len(m.Stages) || all[stage].Validate() != nil || all[stage].Bytes != train.PieceBytes(m.Config, held.Layers, s.settings.Rank, final) {
			return stage
		}
	}
	return -1
}

func (s *trainingSession) claim(stage int) versions.Claim {
	claim := versions.Claim{Run: s.run}
	if len(s.kept.Pieces) > 0 {
		claim.Keep = s.kept.Pieces[stage].CID
	}
	return claim
}

// save is consistent because no stage takes a step between the orders.
func (s *trainingSession) save(ctx context.Context, final bool) error {
	results, err := s.order(func(stage int) control.Order {
		return control.Order{Save: &control.Save{Claim: s.claim(stage), Final: final}}
	})
	if err != nil {
		return err
	}
	saved := protocol.Saved{Checkpoint: protocol.Checkpoint{Guard: s.guard}}
	for _, result := range results {
		saved.Pieces = append(saved.Pieces, result.Piece)
	}
	if stage := s.invalidPiece(saved.Pieces, final); stage >= 0 {
		if stage > 0 {
			s.suspect(stage)
		}
		return wire.Refuse(wire.Unavailable, "the holder of stage %d saved a piece that does not fit", stage)
	}
	saved.Alone = s.copy(ctx, saved.Pieces)
	for _, stage := range saved.Alone { // If the copy failed because its source died, the last checkpoint must stand.
		request := versions.PieceRequest{Claim: s.claim(stage), Piece: saved.Pieces[stage]}
		if err := cmp.Or(ctx.Err(), s.pieces.Hold(ctx, s.route.peers()[stage], request)); err != nil {
			return wire.Refuse(wire.Unavailable, "the holder of stage %d was lost before its piece was copied", stage)
		}
	}
	if !final {
		s.kept = saved.Checkpoint
	} else if err := s.escrow.Keep(ctx, saved.Pieces, s.route.peers()); err != nil {
		return err
	}
	s.channel.Send(protocol.KindSaved, saved)
	return nil
}

// copy has a second holder of each stage fetch its piece from the route's, and returns the stages where none did.
func (s *trainingSession) copy(ctx context.Context, all []manifest.Content) (alone []int) {
	copied := make([]bool, len(all))
	var copies sync.WaitGroup
	for stage, source := range s.route.peers() {
		request := versions.PieceRequest{Claim: s.claim(stage), Piece: all[stage], From: []p2p.Contact{s.host.ContactOf(source)}}
		spares := s.spares(stage)
		copies.Go(func() {
			copied[stage] = slices.ContainsFunc(spares[:min(len(spares), maxSpares)], func(spare p2p.Contact) bool {
				return s.pieces.Hold(ctx, spare.ID, request) == nil
			})
		})
	}
	copies.Wait()
	for stage, done := range copied {
		if !done {
			alone = append(alone, stage)
		}
	}
	return alone
}

// load brings a checkpoint to the route, and replaces any second copy that was lost with a peer.
func (s *trainingSession) load(ctx context.Context, from protocol.Checkpoint) error {
	s.kept = from
	fetches, fetching := errgroup.WithContext(ctx)
	for stage, holder := range s.route.peers() {
		spares := s.spares(stage)
		request := versions.PieceRequest{Claim: s.claim(stage), Piece: from.Pieces[stage], From: spares[:min(len(spares), versions.MaxSources)]}
		fetches.Go(func() error { return s.pieces.Hold(fetching, holder, request) })
	}
	if err := fetches.Wait(); err != nil {
		return wire.Refuse(wire.Unavailable, "%v", err)
	}
	s.copy(ctx, from.Pieces)
	_, err := s.order(func(stage int) control.Order { return control.Order{Load: from.Pieces[stage].CID} })
	return err
}

// spares returns the other holders of a stage, those of other operators first.
func (s *trainingSession) spares(stage int) []p2p.Contact {
	if stage == 0 {
		return contactsOf(s.host, otherEntries(s.members))
	}
	own, operators := s.route.peers()[stage], s.topology.Operators()
	var preferred, rest []peer.ID
	for _, h := range s.topology.holders.snapshot() {
		switch {
		case h.Stage != stage || h.ID == own || !s.members.Leased(h.ID):
		case operators.Same(h.ID, own) || s.topology.unusable(h) != "":
			rest = append(rest, h.ID)
		default:
			preferred = append(preferred, h.ID)
		}
	}
	return contactsOf(s.host, append(preferred, rest...))
}
