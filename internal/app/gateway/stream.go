package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/base/backoff"
)

// events writes server-sent events. The header waits for the first, so that a refusal still gets its own status.
type events struct {
	mu    sync.Mutex
	w     http.ResponseWriter
	begun bool
}

func (e *events) send(event object) error {
	data, err := json.Marshal(event)
	if err != nil {
		return err
	}
	return e.write("data: "+string(data)+"\n\n", true)
}

func (e *events) sendNamed(name string, event object) error {
	return e.write("event: "+name+"\ndata: "+string(marshal(event))+"\n\n", true)
}

func (e *events) write(lines string, begin bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.begun {
		if e.begun = begin; !begin {
			return nil
		}
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-cache")
		e.w.Header().Set("X-Accel-Buffering", "no")
	}
	if _, err := io.WriteString(e.w, lines); err != nil {
		return err
	}
	return http.NewResponseController(e.w).Flush()
}

// keepAlive writes comments with no blank line after them, since some SDKs take that for an empty event and fail.
func (e *events) keepAlive(ctx context.Context, period time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for backoff.Sleep(ctx, period, nil) {
			_ = e.write(": keep-alive\n", false) // A caller that has gone ends ctx.
		}
	})
	return func() { cancel(); running.Wait() }
}

func (g *gateway) stream(ctx context.Context, w http.ResponseWriter, j *job) *httpserver.Error {
	out, wrap := &events{w: w}, g.envelope(j)
	stop := out.keepAlive(ctx, g.keepAlive)
	used, err := g.run(ctx, j, func(index int, d delta) error {
		chunk := wrap([]object{j.choice(index, d)}, d.trip)
		if j.streamUsage {
			chunk["usage"] = nil
		}
		return out.send(chunk)
	})
	// From here on, a write that fails changes nothing.
	switch stop(); {
	case err != nil && !out.begun:
		return ringError(err)
	case err != nil:
		_ = out.send(object{"error": ringError(err)})
	default:
		if j.streamUsage {
			chunk := wrap([]object{}, nil)
			chunk["usage"] = used.ofChoices()
			_ = out.send(chunk)
		}
		_ = out.write("data: [DONE]\n\n", true)
	}
	return nil
}
