package rounds

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/diloco"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/internal/train/replica"
)

// HolderConfig adds what comes from the rest of the peer.
type HolderConfig struct {
	Config
	// First returns the weights of round 0, or nil if they must come from another holder.
	First func(train.Place) ([]float32, error)
	// NewReplica makes the live replica, on the peer's device.
	NewReplica func(train.Place, []float32, replica.Optimiser) (*replica.Replica, error)
	// Reserve sets aside so many bytes of --memory, in place of what it set aside before.
	Reserve func(bytes int64) error
}

// A Holder is a peer's side of the rounds. It is safe for concurrent use.
type Holder struct {
	HolderConfig

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	lender

	sent, received atomic.Int64
	status         atomic.Pointer[Status]

	mu       sync.Mutex
	core     *diloco.Holder // nil until Open
	place    train.Place    // of its training
	changed  chan struct{}  // closed and replaced whenever the core may have changed
	greeting map[peer.ID]bool
	needs    pretrain.Load
	watched  diloco.Mark
	trouble  error // with the disk, since the last order
}

// StartHolder answers other peers, and refuses them until Open.
func StartHolder(config HolderConfig) *Holder {
	m, stage := config.Self.Manifest, config.Self.Stage
	h := &Holder{HolderConfig: config, lender: newLender(), changed: make(chan struct{}), greeting: map[peer.ID]bool{}}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.status.Store(&Status{})
	orderCall.Serve(h.Host, h.only(0), func(ctx context.Context, _ peer.ID, o order) (diloco.Answer, error) {
		answer, err := h.obey(ctx, o)
		return answer, refusal(err)
	})
	for _, bulk := range []bool{false, true} {
		partCall(shapeOf(m, stage), bulk).Serve(h.Host, h.only(stage), h.give)
	}
	h.running.Go(h.dropWhenIdle)
	return h
}

func (h *Holder) only(stage int) wire.Guard {
	return func(_ context.Context, from peer.ID) error {
		if !h.Approvals.Approved(stage, from) {
			return wire.Refuse(wire.Denied, "this is only for the approved holders of stage %d", stage)
		}
		return nil
	}
}

// refusal keeps this machine's paths from other peers.
func refusal(err error) error {
	if path, ok := errors.AsType[*os.PathError](err); ok {
		return wire.Refuse(wire.Unavailable, "a holder cannot use its checkpoint's files (%v); its operator must mend that", path.Err)
	}
	return err
}

// Open takes up a training, by a name that is fit for a file. Another's checkpoints are erased, since its weights are replaced.
// m is the manifest as revised, whose RoPE and head may not be the published ones.
func (h *Holder) Open(training string, m *manifest.Manifest) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.core != nil && h.core.Training == training {
		return nil
	}
	h.place, h.needs = pretrain.PlaceOf(m, h.Self.Stage), pretrain.Load{}
	if err := h.Reserve(0); err != nil {
		return err
	}
	if h.Dir.Has(folder.Name(filepath.Join(string(folder.Rounds), training))) {
		if err := h.need(pretrain.Load{Holders: 1}); err != nil {
			return err
		}
	}
	others, _ := os.ReadDir(h.Dir.Path(folder.Rounds)) // It is made with the first checkpoint.
	for _, other := range others {
		if other.Name() != training {
			if err := os.RemoveAll(filepath.Join(h.Dir.Path(folder.Rounds), other.Name())); err != nil {
				return err
			}
		}
	}
	h.core = diloco.NewHolder(diloco.HolderConfig{
		Training: training, Stage: h.place.Number, Stages: h.place.Stages, Shape: pretrain.ShapeOf(h.place), Outer: *cmp.Or(h.Hooks.Outer, &defaultOuter),
		Self: h.Self.ID, Key: h.Self.Key, Disk: h.disk(training), Random: rand.Reader, First: h.first, Alter: h.Hooks.AlterChange,
		Approved: func(id peer.ID) bool { return h.Approvals.Approved(h.Self.Stage, id) },
	})
	if h.core.Damage != nil {
		h.Log.Warn("the checkpoint cannot be read, and will be fetched from the stage's other holders", "error", h.core.Damage)
	}
	h.proceed()
	return nil
}

