package httpserver

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// MaxBodyBytes bounds a request's body.
const MaxBodyBytes = 8 << 20

const (
	// A body over freeBytes counts against budgetBytes until its request ends, since the handler keeps what it made of it.
	freeBytes      = 16 << 10
	budgetBytes    = 4 * MaxBodyBytes
	budgetPatience = 30 * time.Second
	// While others wait for the budget, a body that holds some must bring paceBytes in each pacePeriod.
	paceBytes  = 64 << 10
	pacePeriod = 2 * time.Second
	retryHint  = 5 * time.Second
)

var (
	errTooLarge = NewError(http.StatusRequestEntityTooLarge, "request_too_large", "", "the body is over the limit of %d bytes; send less", MaxBodyBytes)
	errNoRoom   = Busy(retryHint, "the server is busy with other large requests; try again")
	errSlowBody = Busy(retryHint, "the body came too slowly while other large requests were waiting; try again")
)

// limitBodies bounds each body, and all of them together. A body that is refused fails to read, with an *Error.
func limitBodies(next http.Handler) http.Handler {
	shared := &budget{free: budgetBytes}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b := &body{ReadCloser: r.Body, ctx: r.Context(), length: r.ContentLength, budget: shared, control: http.NewResponseController(w)}
		defer b.discardRest()
		defer b.release()
		limited := *r
		limited.Body = b
		next.ServeHTTP(w, &limited)
	})
}

// A body waits for the budget before it reads past freeBytes. TCP holds the sender back meanwhile.
type body struct {
	io.ReadCloser
	ctx     context.Context
	length  int64 // or -1, if it is chunked
	budget  *budget
	control *http.ResponseController

	read, held int64
	refusal    *Error

	mu      sync.Mutex
	pace    *time.Timer // nil unless the body holds budget and is still arriving
	dropped bool
}

func (b *body) Read(p []byte) (int, error) {
	if b.refusal == nil {
		b.refusal = b.admit()
	}
	if b.refusal != nil {
		return 0, b.refusal
	}
	if b.held == 0 {
		p = p[:min(len(p), freeBytes+1-int(b.read))]
	}
	n, err := b.ReadCloser.Read(p)
	before := b.read
	if b.read += int64(n); b.read > MaxBodyBytes {
		b.refusal = errTooLarge
	}
	if (err != nil || b.refusal != nil) && b.stopPace() {
		b.refusal = errSlowBody
	}
	switch {
	case b.refusal != nil:
		return 0, b.refusal
	case errors.Is(err, io.EOF) && b.held > b.read:
		b.budget.give(b.held - b.read)
		b.held = b.read
	case b.pace != nil && b.read/paceBytes > before/paceBytes:
		b.pace.Reset(pacePeriod)
	}
	return n, err
}

func (b *body) admit() *Error {
	if b.length > MaxBodyBytes {
		return errTooLarge
	}
	if b.read <= freeBytes || b.held > 0 {
		return nil
	}
	need := b.length
	if need < 0 {
		need = MaxBodyBytes
	}
	ctx, cancel := context.WithTimeout(b.ctx, budgetPatience)
	defer cancel()
	granted := b.budget.take(ctx, need)
	_ = b.control.SetReadDeadline(time.Now().Add(requestTimeout)) // The wait was not the sender's. A failure shows in the next read.
	if !granted {
		return errNoRoom
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held, b.pace = need, time.AfterFunc(pacePeriod, b.fallBehind)
	return nil
}

func (b *body) fallBehind() {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.pace == nil:
	case b.budget.isWanted():
		b.dropped = true
		_ = b.control.SetReadDeadline(time.Now()) // It fails only if the read has too.
	default:
		b.pace.Reset(pacePeriod)
	}
}

// stopPace reports whether the body was dropped for falling behind.
func (b *body) stopPace() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pace != nil {
		b.pace.Stop()
		b.pace = nil
	}
	return b.dropped
}

func (b *body) release() {
	if b.stopPace(); b.held > 0 {
		b.budget.give(b.held)
	}
}

// discardRest lets a refused sender finish, since many read no reply until they have. requestTimeout bounds it.
func (b *body) discardRest() {
	if b.refusal != nil {
		_ = b.control.Flush()
		_, _ = io.Copy(io.Discard, b.ReadCloser)
	}
}
