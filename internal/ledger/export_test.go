package ledger

import (
	"context"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/ledger/record"
)

// What the tests of misbehaving peers need from inside the package.

const GossipBatch = gossipBatch

func (s *Service) CatchUp(ctx context.Context, from peer.ID) (bool, error) {
	return s.catchUp(ctx, from)
}
func (s *Service) Records() []*record.Record { return s.board.Records() }
func (s *Service) GossipPeers() []peer.ID    { return s.gossip.topic.ListPeers() }
func (s *Service) NextBatch() []record.Key   { return s.gossip.nextBatch() }

func (s *Service) StopCatchUps() { s.config.Host.RemoveStreamHandler(s.catchUpCall().Protocol) }

func (s *Service) Validate(ctx context.Context, from peer.ID, m *pubsub.Message) pubsub.ValidationResult {
	return s.validate(ctx, from, m)
}