func (c Config) disk(training string) disk {
	return disk(filepath.Join(c.Dir.Path(folder.Rounds), training))
}

func (h *Holder) first() ([]float32, error) {
	values, err := h.First(h.place)
	if values != nil && h.Hooks.Draw != nil {
		h.Hooks.Draw(values)
	}
	return values, err
}

// need grows the reservation.
func (h *Holder) need(more pretrain.Load) error {
	all := pretrain.Load{Holders: max(h.needs.Holders, more.Holders), Minibatches: max(h.needs.Minibatches, more.Minibatches), BatchTokens: max(h.needs.BatchTokens, more.BatchTokens)}
	if all == h.needs {
		return nil
	}
	return h.reserve(all)
}

func (h *Holder) reserve(all pretrain.Load) error {
	if err := h.Reserve(all.Memory(h.place)); err != nil {
		return wire.Refuse(wire.Unavailable, "%v", err)
	}
	h.needs = all
	return nil
}

var errStarting = wire.Refuse(wire.Unavailable, "this holder is still starting, or has other weights in force")

func (h *Holder) obey(ctx context.Context, o order) (diloco.Answer, error) {
	var live []float32
	if o.Step == diloco.Commit {
		done, err := h.takeBack(ctx)
		if err != nil {
			return diloco.Answer{}, err
		}
		defer done()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	core := h.core
	if core == nil || core.Training != o.Training || h.ctx.Err() != nil {
		return diloco.Answer{}, errStarting
	}
	if err := h.trouble; err != nil {
		h.trouble = nil
		return diloco.Answer{}, err
	}
	if err := h.need(pretrain.Load{Holders: min(max(len(o.List), 1), diloco.MaxHolders)}); err != nil {
		return diloco.Answer{}, err
	}
	if o.Step == diloco.Commit && h.live != nil && h.start == core.Start() {
		live = h.live.Values(nil)
	}
	err := core.Obey(o.Order, live)
	if errors.Is(err, diloco.ErrSpoilt) {
		h.drop()
	}
	if err != nil {
		return diloco.Answer{}, err
	}
	h.meet(o.Contacts)
	h.proceed()
	ctx, cancel := context.WithTimeout(ctx, diloco.Poll)
	defer cancel()
	for {
		if answer, err := core.Answer(o.Order); err != nil || answer.Done || ctx.Err() != nil {
			return answer, err
		}
		h.await(ctx)
	}
}

// await lets go of the lock until the core changes or ctx ends.
func (h *Holder) await(ctx context.Context) {
	changed := h.changed
	h.mu.Unlock()
	defer h.mu.Lock()
	backoff.Sleep(ctx, diloco.Poll, changed)
}

// meet greets the stage's other holders, since a peer is approved only once it has shown its lease.
func (h *Holder) meet(contacts []p2p.Contact) {
	for _, contact := range contacts {
		id := contact.ID
		if id == h.Self.ID || h.greeting[id] || len(h.greeting) >= 2*diloco.MaxHolders || h.Host.IsConnected(id) && h.Approvals.Approved(h.Self.Stage, id) {
			continue
		}
		h.greeting[id] = true
		h.Host.Learn(contact)
		h.running.Go(func() {
			_, err := h.Members.Greet(h.ctx, id)
			h.mu.Lock()
			h.proceed()
			h.mu.Unlock()
			if err != nil || !h.Approvals.Approved(h.Self.Stage, id) {
				backoff.Sleep(h.ctx, diloco.Poll, nil)
			}
			h.mu.Lock()
			defer h.mu.Unlock()
			delete(h.greeting, id)
		})
	}
}

// proceed follows each change in the core.
func (h *Holder) proceed() {
	close(h.changed)
	h.changed = make(chan struct{})
	if h.ctx.Err() != nil {
		return
	}
	core := h.core
	for _, request := range core.Requests() {
		h.running.Go(func() { h.fetch(core, request) })
	}
	mark, has := core.Mark()
	status := Status{Round: mark.Round, Has: has}
	status.Fetched, status.CatchingUp = core.Fetched()
	h.status.Store(&status)
	if has && h.Hooks.Watch != nil && mark != h.watched {
		h.watched = mark
		h.Hooks.Watch(mark.Round, core.Weights(nil))
	}
}

func (h *Holder) fetch(core *diloco.Holder, request diloco.Request) {
	reply, err := partCall(core.Shape, request.Bulk()).Do(h.ctx, h.Host, request.To, request.Want)
	if wire.CodeOf(err) == wire.Denied { // It has restarted, and forgotten us.
		_, _ = h.Members.Greet(h.ctx, request.To) // The next order has it asked again.
	}
	h.received.Add(int64(len(reply.Bytes)))
	h.mu.Lock()
	defer h.mu.Unlock()
	if core != h.core {
		return
	}
	if err := core.Receive(request, diloco.Part{Bytes: reply.Bytes, Pledge: reply.Pledge}); err != nil {
		h.Log.Warn("cannot save the checkpoint", "error", err)
		h.trouble = err
	}
	h.proceed()
}

// give waits a little for what it lacks, since the entry's order may reach the asker first.
func (h *Holder) give(ctx context.Context, from peer.ID, want diloco.Want) (part, error) {
	ctx, cancel := context.WithTimeout(ctx, diloco.Poll)
	defer cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.core != nil {
		given, err := h.core.Give(from, want)
		if err == nil {
			h.sent.Add(int64(len(given.Bytes)))
			return part{wire.Body{Bytes: given.Bytes}, given.Pledge}, nil
		}
		if ctx.Err() != nil || !errors.Is(err, diloco.ErrNotHere) || want.Piece >= 0 {
			return part{}, wire.Refuse(wire.Unavailable, "%v", err)
		}
		h.await(ctx)
	}
	return part{}, errStarting
}

// Checkpoint returns a copy of a round's averaged weights, until the next round closes.
func (h *Holder) Checkpoint(round int) ([]float32, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.check(round); err != nil {
		return nil, err
	}
	return h.core.Weights(nil), nil
}

// check refuses unless the holder is at a round's checkpoint, and knows of no later.
func (h *Holder) check(round int) error {
	if h.core == nil {
		return errStarting
	}
	if s := h.status.Load(); !s.Has || s.Round != round || s.CatchingUp {
		return wire.Refuse(wire.Unavailable, "this holder of stage %d does not have the checkpoint of round %d", h.Self.Stage, round)
	}
	return nil
}

// Status is where a holder stands.
type Status struct {
	Has   bool `json:"has_checkpoint"`
	Round int  `json:"round"`
	// Fetched is the share of the checkpoint that has come, while it is catching up.
	CatchingUp bool    `json:"catching_up,omitempty"`
	Fetched    float64 `json:"fetched,omitempty"`
	// Sent and Received are the bytes of changes, updates and checkpoints, since the peer started.
	Sent     int64 `json:"sent_bytes"`
	Received int64 `json:"received_bytes"`
}

func (s Status) String() string {
	switch {
	case s.CatchingUp:
		return fmt.Sprintf("catching up, with %.0f%% of the checkpoint", 100*s.Fetched)
	case s.Has:
		return fmt.Sprintf("at round %d", s.Round)
	}
	return "no checkpoint"
}

// Status never waits for a round.
func (h *Holder) Status() Status {
	s := *h.status.Load()
	s.Sent, s.Received = h.sent.Load(), h.received.Load()
	return s
}

// Close comes after the sessions have ended.
func (h *Holder) Close() {
	h.mu.Lock()
	h.stop()
	h.mu.Unlock()
	h.running.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if done, err := h.takeBack(ctx); err == nil {
		h.drop()
		done()
	}
}
