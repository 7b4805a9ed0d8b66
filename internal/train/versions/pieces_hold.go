package versions

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
)

// MaxSources bounds PieceRequest.From.
const MaxSources = 64

// A PieceRequest is an entry's, that a holder have a piece of its own stage. The piece itself never passes through the entry.
type PieceRequest struct {
	Claim
	Piece manifest.Content `json:"piece"`
	// From are holders of the stage that may have it.
	From []p2p.Contact `json:"from"`
}

var holdCall = wire.Call[PieceRequest, struct{}]{
	Protocol: wire.ID("piece"), MaxRequest: 256 << 10, MaxReply: 4 << 10, Timeout: 10 * time.Minute, Rate: wire.Rate{PerSecond: 50, Burst: 200}, MaxAtOnce: 16,
}

// Hold returns once a peer, which may be this one, has the piece on its disk.
func (s *PieceStore) Hold(ctx context.Context, holder peer.ID, request PieceRequest) (err error) {
	if holder == s.Self.ID {
		_, err = s.answerHold(ctx, holder, request)
	} else {
		_, err = holdCall.Do(ctx, s.Host, holder, request)
	}
	return err
}

func (s *PieceStore) answerHold(ctx context.Context, _ peer.ID, request PieceRequest) (none struct{}, err error) {
	m := s.Self.Manifest
	if !m.InRing(s.Self.Stage) {
		return none, wire.Refuse(wire.Denied, "a seat keeps no pieces")
	}
	most := train.PieceBytes(m.Config, s.Self.Held().Layers, train.MaxRank, false)
	if request.Piece.Validate() != nil || request.Piece.Bytes > most || len(request.From) > MaxSources {
		return none, wire.Refuse(wire.Invalid, "a piece has at most %d bytes, and %d sources", most, MaxSources)
	}
	var sources []peer.ID
	for _, contact := range request.From {
		if contact.ID != s.Self.ID {
			s.Host.Learn(contact)
			sources = append(sources, contact.ID)
		}
	}
	if err = s.claim(request.Claim, request.Piece); err == nil {
		err = s.fetch(ctx, request.Piece, sources)
	}
	return none, s.refusal(err)
}

// refusal returns what another peer may hear of a failure, whose cause would tell it our paths.
func (s *PieceStore) refusal(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, transfer.ErrNoSponsor):
		return wire.Refuse(wire.Unavailable, "no holder of stage %d that is online gave its piece of the checkpoint", s.Self.Stage)
	case wire.CodeOf(err) != "":
		return err
	}
	s.Log.Warn("cannot store a checkpoint", "error", err)
	return wire.Refuse(wire.Unavailable, "a holder of stage %d cannot store the checkpoint", s.Self.Stage)
}
