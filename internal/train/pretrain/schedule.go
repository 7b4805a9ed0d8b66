package pretrain

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/replica"
)

const (
	// A minibatch that has been dropped so often is passed over. So many drops in a row are the run's own fault.
	maxDrops, maxDropsInARow = 3, 48
	// A round waits for a minibatch until that has taken so many times as long as the last few did.
	patience, timed = 2, 15
	// If every route is silent for twice that, and for this long, their minibatches are given up. Each wait doubles until one is done.
	leastStall = 10 * time.Second
	// A route has at least so many examples, unless the batch has fewer, or its stages would mostly wait for each other.
	leastExamples = 2
)

// Data is a *corpus.Stream.
type Data interface {
	Next() (corpus.Example, error)
	Position() corpus.Position
}

// A measurement is a held-out loss, while its minibatches come in.
type measurement struct {
	at               Progress
	loss             float64
	targets, awaited int
}

type pending struct {
	train.Minibatch
	// measurement is nil if it learns.
	measurement *measurement
	drops       int
	entry       peer.ID
	sent        time.Time
}

// A Schedule is a trainer's state from one resumed round on: which minibatches are out, whose tokens the round has, and when it closes.
// One goroutine uses it.
type Schedule struct {
	// Crew is the latest that the leading entry gave.
	Crew Crew

	progress Progress
	round    int
	data     Data
	// drawn counts the tokens that are done, out or waiting.
	drawn   int64
	waiting []*pending
	out     map[int]*pending
	lastID  int
	times   []time.Duration
	drops   int // in a row
	// moved is when a task was last sent or done, and stalls counts the rounds in a row in which none was done.
	moved  time.Time
	stalls int

	// These are of the round: each holder's tokens, and the minibatches that are done or out.
	tokens    map[peer.ID]int
	finishes  int
	isClosing bool
}

// NewSchedule goes on after a round, whose progress gave the data its position.
func NewSchedule(round int, from Progress, data Data, crew Crew) *Schedule {
	return &Schedule{Crew: crew, progress: from, round: round + 1, data: data, drawn: from.Done, out: map[int]*pending{}, tokens: map[peer.ID]int{}}
}

// Progress is the run's, now.
func (s *Schedule) Progress() Progress {
	s.progress.Position = s.data.Position()
	return s.progress
}

// Event returns one of a kind, as of now.
func (s *Schedule) Event(kind Kind) Event {
	return Event{Kind: kind, Step: s.progress.Step(), Tokens: s.progress.Done}
}

// Steps counts those that the round has, done or out.
func (s *Schedule) Steps() int { return s.finishes / s.Crew.Routes() }

// HasWork reports whether closing the round would save anything.
func (s *Schedule) HasWork() bool { return len(s.tokens) > 0 }

// IsMeasuring reports whether a held-out loss is on its way.
func (s *Schedule) IsMeasuring() bool {
	measures := func(p *pending) bool { return p.measurement != nil }
	return slices.ContainsFunc(s.waiting, measures) || slices.ContainsFunc(slices.Collect(maps.Values(s.out)), measures)
}

// fill takes examples until a minibatch is one route's share of a step.
func (s *Schedule) fill(next func() (corpus.Example, bool)) (m train.Minibatch) {
	window := s.progress.Window
	size := max(s.progress.Batch/s.Crew.Routes(), min(s.progress.Batch, leastExamples*window))
	for tokens := 0; tokens+window/2 <= size && tokens+window <= train.MaxMinibatchTokens && len(m.Sequences) < train.MaxExamples; {
		example, ok := next()
		if !ok {
			break
		}
		m.Sequences, tokens = append(m.Sequences, train.NewSequence(example.Tokens, example.Learn)), tokens+len(example.Tokens)-1
	}
	return m
}

// Measure has the loss on some examples taken before any further step.
func (s *Schedule) Measure(examples []corpus.Example) {
	var first []*pending
	for m := (&measurement{at: s.progress}); len(examples) > 0; m.awaited++ {
		first = append(first, &pending{measurement: m, Minibatch: s.fill(func() (e corpus.Example, ok bool) {
			if ok = len(examples) > 0; ok {
				e, examples = examples[0], examples[1:]
			}
			return e, ok
		})})
	}
	s.waiting = append(first, s.waiting...)
}

func (s *Schedule) draw() (err error) {
	m := s.fill(func() (e corpus.Example, ok bool) {
		if s.drawn >= s.progress.Tokens {
			return e, false
		}
		if e, err = s.data.Next(); err == nil {
			s.drawn += int64(len(e.Tokens) - 1)
		}
		return e, err == nil
	})
	if m.Rate = replica.Rate(s.progress.Rate, float64(s.drawn)/float64(s.progress.Tokens)); len(m.Sequences) > 0 {
		s.waiting = append(s.waiting, &pending{Minibatch: m})
	}
	return err
}

