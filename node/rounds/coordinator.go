package rounds

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/train/diloco"
)

// A Coordinator is an entry's side of the rounds. Between them, it has joiners brought to the last checkpoint.
// It is safe for concurrent use.
type Coordinator struct {
	own     *Holder
	founder func(stage int) peer.ID

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	nudge   backoff.Nudge

	mu       sync.Mutex
	core     *diloco.Entry // nil until Open
	isolated func(peer.ID) bool
	ended    chan struct{} // of the call of Resume or Close in progress
}

// StartCoordinator takes the entry's own Holder. founder is nil unless the model was born untrained.
func StartCoordinator(own *Holder, founder func(stage int) peer.ID) *Coordinator {
	c := &Coordinator{own: own, founder: founder, nudge: backoff.NewNudge()}
	c.ctx, c.stop = context.WithCancel(context.Background())
	// A holder may restart between two looks, and come back without its checkpoint.
	watcher := &network.NotifyBundle{DisconnectedF: func(_ network.Network, conn network.Conn) { c.Lost(conn.RemotePeer()) }}
	own.Host.Network().Notify(watcher)
	c.running.Go(func() {
		defer own.Host.Network().StopNotify(watcher)
		for backoff.Sleep(c.ctx, c.tend(), c.nudge) { //nolint:revive // tend is the loop's body.
		}
	})
	return c
}

// Open is as the Holder's.
func (c *Coordinator) Open(training string, m *manifest.Manifest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.core != nil && c.core.Training == training {
		return
	}
	if c.core != nil && c.core.Busy() {
		c.core.Cancel()
		c.proceed()
	}
	own := c.own
	config := diloco.EntryConfig{
		Training: training, Key: own.Self.Key, Disk: own.disk(training), Steps: cmp.Or(own.Hooks.Steps, defaultSteps), Founder: c.founder,
		Isolated: func(id peer.ID) bool { return c.isolated != nil && c.isolated(id) },
		// Revocation does not undo the rounds that an entry closed, but its key must close no more.
		IsEntry: func(id peer.ID) bool {
			return own.Approvals.Approved(0, id) || slices.Contains(own.Host.Book.Entries(), id) && !own.Members.IsRevoked(id)
		},
	}
	for stage := range m.Stages {
		config.Shapes = append(config.Shapes, shapeOf(m, stage))
	}
	c.core = diloco.NewEntry(config)
	c.nudge.Send()
}

// Shun keeps the holders that the entry has isolated from voting on a round's result.
func (c *Coordinator) Shun(isolated func(peer.ID) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isolated = isolated
}

// tend returns how long it may sleep.
func (c *Coordinator) tend() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.core == nil {
		return time.Hour
	}
	if _, begun := c.core.Last(); !begun && c.founder == nil && !c.core.Busy() {
		return time.Hour
	}
	c.look()
	c.proceed()
	if c.core.Busy() {
		return diloco.Poll / 5
	}
	return diloco.Poll
}

func (c *Coordinator) look() {
	for stage := range c.core.Shapes {
		c.core.See(stage, c.own.Approvals.Holders(stage))
	}
}

func (c *Coordinator) proceed() {
	core := c.core
	if c.ctx.Err() == nil {
		for _, addressed := range core.Orders(time.Now()) {
			c.running.Go(func() { c.send(core, addressed) })
		}
	}
	if c.ended != nil && !core.Busy() {
		close(c.ended)
		c.ended = nil
	}
}

func (c *Coordinator) send(core *diloco.Entry, addressed diloco.Addressed) {
	o := order{Order: addressed.Order, Training: core.Training}
	for _, id := range o.Peers() {
		o.Contacts = append(o.Contacts, c.own.Host.ContactOf(id))
	}
	var answer diloco.Answer
	var err error
	if addressed.To == c.own.Self.ID {
		answer, err = c.own.obey(c.ctx, o)
	} else {
		answer, err = orderCall.Do(c.ctx, c.own.Host, addressed.To, o)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if core == c.core {
		core.Hear(addressed, answer, err, time.Now())
		c.proceed()
	}
}

func (c *Coordinator) run(ctx context.Context, begin func(*diloco.Entry)) (diloco.Outcome, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	core, ended := c.core, make(chan struct{})
	if core == nil || core.Busy() {
		return diloco.Outcome{}, errors.New("this entry is starting, or is already closing a round; try again")
	}
	c.look()
	begin(core)
	c.ended = ended
	c.proceed()
	c.nudge.Send()
	c.mu.Unlock()
	select {
	case <-ended:
	case <-ctx.Done():
	case <-c.ctx.Done():
	}
	c.mu.Lock()
	if core.Busy() {
		core.Cancel()
		c.ended = nil
	}
	outcome, _, err := core.Finished()
	if err != nil {
		err = cmp.Or(ctx.Err(), err)
	}
	return outcome, err
}

// Resume begins a run: it makes round 0 if there is none, and puts every replica back on the last checkpoint.
func (c *Coordinator) Resume(ctx context.Context) (diloco.Record, error) {
	outcome, err := c.run(ctx, func(e *diloco.Entry) { e.Resume(rand.Uint64()|1, time.Now()) })
	if outcome.SetBack != nil {
		c.own.Log.Warn("no holder of the last checkpoint answers, so training goes on from a slightly older one", "stages", outcome.SetBack)
	}
	return outcome.Record, err
}

// Close closes the round in which holders have trained on so many tokens each, at every stage or at none.
// After an error it may be called again, unless that is diloco.ErrWorkLost, which calls for Resume.
func (c *Coordinator) Close(ctx context.Context, tokens map[peer.ID]int, progress json.RawMessage) (diloco.Outcome, error) {
	return c.run(ctx, func(e *diloco.Entry) { e.Close(rand.Uint64(), tokens, progress, time.Now()) })
}

func (c *Coordinator) with(use func(*diloco.Entry)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.core != nil {
		use(c.core)
	}
}

// Last returns the record of the last round that closed.
func (c *Coordinator) Last() (record diloco.Record, begun bool) {
	c.with(func(e *diloco.Entry) { record, begun = e.Last() })
	return record, begun
}

// Ready lists the holders of a stage that may be given batches.
func (c *Coordinator) Ready(stage int) (ids []peer.ID) {
	c.with(func(e *diloco.Entry) { ids = e.Ready(stage) })
	return ids
}

// Current lists all that have the last checkpoint.
func (c *Coordinator) Current(stage int) (ids []peer.ID) {
	c.with(func(e *diloco.Entry) { ids = e.Current(stage) })
	return ids
}

// Lost is for a holder at which a session has failed. It is ready again once it has answered.
func (c *Coordinator) Lost(id peer.ID) { c.with(func(e *diloco.Entry) { e.Lost(id) }) }

// Due reports whether a round of so many minibatches, on all routes together, should close.
func (c *Coordinator) Due(minibatches int) (due bool) {
	c.with(func(e *diloco.Entry) { due = e.Due(minibatches, time.Now()) })
	return due
}

// Stop comes before the Holder's Close.
func (c *Coordinator) Stop() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
}
