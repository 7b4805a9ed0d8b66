package session

import (
	"errors"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/routing"
)

const (
	// A prompt goes round in chunks, several at once, so that the stages work on it together.
	chunkTokens = 128
	// A route that answers pings but returns nothing is given up after this long, plus a generous guess at the work.
	minTimeout = 30 * time.Second
	// So many slow frames in a row make a route's holders suspects.
	maxSlowFrames = 4
)

// Timeout is how long to wait for so many tokens on a route with a pace: the time for one token that its holders' reports promise.
// That is the pace of decoding, which is far slower than a prefill.
func (l Limits) Timeout(pace time.Duration, tokens int) time.Duration {
	return min(minTimeout+time.Duration(tokens)*min(pace, l.Idle), l.Idle)
}

// Finishing is how much longer a route with that pace may take to open while its stages finish a frame of the last route.
func (l Limits) Finishing(pace time.Duration) time.Duration {
	return l.Timeout(pace, chunkTokens) - l.Timeout(pace, 0)
}

// A Window is a text's sliding window of frames on one open route. One goroutine uses it.
type Window struct {
	router        *Router
	limits        Limits
	route         routing.Route
	starts        Starts
	pace, timeout time.Duration

	// The known tokens before position have been sent, and every stage has computed those before computed.
	computed, position int
	inFlight           []sentFrame // oldest first
	slowFrames         int         // in a row
}

type sentFrame struct {
	Frame
	at time.Time
}

// NewWindow begins at the first token that any stage of a route computes.
func NewWindow(router *Router, limits Limits, route routing.Route, starts Starts, pace time.Duration) *Window {
	first := starts.First()
	return &Window{router: router, limits: limits, route: route, starts: starts, pace: pace, timeout: limits.Timeout(pace, chunkTokens), computed: first, position: first}
}

// Next returns Send while some of the text is unsent and fits in the window, and otherwise Receive.
// States come back from position wanted on.
func (w *Window) Next(text []int32, wanted int) Step {
	n, size := w.starts.cut(w.position, min(len(text)-w.position, chunkTokens)), w.limits.InFlight
	if n > w.limits.DecodeTokens { // More chunks than this would only queue ahead of other sessions.
		size = min(len(w.route)+1, size)
	}
	if n <= 0 || len(w.inFlight) >= size {
		return Step{Action: Receive, Duration: w.timeout}
	}
	frame := Frame{Position: w.position, Tokens: n, Keep: min(max(w.position+n-wanted, 0), n)}
	return Step{Action: Send, Frame: frame, Tokens: text[w.position:][:n]}
}

// Step returns Send if there is a frame and the window has room, and otherwise Receive. All of its states come back.
func (w *Window) Step(f tree.Frame) Step {
	n := len(f.Tokens)
	if n == 0 || len(w.inFlight) >= w.limits.InFlight {
		return Step{Action: Receive, Duration: w.timeout}
	}
	return Step{Action: Send, Frame: Frame{Position: f.Position, Tokens: n, Keep: n, Guesses: len(f.Slots)}, Tokens: f.Tokens, Growth: f.Growth}
}

// end is where the known tokens end after a frame.
func (f Frame) end() int { return f.Position + f.Tokens - f.Guesses }

// Sent records the frame of a Send step.
func (w *Window) Sent(f Frame) {
	w.position = f.end()
	w.inFlight = append(w.inFlight, sentFrame{Frame: f, at: w.router.Now()})
}

// Received takes a frame that came back, and reports whether it has states to use. Its error is a *Fault.
func (w *Window) Received(f Frame) (use bool, err error) {
	if len(w.inFlight) == 0 || w.inFlight[0].Frame != f {
		last := len(w.route) - 1
		return false, &Fault{Stage: last, Suspects: w.route.Holders()[max(last-1, 0):], Cause: errors.New("a frame came back that was not sent")}
	}
	sent := w.inFlight[0]
	w.inFlight = slices.Delete(w.inFlight, 0, 1)
	w.checkPace(sent)
	w.computed = f.end()
	return f.Keep > 0, nil
}

// Explain turns ErrSilent into the route's fault. Other errors are left as they are.
func (w *Window) Explain(err error) error {
	if errors.Is(err, ErrSilent) {
		return Silence(w.route, w.timeout)
	}
	return err
}

// checkPace sends later sessions elsewhere if this route is steadily far slower than its holders claim.
func (w *Window) checkPace(sent sentFrame) {
	if w.slowFrames++; sent.Tokens > w.limits.DecodeTokens || w.router.Now().Sub(sent.at) < time.Second+10*w.pace {
		w.slowFrames = 0
	}
	if w.slowFrames == maxSlowFrames {
		w.router.Suspect(w.route.Holders()...)
	}
}
