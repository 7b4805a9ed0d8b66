package transform

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
)

// checkTolerance bounds the relative difference between a vector's path through the old ports and
// through the new. Rounding gives about 1e-7, and a wrong T about 1.
const checkTolerance = 1e-4

// Work is the part of a rotation that costs O(width^3). It shares no memory with its Link.
// It prints as redacted.
type Work struct {
	attempt *attempt // only compared
	side    Side
	seed    Secret
	probe   Secret
	port    *Port // a copy of the present one, which Run turns into the next
	done    bool
	vectors []byte
}

// NeedsWork reports whether the rotation under way is waiting for [Link.Work] to be called.
func (l *Link) NeedsWork() bool {
	return l.attempt != nil && l.attempt.key != nil && !l.attempt.working
}

// Work hands out the computation that the link needs, or nil if it needs none.
func (l *Link) Work() *Work {
	if !l.NeedsWork() {
		return nil
	}
	a := l.attempt
	w := &Work{attempt: a, side: l.end.Side, seed: a.seed, probe: a.probe, port: l.end.Current.Port.clone()}
	a.working, a.seed, a.probe = true, Secret{}, Secret{}
	return w
}

// Run computes the next port, and erases T and its seed. Call it once, on any goroutine.
func (w *Work) Run() {
	var r []float32
	if w.side == Out {
		r = make([]float32, w.port.width)
		random := rand.New(rand.NewChaCha8(w.probe))
		for i := range r {
			r[i] = float32(random.NormFloat64())
		}
		w.vectors = appendFloats(nil, times(r, w.port.Matrix()))
	}
	fold(w.port.Matrix(), w.port.width, w.seed, w.side)
	if w.side == Out {
		w.vectors = appendFloats(w.vectors, times(r, w.port.Matrix()))
		clear(r)
	}
	w.seed, w.probe, w.done = Secret{}, Secret{}, true
}

// Format keeps the work's secrets out of logs.
func (Work) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted work]") }

// Finish takes back work that has been run. Work for an abandoned rotation is erased, and gives an
// empty Result. Errors are as for [Link.Receive].
func (l *Link) Finish(w *Work) (Result, error) {
	a, port := l.attempt, w.port
	w.port = nil
	if port == nil || !w.done || a != w.attempt {
		port.Erase()
		return Result{}, nil
	}
	a.next.Port = port
	switch {
	case l.end.Side == Out:
		return Result{Reply: l.sign(Message{Kind: Check, Next: a.next.ID, Vectors: w.vectors})}, nil
	case a.vectors != nil:
		return l.prepare()
	}
	return Result{}, nil
}

// agrees reports whether (r A) B equals (r A T) (T' B). The length of the difference is the same
// for every orthogonal B, so the answer tells a hostile Out end nothing about this port.
func agrees(vectors []byte, old, next *Port) bool {
	if len(vectors) != 8*old.width {
		return false
	}
	v := parseFloats(vectors)
	before, after := times(v[:old.width], old.Matrix()), times(v[old.width:], next.Matrix())
	var length, difference float64
	for i := range before {
		length += before[i] * before[i]
		difference += (before[i] - after[i]) * (before[i] - after[i])
	}
	return length > 0 && !math.IsInf(length, 0) && difference <= checkTolerance*checkTolerance*length
}
