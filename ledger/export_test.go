package ledger

import (
	"context"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

// What the tests of misbehaving peers need from inside the package.

const GossipBatch = gossipBatch

func (s *Service) CatchUp(ctx context.Context, from peer.ID) (bool, error) {
	return s.public.catchUp(ctx, from)
}
func (s *Service) Records() []*record.Record { return s.public.board.Records() }
func (s *Service) GossipPeers() []peer.ID    { return s.public.gossip.topic.ListPeers() }
func (s *Service) NextBatch() []record.Key   { return s.public.gossip.nextBatch() }

func (s *Service) StopCatchUps() { s.config.Host.RemoveStreamHandler(catchUpCall.Protocol) }

func (s *Service) Validate(ctx context.Context, from peer.ID, m *pubsub.Message) pubsub.ValidationResult {
	return s.public.validate(ctx, from, m)
}
