package llamacpp

import (
	"cmp"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
)

// A task is what is left of one of a batch's spans.
type task struct {
	cache          *cache
	position, mark int
	long           bool
	// replay has the rows that recurrent layers need again, and x the new ones.
	replay, x []float32
	// count is how many rows it has in the present pass.
	count int
}

// rows returns those that come next. A replay has passes of its own, so that a NaN after it cannot undo it.
func (t *task) rows() *[]float32 {
	if len(t.replay) > 0 {
		return &t.replay
	}
	return &t.x
}

// forwardOnDevice takes a batch that has been checked through the device's layers.
func (s *Stage) forwardOnDevice(batch []engine.Span, x []float32) error {
	width, tasks := s.config.Width, []*task{}
	for _, b := range batch {
		t := &task{cache: b.Cache.(*cache), x: x[:b.Count*width]}
		t.mark, t.long = t.cache.begin(b)
		t.replay = t.cache.rollBack(b.Position)
		t.position, tasks, x = b.Position-len(t.replay)/width, append(tasks, t), x[b.Count*width:]
	}
	for chosen := s.choose(tasks); len(chosen) > 0; chosen = s.choose(tasks) {
		if err := s.advance(chosen); err != nil {
			return err
		}
	}
	return nil
}

// choose fills a pass. Tasks with the same count come together, since recurrent layers take them as one.
func (s *Stage) choose(tasks []*task) (chosen []*task) {
	left, adapters, counts := s.passRows, []storeID{0}, []int{}
	for _, t := range tasks {
		if t.count = min(left, len(*t.rows())/s.config.Width); s.recurrent() && t.position < t.mark {
			t.count = min(t.count, t.mark-t.position)
		}
		withAdapter, withCount := including(adapters, t.cache.adapter.ID()), including(counts, t.count)
		if t.count > 0 && len(withAdapter) <= 1+passAdapters && (len(withCount) <= passCounts || !s.recurrent()) {
			chosen, left, adapters, counts = append(chosen, t), left-t.count, withAdapter, withCount
		}
	}
	slices.SortStableFunc(chosen, func(a, b *task) int { return cmp.Compare(a.count, b.count) })
	return chosen
}

func including[T comparable](set []T, member T) []T {
	if slices.Contains(set, member) {
		return set
	}
	return append(set, member)
}

func (s *Stage) advance(tasks []*task) error {
	width, spans := s.config.Width, make([]span, len(tasks))
	s.states = s.states[:0]
	for i, t := range tasks {
		spans[i] = span{Position: t.position, Count: t.count, Adapter: t.cache.adapter.ID(), Long: t.long}
		t.cache.grow(&spans[i], t.mark)
		s.states = append(s.states, (*t.rows())[:t.count*width]...)
	}
	if err := s.pass(spans, s.states); err != nil {
		return err
	}
	results := s.states
	for _, t := range tasks {
		rows, n := t.rows(), t.count*width
		if h := &t.cache.history; s.recurrent() {
			if h.inputs = append(h.inputs, (*rows)[:n]...); !finite(results[:1]) {
				clear(h.inputs[len(h.inputs)-n:]) // as the device has them now
			}
		}
		copy(*rows, results[:n])
		*rows, results, t.position = (*rows)[n:], results[n:], t.position+t.count
		t.cache.slide(t.position, t.mark)
	}
	return nil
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
