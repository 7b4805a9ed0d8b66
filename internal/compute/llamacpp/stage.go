// Package llamacpp runs a stage on a GPU, through the shared libraries of llama.cpp. It needs the build tag llamacpp.
//
// A worker process loads the libraries, and runs the stage's last layers as a ggml graph. The Go engine has the
// embedding, and whatever does not fit. docs/internals/engine.md says why.
package llamacpp

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/base/xslices"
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
	passRows int

	host       *engine.Stage // nil if it would hold nothing
	hostLayers int

	cannotLearn atomic.Pointer[error]

	freedMu sync.Mutex
	freed   []*cache // whose pages are yet to be given back

	turn    sync.Mutex // guards the rest, and the caches' pages
	worker  *process
	pages   freePages
	results []float32
}

// Room is how many tokens the caches can hold together, each rounded up to engine.PageTokens.
func (s *Stage) Room() int { return s.placed.Room }

// String names the device, and what is on it.
func (s *Stage) String() string {
	head := ""
	if s.placed.Head {
		head = " and the head"
	}
	return fmt.Sprintf("%s: %d of %d layers%s, with cache for %d tokens", s.options.Device, s.placed.Layers, s.hostLayers+s.placed.Layers, head, s.placed.Room)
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
	for _, b := range batch {
		b.Cache.(*cache).shrink(b.Position)
	}
	for _, b := range batch {
		b.Cache.(*cache).grow(b.Position + b.Count)
	}
	rest, width := x, s.config.Width
	for _, spans := range passes(batch, s.passRows) {
		n := rowsOf(spans) * width
		if err := s.pass(spans, rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	for _, b := range batch {
		b.Cache.(*cache).carryNaN(b.Position, x[:b.Count*width], width)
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
	more := 0
	for _, b := range batch {
		more += pagesFor(b.Position+b.Count) - len(b.Cache.(*cache).pages)
	}
	if more > len(s.pages) {
		return fmt.Errorf("the device's cache of %d tokens is full: free a session first", s.placed.Room)
	}
	return nil
}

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

// passes cuts a batch into runs of at most so many tokens, and of at most passAdapters adapters.
func passes(batch []engine.Span, rows int) (all [][]span) {
	left, adapters := 0, map[storeID]bool{}
	for _, b := range batch {
		c := b.Cache.(*cache)
		adapter := c.adapter.ID()
		for position, end := b.Position, b.Position+b.Count; position < end; {
			if left == 0 || adapter != 0 && !adapters[adapter] && len(adapters) == passAdapters {
				all, left = append(all, nil), rows
				clear(adapters)
			}
			if adapter != 0 {
				adapters[adapter] = true
			}
			count := min(left, end-position)
			all[len(all)-1] = append(all[len(all)-1], span{Position: position, Count: count, Pages: c.pages[:pagesFor(position+count)], Adapter: adapter})
			position, left = position+count, left-count
		}
	}
	return all
}

func rowsOf(spans []span) (rows int) {
	for _, s := range spans {
		rows += s.Count
	}
	return rows
}

// pass keeps every cell finite. Sessions share the cells, and a mask does not hide a NaN: one would spoil them all, for good.
// So a pass that gives one is overwritten by a pass of zeros, and its sessions are run apart to find the culprit.
func (s *Stage) pass(spans []span, x []float32) error {
	s.results = xslices.Resize(s.results, len(x))
	r := &request{Spans: spans}
	if _, err := s.worker.call(passTimeout, r, x, s.results); err != nil {
		return err
	}
	if finite(s.results) {
		copy(x, s.results)
		return nil
	}
	if _, err := s.worker.call(passTimeout, r, make([]float32, len(x)), s.results); err != nil {
		return err
	}
	if len(spans) == 1 {
		fillNaN(x)
		return nil
	}
	for i, span := range spans {
		n := span.Count * s.config.Width
		if err := s.pass(spans[i:i+1], x[:n]); err != nil {
			return err
		}
		x = x[n:]
	}
	return nil
}

func fillNaN(values []float32) {
	for i := range values {
		values[i] = float32(math.NaN())
	}
}

func finite(values []float32) bool {
	const exponent = 0xff << 23
	return !slices.ContainsFunc(values, func(v float32) bool { return math.Float32bits(v)&exponent == exponent })
}

// Embed writes each token's embedding to a row of x. Only the entry has it.
func (s *Stage) Embed(tokens []int32, x []float32) error {
	if !s.entry {
		return engine.ErrNotEntry
	}
	return s.host.Embed(tokens, x)
}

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
