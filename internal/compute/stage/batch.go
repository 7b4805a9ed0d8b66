package stage

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
)

// batch has the buffers of the batch that is running.
type batch struct {
	parts     []part
	spans     []engine.Span
	x, logits []float32
	pause     *time.Timer
}

// run queues a job and returns when it is done. There is no worker goroutine: a waiting caller takes the turn,
// and computes the next batch, which may hold the jobs of others.
func (s *Stage) run(j *job) error {
	if j.done == nil {
		j.done = make(chan error, 1)
	}
	s.mu.Lock()
	s.queue.waiting = append(s.queue.waiting, j)
	s.mu.Unlock()
	s.changed.Send()
	for {
		select {
		case err := <-j.done:
			return err
		case s.turn <- struct{}{}:
			if len(j.done) == 0 {
				s.gather()
				s.runBatch()
			}
			<-s.turn
		}
	}
}

// gather waits briefly for more jobs to join the batch.
func (s *Stage) gather() {
	for {
		s.mu.Lock()
		batchDelay := s.queue.batchDelay(time.Now())
		s.mu.Unlock()
		if batchDelay == 0 {
			return
		}
		if s.batch.pause == nil {
			s.batch.pause = time.NewTimer(batchDelay)
		}
		s.batch.pause.Reset(batchDelay)
		select {
		case <-s.changed:
		case now := <-s.batch.pause.C:
			s.mu.Lock()
			s.queue.timedOut(now, batchDelay)
			s.mu.Unlock()
			return
		}
	}
}

func (s *Stage) runBatch() {
	b := &s.batch
	s.mu.Lock()
	b.parts = s.queue.next(b.parts[:0])
	s.mu.Unlock()
	first := b.parts[0]
	x := first.x[:first.tokens*s.width]
	if len(b.parts) > 1 {
		b.x = b.x[:0]
		for _, p := range b.parts {
			b.x = append(b.x, p.x[:p.tokens*s.width]...)
		}
		x = b.x
	}
	compute, began := s.forward, time.Now()
	if first.logits != nil {
		compute = s.head
	}
	err := compute(x)
	gatherParty(b.parts)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.queue.timings.record(first.job, len(x)/s.width, time.Since(began))
	}
	for _, p := range b.parts {
		p.span.Position, p.span.Count, p.x = p.span.Position+p.tokens, p.span.Count-p.tokens, p.x[p.tokens*s.width:]
		p.span.Unread = max(p.span.Unread-p.tokens, 0)
		if err != nil {
			s.queue.waiting = slices.DeleteFunc(s.queue.waiting, func(j *job) bool { return j == p.job })
		}
		if err != nil || p.span.Count == 0 {
			p.done <- err
		}
	}
	clear(b.parts)
}

func (s *Stage) forward(x []float32) error {
	b := &s.batch
	b.spans = b.spans[:0]
	for _, p := range b.parts {
		b.spans = append(b.spans, engine.Span{Cache: p.span.Cache, Position: p.span.Position, Count: p.tokens, Guesses: p.span.Guesses, Unread: p.span.Unread})
	}
	err := s.engine.Forward(b.spans, x)
	if len(b.parts) > 1 {
		for _, p := range b.parts {
			x = x[copy(p.x[:p.tokens*s.width], x):]
		}
	}
	return err
}

func (s *Stage) head(x []float32) error {
	b := &s.batch
	if len(b.parts) == 1 {
		return s.engine.Logits(x, b.parts[0].logits)
	}
	b.logits = xslices.Resize(b.logits, len(x)/s.width*s.vocab)
	err := s.engine.Logits(x, b.logits)
	rest := b.logits
	for _, p := range b.parts {
		rest = rest[copy(p.logits, rest):]
	}
	return err
}