// Next returns a task for an entry, or nil. Each entry has one more than it can run, so that it never waits for the trainer.
func (s *Schedule) Next(entry peer.ID, now time.Time) (*Task, error) {
	has := 0
	for _, p := range s.out {
		if p.entry == entry {
			has++
		}
	}
	if s.isClosing || has > s.Crew.RoutesAtEntry() {
		return nil, nil
	}
	if len(s.waiting) == 0 {
		if err := s.draw(); err != nil || len(s.waiting) == 0 {
			return nil, err
		}
	}
	p := s.waiting[0]
	s.waiting, s.lastID, s.moved = s.waiting[1:], s.lastID+1, now
	if s.out[s.lastID], p.entry, p.sent = p, entry, now; p.measurement == nil {
		s.finishes++
	}
	return &Task{ID: s.lastID, Terms: Terms{Round: s.round, Optimiser: s.progress.Optimiser, Window: s.progress.Window}, Finishes: s.finishes, Crew: s.Crew, Minibatch: p.Minibatch}, nil
}

// Finish takes an entry's report. The event has no kind if there is nothing to tell, and an error ends the run.
func (s *Schedule) Finish(entry peer.ID, r Report, now time.Time) (e Event, err error) {
	p := s.out[r.ID]
	if p == nil || p.entry != entry {
		return e, nil
	}
	if delete(s.out, r.ID); r.Failure != "" {
		return e, s.retry(p, r)
	}
	s.moved, s.stalls = now, 0
	if m := p.measurement; m != nil {
		if m.loss, m.targets, m.awaited = m.loss+r.Loss, m.targets+p.Targets(), m.awaited-1; m.awaited > 0 {
			return e, nil
		}
		return Event{Kind: Measured, Step: m.at.Step(), Tokens: m.at.Done, Loss: min(m.loss/float64(m.targets), math.MaxFloat32)}, nil
	}
	s.times = append(s.times[max(len(s.times)-timed+1, 0):], now.Sub(p.sent))
	s.drops, s.progress.Done = 0, s.progress.Done+int64(p.Tokens())
	for _, id := range r.Route[:min(len(r.Route), len(s.Crew))] {
		s.tokens[id] += p.Tokens()
	}
	e = s.Event(Stepped)
	e.Loss, e.Routes = r.Loss/float64(p.Targets()), s.Crew.Routes()
	return e, nil
}

func (s *Schedule) retry(p *pending, r Report) error {
	if p.measurement == nil {
		s.finishes = max(s.finishes-1, 0)
	}
	if r.Dropped {
		if p.drops, s.drops = p.drops+1, s.drops+1; s.drops == maxDropsInARow {
			return fmt.Errorf("%d minibatches in a row were dropped, the last because %s; lower --rate, or look at the entry's log", s.drops, printable.Line(r.Failure))
		}
	}
	if p.drops == maxDrops && p.measurement == nil {
		s.drawn -= int64(p.Tokens())
		return nil
	}
	// They keep their order, so that a ring of one route takes the same steps whatever fails.
	at := slices.IndexFunc(s.waiting, func(other *pending) bool { return other.sent.IsZero() || other.sent.After(p.sent) })
	if at < 0 {
		at = len(s.waiting)
	}
	s.waiting = slices.Insert(s.waiting, at, p)
	return nil
}

// Lose takes back the tasks of an entry that is gone.
func (s *Schedule) Lose(entry peer.ID) {
	for _, id := range slices.Sorted(maps.Keys(s.out)) {
		if p := s.out[id]; p.entry == entry {
			delete(s.out, id)
			_ = s.retry(p, Report{}) // Only a drop ends the run.
		}
	}
}

// BeginClosing gives out no more tasks in this round.
func (s *Schedule) BeginClosing() { s.isClosing = true }

// MayClose reports whether the round is over, and has waited long enough for what is out. With one route it waits however long that takes.
func (s *Schedule) MayClose(now time.Time) bool {
	isOver := s.isClosing || s.drawn >= s.progress.Tokens && len(s.waiting) == 0
	if len(s.out) == 0 || s.Crew.Routes() == 1 {
		return isOver && len(s.out) == 0
	}
	var usual time.Duration
	if len(s.times) > 0 {
		usual = slices.Sorted(slices.Values(s.times))[len(s.times)/2]
	}
	isAwaited := func(p *pending) bool { return usual == 0 || now.Sub(p.sent) < patience*usual<<s.stalls }
	return now.Sub(s.moved) > max(leastStall, 2*patience*usual)<<s.stalls || isOver && !slices.ContainsFunc(slices.Collect(maps.Values(s.out)), isAwaited)
}

// Reopen begins a round again, in which every minibatch has failed or been given up.
func (s *Schedule) Reopen(now time.Time) {
	s.Open(s.round - 1)
	s.moved, s.stalls = now, min(s.stalls+min(len(s.out), 1), 10)
}

// Close returns each holder's tokens in the round. What is reported from now on counts in the next, which begins at Open.
func (s *Schedule) Close() (tokens map[peer.ID]int) {
	tokens, s.tokens, s.isClosing = s.tokens, map[peer.ID]int{}, true
	return tokens
}

// Open begins the round after the one given.
func (s *Schedule) Open(closed int) { s.round, s.finishes, s.isClosing = closed+1, 0, false }
