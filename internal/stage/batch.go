package stage

import (
	"math"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/engine"
)

// A job is tokens for the layers, or, if it has logits, one state for the head.
type job struct {
	span   engine.Span
	x      []float32
	logits []float32
	done   chan error
}

// run has no worker goroutine to wake: whoever gets the turn computes for everyone.
func (s *Stage) run(j *job) error {
	j.done = make(chan error, 1)
	s.mu.Lock()
	s.waiting = append(s.waiting, j)
	s.mu.Unlock()
	for {
		select {
		case err := <-j.done:
			return err
		case s.turn <- struct{}{}:
			if len(j.done) == 0 {
				s.runBatch(s.takeBatch())
			}
			<-s.turn
		}
	}
}

// takeBatch takes the oldest job, and the others of its kind that fit.
func (s *Stage) takeBatch() []*job {
	s.mu.Lock()
	defer s.mu.Unlock()
	var batch []*job
	head, tokens := s.waiting[0].logits != nil, 0
	s.waiting = slices.DeleteFunc(s.waiting, func(j *job) bool {
		if (j.logits != nil) != head || tokens > 0 && tokens+j.span.Count > batchTokens {
			return false
		}
		batch, tokens = append(batch, j), tokens+j.span.Count
		return true
	})
	return batch
}

func (s *Stage) runBatch(batch []*job) {
	x := batch[0].x
	if len(batch) > 1 {
		x = s.scratch[:0]
		for _, j := range batch {
			x = append(x, j.x...)
		}
		s.scratch = x
	}
	compute := s.forward
	if batch[0].logits != nil {
		compute = s.head
	}
	err := compute(batch, x)
	for _, j := range batch {
		j.done <- err
	}
}

func (s *Stage) forward(batch []*job, x []float32) error {
	spans := make([]engine.Span, len(batch))
	for i, j := range batch {
		spans[i] = j.span
	}
	began := time.Now()
	err := s.engine.Forward(spans, x)
	if len(x) == s.width {
		smoothed := 0.98*math.Float64frombits(s.seconds.Load()) + 0.02*time.Since(began).Seconds()
		s.seconds.Store(math.Float64bits(max(smoothed, 1e-6)))
	}
	if len(batch) > 1 {
		for _, j := range batch {
			x = x[copy(j.x, x):]
		}
	}
	return err
}

func (s *Stage) head(batch []*job, x []float32) error {
	if len(batch) == 1 {
		return s.engine.Logits(x, batch[0].logits)
	}
	s.logits = slices.Grow(s.logits[:0], len(batch)*s.vocab)[:len(batch)*s.vocab]
	err := s.engine.Logits(x, s.logits)
	for i, j := range batch {
		copy(j.logits, s.logits[i*s.vocab:])
	}
	return err
}
