package pretrain

import (
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
)

const (
	// A holder is shunned for twice as long after each failure, until it has gone as long again without one.
	leastShun, mostShun = time.Second, 2 * time.Minute
	// Each reason to avoid a holder outweighs the lesser ones on a whole route.
	busyWeight, shunnedWeight = 1 << 10, 1 << 52
	slowest                   = 10 * time.Minute
	maxLoads                  = 4096
)

type load struct {
	minibatches int
	// usual is how long those through the holder have lately taken.
	usual       time.Duration
	shunnedAt   time.Time
	shunnedTime time.Duration
}

// A Dispatcher gives each of an entry's minibatches a route. It goes by what it has timed, and never by what a holder reports.
// One goroutine uses it.
type Dispatcher struct {
	random *rand.Rand
	loads  map[peer.ID]load
}

// NewDispatcher returns one that has timed nobody.
func NewDispatcher(random *rand.Rand) *Dispatcher {
	return &Dispatcher{random: random, loads: map[peer.ID]load{}}
}

// Take returns a random route through idle holders, or else through those that should be free first.
// A holder that is not this entry's own counts as busy. The error is a *routing.Gap.
func (d *Dispatcher) Take(ring *routing.Ring, now time.Time, isOwn func(stage int, id peer.ID) bool) (routing.Route, error) {
	route, err := ring.Lightest(func(c routing.Crossing) (int64, bool) {
		l := d.loads[c.To]
		if !isOwn(c.Stage+1, c.To) {
			l.minibatches++
		}
		weight := int64(float64(l.usual.Microseconds()+1000) * (0.5 + d.random.Float64()) * float64(1+busyWeight*l.minibatches))
		if now.Before(l.shunnedAt.Add(l.shunnedTime)) {
			weight += shunnedWeight
		}
		return weight, true
	})
	for _, id := range route.Holders() {
		l := d.loads[id]
		l.minibatches++
		d.loads[id] = l
	}
	return route, err
}

// Return follows each route that was taken, however its minibatch ended.
func (d *Dispatcher) Return(route routing.Route, took time.Duration) {
	for _, id := range route.Holders() {
		l := d.loads[id]
		l.minibatches, l.usual = l.minibatches-1, (3*l.usual+min(took, slowest))/4
		if d.loads[id] = l; l.minibatches == 0 && len(d.loads) > maxLoads {
			delete(d.loads, id)
		}
	}
}

// Shun makes a holder of a route a last resort for a while.
func (d *Dispatcher) Shun(id peer.ID, now time.Time) {
	l := d.loads[id]
	switch since := now.Sub(l.shunnedAt); {
	case since < l.shunnedTime: // Its other minibatches fail together.
		return
	case since > 2*l.shunnedTime+4*l.usual:
		l.shunnedTime = leastShun
	default:
		l.shunnedTime = min(2*l.shunnedTime, mostShun)
	}
	l.shunnedAt = now
	d.loads[id] = l
}
