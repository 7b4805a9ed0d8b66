// Package llamacpp runs a stage on a GPU, through the shared libraries of llama.cpp. It needs the build tag llamacpp.
//
// A worker process loads the libraries, and runs the stage's last layers as a ggml graph. The Go engine has the
// embedding, and whatever does not fit. docs/internals/engine.md says why.
package llamacpp

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// Stage is an engine.Runner. Unlike the Go engine's, its results depend on batching by rounding, and its caches
// share a fixed room. If the device fails, so does every later call that needs it.
type Stage struct {
	shard    Shard
	options  Options
	config   model.Config
	entry    bool
	placed   placement
	layout   layout
	passRows int

	host       *engine.Stage // nil if it would hold nothing
	hostLayers int

	cannotLearn atomic.Pointer[string] // the reason

	freedMu sync.Mutex
	freed   []*cache // whose pages are yet to be given back

	turn            sync.Mutex // guards the rest, and the caches' pages
	worker          *process
	pools           [poolKinds]pool
	states, results []float32
}

// Room is how many tokens the caches can hold together, as Charge counts them.
func (s *Stage) Room() int { return s.placed.Room }

// String names the device, and what is on it.
func (s *Stage) String() string {
	head, training := "", ""
	if reason := s.cannotLearn.Load(); reason != nil {
		training = "; it takes no training, since " + *reason
	}
	if s.placed.Head {
		head = " and the head"
	}
	return fmt.Sprintf("%s: %d of %d layers%s, with cache for %d tokens%s", s.options.Device, s.placed.Layers, s.hostLayers+s.placed.Layers, head, s.placed.Room, training)
}

// Done is closed when the device has failed or the stage has been closed.
func (s *Stage) Done() <-chan struct{} { return s.worker.ended }

// Err says why Done is closed, and is nil before.
func (s *Stage) Err() error { return s.worker.failure() }

// Close frees the device. Calls in progress fail with engine.ErrClosed.
func (s *Stage) Close() {
	s.worker.end(engine.ErrClosed)
	if s.host != nil {
		s.host.Close()
	}
}

// Forward runs the stage's layers over x in place. A batch that is refused leaves x and the caches as they were.
func (s *Stage) Forward(batch []engine.Span, x []float32) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.emptyFreed()
	defer s.emptyFreed()
	if err := s.check(batch, x); err != nil {
		return err
	}
	if err := s.forwardOnHost(batch, x); err != nil {
		return err
	}
	if err := s.forwardOnDevice(batch, x); err != nil {
		return err
	}
	width := s.config.Width
	for _, b := range batch {
		b.Cache.(*cache).carryNaN(b.Position, x[:b.Count*width], width)
		b.Cache.(*cache).settle(b.Position + b.Count)
		x = x[b.Count*width:]
	}
	return nil
}

func (s *Stage) check(batch []engine.Span, x []float32) error {
	if err := s.Err(); err != nil {
		return err
	}
	owns := func(c engine.Cache) bool { own, ok := c.(*cache); return ok && own.stage == s }
	if err := engine.CheckBatch(s.config, batch, x, owns); err != nil {
		return err
	}
	for kind := range poolKinds {
		free := len(s.pools[kind])
		if kind == slidingPool {
			free -= spare(kind)
		}
		for _, b := range batch {
			free -= s.layout.most(kind, b.Position+b.Count) - b.Cache.(*cache).held(kind)
		}
		if free < 0 {
			return fmt.Errorf("the device's cache of %d tokens is full: free a session first", s.placed.Room)
		}
	}
	return nil
}

func (s *Stage) recurrent() bool { return s.layout.sizes[statePool] > 0 }

func (s *Stage) forwardOnHost(batch []engine.Span, x []float32) error {
	if s.hostLayers == 0 {
		return nil
	}
	batch = slices.Clone(batch)
	for i := range batch {
		batch[i].Cache = batch[i].Cache.(*cache).host
	}
	return s.host.Forward(batch, x)
}

// Embed writes each token's embedding to a row of x. Only the entry has it.
func (s *Stage) Embed(tokens []int32, x []float32) error {
	if !s.entry {
		return engine.ErrNotEntry
	}
	return s.host.Embed(tokens, x)
}

// Ends has an entry's embedding and head, in this process.
func (s *Stage) Ends() *engine.Stage { return s.host }

// Logits applies the final norm and the head to each row of x. Only the entry has them.
func (s *Stage) Logits(x, logits []float32) error {
	if !s.entry {
		return engine.ErrNotEntry
	}
	if !s.placed.Head {
		return s.host.Logits(x, logits)
	}
	if err := engine.CheckLogits(s.config, x, logits); err != nil {
		return err
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	for states := range slices.Chunk(x, min(headRows, s.passRows)*s.config.Width) {
		rows := len(states) / s.config.Width
		if _, err := s.worker.call(passTimeout, &request{HeadRows: rows}, states, logits[:rows*s.config.Vocab]); err != nil {
			return err
		}
		logits = logits[rows*s.config.Vocab:]
	}
	return nil
}
