package entry

import (
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	maxActive    = 32
	maxQueued    = 64
	maxPerClient = 48 // active or queued, so that one client cannot fill the queue
	maxQueueWait = 30 * time.Second
	retryHint    = 5 * time.Second
)

// A gate lets some sessions run, queues some more in order, and turns the rest away.
type gate struct {
	active           chan struct{}
	limit, perClient int

	mu       sync.Mutex
	present  int
	byClient map[peer.ID]int
	draining chan struct{}
	drained  chan struct{} // closes once it is draining and nobody is present
}

func newGate(active, queued, perClient int) *gate {
	return &gate{
		active: make(chan struct{}, active), limit: active + queued, perClient: perClient,
		byClient: map[peer.ID]int{}, draining: make(chan struct{}), drained: make(chan struct{}),
	}
}

func (g *gate) enter(ctx context.Context, client peer.ID) (leave func(), err error) {
	if err := g.arrive(client); err != nil {
		return nil, err
	}
	select {
	case g.active <- struct{}{}:
		return func() {
			<-g.active
			g.depart(client)
		}, nil
	case <-time.After(maxQueueWait):
		err = wire.RefuseBusy(retryHint, "the entry is overloaded: the request waited %s in its queue", maxQueueWait)
	case <-g.draining:
		err = errStopping
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	g.depart(client)
	return nil, err
}

func (g *gate) arrive(client peer.ID) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.isDraining():
		return errStopping
	case g.byClient[client] >= g.perClient:
		return wire.RefuseBusy(retryHint, "one client may have %d requests at an entry at once", g.perClient)
	case g.present >= g.limit:
		return wire.RefuseBusy(retryHint, "the entry is overloaded: it has %d requests running or queued", g.limit)
	}
	g.present++
	g.byClient[client]++
	return nil
}

func (g *gate) depart(client peer.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.present--
	if g.byClient[client]--; g.byClient[client] == 0 {
		delete(g.byClient, client)
	}
	if g.present == 0 && g.isDraining() {
		close(g.drained)
	}
}

func (g *gate) isDraining() bool {
	select {
	case <-g.draining:
		return true
	default:
		return false
	}
}

func (g *gate) running() int { return len(g.active) }

func (g *gate) busy() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.present
}

// drain turns away new and queued sessions, and waits until the others or ctx end.
func (g *gate) drain(ctx context.Context) {
	g.mu.Lock()
	if !g.isDraining() {
		close(g.draining)
		if g.present == 0 {
			close(g.drained)
		}
	}
	g.mu.Unlock()
	select {
	case <-g.drained:
	case <-ctx.Done():
	}
}
