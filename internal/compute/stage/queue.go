package stage

import (
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

const (
	batchTokens = 160
	batchHeads  = 32
	// While sessions decode, a prefill goes in slices that each take about sliceSteps of their steps.
	// A slice under minSlice tokens would only be reading weights.
	sliceSteps = 4
	minSlice   = 6
	// Sessions that left the last stage in one batch arrive one by one, and each batch reads all the weights.
	stragglerWait = 500 * time.Microsecond
)

// A job is tokens for the layers, or, if it has logits, states for the head.
type job struct {
	span    engine.Span // what is left to do
	x       []float32
	logits  []float32
	prefill bool
	done    chan error
	party   *party // or nil
}

// A part is the first tokens of a job, or all of them.
type part struct {
	*job
	tokens int
}

// timings records how long work has been taking.
type timings struct {
	// fastest is the best time for one token, and token and head are the usual ones.
	fastest, token, head time.Duration
	// prefill is for one token of a slice.
	prefill time.Duration
}

func newTimings(token time.Duration) timings {
	token = max(token, time.Microsecond)
	return timings{fastest: token, token: token, prefill: token}
}

// record keeps moving averages. It caps each sample, so that one stall moves them little.
func (p *timings) record(first *job, tokens int, took time.Duration) {
	took = max(took, time.Microsecond)
	switch {
	case first.prefill:
		p.prefill += (took/time.Duration(tokens) - p.prefill) / 2
	case tokens > 1:
	case first.logits != nil:
		p.head += (min(took, 4*p.token+2*p.head) - p.head) / 8
	default:
		p.fastest, p.token = min(p.fastest, took), p.token+(min(took, 4*p.token)-p.token)/50
	}
}

// A queue decides what is computed next. Steps of decoding go first, and a slice of prefill follows each batch of them.
type queue struct {
	waiting       []*job
	decoders      int // sessions whose last job was a step
	convoyed      int // how many of those asked for a Convoy
	convoyWait    time.Duration
	noConvoyUntil time.Time
	timings       timings
	prefillDue    bool
	// sampling says that the head has just run, so that its tokens are about to come to the layers.
	sampling bool
}

// batchDelay is how long to wait, after the latest arrival, for more steps to join those that wait.
func (q *queue) batchDelay(now time.Time) time.Duration {
	switch {
	case q.sampling && !slices.ContainsFunc(q.waiting, isStep):
		return stragglerWait
	case len(q.waiting) >= q.decoders || slices.ContainsFunc(q.waiting, isPrefill):
		return 0
	case q.convoyed == q.decoders && !now.Before(q.noConvoyUntil):
		return q.convoyWait
	case q.decoders > 2:
		return stragglerWait
	}
	return 0
}

// timedOut notes that a batch waited for sessions that did not come. If it waited for the convoy, no batch does so again
// for six times as long. A stalled session then costs the others at most a seventh of their time.
func (q *queue) timedOut(now time.Time, waited time.Duration) {
	if waited == q.convoyWait {
		q.noConvoyUntil = now.Add(6 * waited)
	}
}

func isPrefill(j *job) bool { return j.prefill }
func isStep(j *job) bool    { return !j.prefill }

// next takes work of one kind. Some job must be waiting.
func (q *queue) next(parts []part) []part {
	step := slices.IndexFunc(q.waiting, isStep)
	if step < 0 || q.prefillDue && slices.ContainsFunc(q.waiting, isPrefill) {
		q.prefillDue, q.sampling = false, false
		return q.nextSlice(parts)
	}
	head, room := q.waiting[step].logits != nil, batchTokens
	if head {
		room = batchHeads
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(j *job) bool {
		if j.prefill || (j.logits != nil) != head || j.span.Count > room {
			return false
		}
		parts, room = append(parts, part{j, j.span.Count}), room-j.span.Count
		return true
	})
	q.prefillDue, q.sampling = !head, head
	return parts
}

// nextSlice leaves a job that it cuts at the back of the queue.
func (q *queue) nextSlice(parts []part) []part {
	room := batchTokens
	if q.decoders > 0 {
		prefills := 0
		for _, j := range q.waiting {
			if j.prefill {
				prefills++
			}
		}
		room = min(prefills*max(int(sliceSteps*q.timings.fastest/max(q.timings.prefill, 1)), minSlice), room)
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(j *job) bool {
		tokens := min(j.span.Count, room)
		if !j.prefill || tokens == 0 {
			return false
		}
		parts, room = append(parts, part{j, tokens}), room-tokens
		return true
	})
	if last := parts[len(parts)-1]; last.tokens < last.span.Count {
		q.waiting = append(q.waiting, last.job)
	}
	return parts
}
