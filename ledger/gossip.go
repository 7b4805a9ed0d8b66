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

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/record"
)

var gossipProtocol = wire.ID("ledger/gossip")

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

func (p *publicRecord) joinGossip(ctx context.Context, model string) error {
	// A protocol of its own, with only the mesh feature: floodsub peers would be sent everything despite the filter.
	meshOnly := func(feature pubsub.GossipSubFeature, _ protocol.ID) bool {
		return feature == pubsub.GossipSubFeatureMesh
	}
	name := "gimbal/ledger/1/" + model
	router, err := pubsub.NewGossipSub(ctx, p.host,
		pubsub.WithGossipSubProtocols([]protocol.ID{gossipProtocol}, meshOnly),
		pubsub.WithPeerFilter(func(id peer.ID, _ string) bool { return p.gossips(id) }),
		pubsub.WithSubscriptionFilter(pubsub.NewAllowlistSubscriptionFilter(name)),
		pubsub.WithMaxMessageSize(2*gossipBatch*maxRecordBytes))
	if err != nil {
		return err
	}
	p.gossip = &gossip{
		forwarders: wire.NewLimiter(wire.Rate{PerSecond: 50, Burst: 200}),
		authors:    wire.NewLimiter(wire.Rate{PerSecond: 1, Burst: 10}),
		queued:     map[record.Key]bool{},
	}
	if err := router.RegisterTopicValidator(name, p.validate); err != nil {
		return err
	}
	if p.gossip.topic, err = router.Join(name); err != nil {
		return err
	}
	// The validator does the merging, so nothing needs to read a subscription.
	_, err = p.gossip.topic.Relay()
	return err
}

// gossips reports whether a peer takes part in gossip. Clients only catch up.
func (p *publicRecord) gossips(id peer.ID) bool {
	member, ok := p.member(id)
	return ok && !member.IsClient()
}

// validate merges a batch, and lets it travel on if it is its author's, not forged, and not wholly out of date.
func (p *publicRecord) validate(_ context.Context, from peer.ID, message *pubsub.Message) pubsub.ValidationResult {
	if from == p.host.ID() {
		return pubsub.ValidationAccept
	}
	if !p.gossips(from) || p.gossip.forwarders.Take(from, time.Now()) != nil {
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
		if err := p.merge(r); err != nil && !errors.Is(err, record.ErrBoardFull) {
			return pubsub.ValidationReject
		}
		held := p.board.Get(r.Key())
		current = current || held != nil && held.Rank() == r.Rank()
	}
	// The author is charged last, so that replays of its old messages do not use up its rate.
	if !current || p.gossip.authors.Take(message.GetFrom(), time.Now()) != nil {
		return pubsub.ValidationIgnore
	}
	return pubsub.ValidationAccept
}

func (g *gossip) enqueue(key record.Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.queued[key] {
		g.queued[key], g.waiting = true, append(g.waiting, key)
	}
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

func (p *publicRecord) publish(ctx context.Context) {
	for backoff.Sleep(ctx, min(gossipPeriod+time.Duration(max(p.board.Len()-smallLedger, 0))*gossipPausePerRow, maxGossipPeriod), nil) {
		var batch []*record.Record
		for _, key := range p.gossip.nextBatch() {
			batch = append(batch, p.board.Get(key))
		}
		if len(batch) == 0 {
			continue
		}
		data, err := json.Marshal(batch)
		if err == nil {
			err = p.gossip.topic.Publish(ctx, data)
		}
		warn(ctx, p.log, "gossiping", err)
	}
}
