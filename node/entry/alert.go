package entry

import (
	"context"
	"errors"

	"github.com/gimbal/gimbal/node/entry/session"
)

var errAlert = errors.New("a holder has fallen quiet or is heard again, or a spare may have come")

// listen runs under table.mu, on the goroutine that waits for r.news.
func (r *reservation) listen() { r.news, r.tell = context.WithCancelCause(r.ctx) }

// alert wakes a session that could move to another route. It runs under table.mu.
func (r *reservation) alert() {
	if r.shouldMove != nil {
		r.tell(errAlert)
	}
}

// heed follows the end of r.news. It returns nil if the session is to go on waiting.
func (r *reservation) heed() error {
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	r.table.mu.Lock()
	r.listen()
	r.table.mu.Unlock()
	if r.shouldMove() {
		return session.ErrMoved
	}
	return nil
}
