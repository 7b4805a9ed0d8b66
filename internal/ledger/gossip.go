package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/ledger/book"
	"github.com/gimbal/gimbal/internal/ledger/record"
	"github.com/gimbal/gimbal/internal/wire"
)

// An entry publishes one batch a period however many holders it has, so a busy one's totals spread later, not louder.
const (
	gossipPeriod = 2 * time.Second
	gossipBatch  = 16
	// Every holder checks every batch, so beyond a small ledger the period stretches with its size.
	smallLedger       = 32 // rows
	gossipPausePerRow = 100 * time.Millisecond
	maxGossipPeriod   = 20 * time.Second
	// maxRecordBytes bounds a record in JSON, with the largest proof.
	maxRecordBytes = 8 << 10
)

type gossip struct {
	topic      *pubsub.Topic
	forwarders *wire.Limiter
	authors    *wire.Limiter

	mu      sync.Mutex
	waiting []record.Key // oldest first
	queued  map[record.Key]bool
}

func (s *Service) joinGossip() error {
	// A protocol of its own, with only the mesh feature: floodsub peers would be sent everything despite the filter.
	meshOnly := func(feature pubsub.GossipSubFeature, _ protocol.ID) bool {
		return feature == pubsub.GossipSubFeatureMesh
	}
	name := "gimbal/ledger/1/" + s.signer.Network.Model
	router, err := pubsub.NewGossipSub(s.ctx, s.config.Host,
		pubsub.WithGossipSubProtocols([]protocol.ID{s.protocol("gossip")}, meshOnly),
		pubsub.WithPeerFilter(func(id peer.ID, _ string) bool { return s.gossips(id) }),
		pubsub.WithSubscriptionFilter(pubsub.NewAllowlistSubscriptionFilter(name)),
		pubsub.WithMaxMessageSize(2*gossipBatch*maxRecordBytes))
	if err != nil {
		return err
	}
	s.gossip = &gossip{
		forwarders: wire.NewLimiter(wire.Rate{PerSecond: 50, Burst: 200}),
		authors:    wire.NewLimiter(wire.Rate{PerSecond: 1, Burst: 10}),
		queued:     map[record.Key]bool{},
	}
	if err := router.RegisterTopicValidator(name, s.validate); err != nil {
		return err
	}
	if s.gossip.topic, err = router.Join(name); err != nil {
		return err
	}
	// The validator does the merging, so nothing needs to read a subscription.
	_, err = s.gossip.topic.Relay()
	return err
}

// gossips reports whether a peer takes part in gossip. Clients only catch up.
func (s *Service) gossips(id peer.ID) bool {
	member, ok := s.config.Member(id)
	return ok && !member.IsClient()
}

// validate merges a batch, and lets it travel on if it is its author's, not forged, and not wholly out of date.
func (s *Service) validate(_ context.Context, from peer.ID, message *pubsub.Message) pubsub.ValidationResult {
	if from == s.config.Host.ID() {
		return pubsub.ValidationAccept
	}
	if !s.gossips(from) || s.gossip.forwarders.Take(from, time.Now()) != nil {
		return pubsub.ValidationIgnore
	}
	var batch []*record.Record
	if err := json.Unmarshal(message.Data, &batch); err != nil || len(batch) > gossipBatch {
		return pubsub.ValidationReject
	}
	current := false // need not be news: a holder has its own receipt before its neighbours do
	for _, r := range batch {
		if !r.Shaped() || r.Entry.Peer != message.GetFrom() {
			return pubsub.ValidationReject
		}
		if _, err := s.merge(r); err != nil && !errors.Is(err, record.ErrBoardFull) {
			return pubsub.ValidationReject
		}
		held := s.board.Get(r.Key())
		current = current || held != nil && held.Rank() == r.Rank()
	}
	// The author is charged last, so that replays of its old messages do not use up its rate.
	if !current || s.gossip.authors.Take(message.GetFrom(), time.Now()) != nil {
		return pubsub.ValidationIgnore
	}
	return pubsub.ValidationAccept
}

// merge puts another peer's record on the board.
func (s *Service) merge(r *record.Record) (news bool, err error) {
	if news, err = s.board.Merge(r); news {
		s.noteRecord(r.Key())
	}
	return news, err
}

func (s *Service) noteRecord(key record.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsavedRecords[key], s.staleSnapshot = true, true
}

// announceRows makes public what an entry has stored.
func (s *Service) announceRows(stored book.State) error {
	if s.role != Entry {
		return nil
	}
	records, err := stored.Records(s.signer, s.proof)
	for _, r := range records {
		if err := s.announce(r); err != nil {
			s.config.Logger.Debug("ledger: a receipt stays unpublished", "error", err)
		}
	}
	return err
}

// announce puts our own record on the board and in the queue for gossip.
func (s *Service) announce(r *record.Record) error {
	if news, err := s.board.Restore(r); !news {
		return err
	}
	key, g := r.Key(), s.gossip
	s.noteRecord(key)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.queued[key] {
		g.queued[key], g.waiting = true, append(g.waiting, key)
	}
	return nil
}

func (g *gossip) nextBatch() []record.Key {
	g.mu.Lock()
	defer g.mu.Unlock()
	keys := slices.Clone(g.waiting[:min(gossipBatch, len(g.waiting))])
	g.waiting = g.waiting[len(keys):]
	for _, key := range keys {
		delete(g.queued, key)
	}
	return keys
}

func (s *Service) publishRecords() {
	for backoff.Sleep(s.ctx, min(gossipPeriod+time.Duration(max(s.board.Len()-smallLedger, 0))*gossipPausePerRow, maxGossipPeriod), nil) {
		var batch []*record.Record
		for _, key := range s.gossip.nextBatch() {
			batch = append(batch, s.board.Get(key))
		}
		if len(batch) == 0 {
			continue
		}
		data, err := json.Marshal(batch)
		if err == nil {
			err = s.gossip.topic.Publish(s.ctx, data)
		}
		s.warn("gossiping", err)
	}
}
