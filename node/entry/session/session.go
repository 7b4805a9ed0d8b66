package session

import (
	"errors"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/routing"
)

const (
	// So many routes may fail in a row, with no state coming back between them.
	maxFaults = 12
	// The pause before another route grows by half each time.
	minPause, maxPause = 5 * time.Millisecond, 500 * time.Millisecond
)

// A Request describes one answer.
type Request struct {
	Need Need
	// Prompt is the prompt's length in tokens, and Capacity adds the longest answer's.
	Prompt, Capacity int
	// Switch, unless 0, is a length past which the model computes all of a text in another way, as LongRoPE does.
	// An answer that passes it starts again on a new route, with the text so far as its prompt.
	Switch int
	// NoWait gives up at once where a stage is missing. It still waits for room on a full one.
	NoWait bool
	// Prefix is the start of the prompt that some holders have cached, or nil.
	Prefix *Prefix
}

// A Prefix is so many tokens in the caches of some peers.
type Prefix struct {
	Peers  []peer.ID
	Tokens int
}

// A Session keeps one answer's tokens on whatever route works. On a new route it first catches up: it sends the text that the stages lack,
// and gives out the state of its last token. From then on it sends the frames that it is ordered to. One goroutine at a time uses it.
type Session struct {
	config *Config
	search *Search
	routes chooser
	caches caches
	// voting is set if no cache may owe anything to a holder that has left the route, since that one may join another in the vote.
	voting bool

	text                []int32 // the known tokens
	wanted              int     // the position of the next state to give out in catching up
	caughtUp, restarted bool
	ordered             tree.Frame // has no tokens once it has been sent
	// prompt is what the stages expect. While that is short of a switch, no token at position limit or beyond goes round.
	prompt, limit int

	route  routing.Route // open, or being opened
	window *Window       // nil unless the route is open
	// pending is a Pause to take next, or a Stop for good.
	pending *Step

	faults, unexplained int // in a row
	accused             *accusation
	pause               time.Duration
	failedRoutes        map[peer.ID]int // that each holder was on

	moves    int
	returned bool // to a holder that was quiet

	cached, failovers int
}

// A chooser finds a session's routes. What take returns is the session's from then on, and peek only looks.
type chooser struct {
	take, peek func(Need, Filter) (routing.Route, error)
}

// New returns a session with no text and no route.
func New(c *Config, r Request) *Session {
	return newSession(c, r, chooser{c.Router.Fastest, c.Router.Fastest})
}

func newSession(c *Config, r Request, routes chooser) *Session {
	s := &Session{config: c, search: NewSearch(c, r.Need), routes: routes, caches: caches{}, text: make([]int32, 0, r.Capacity), failedRoutes: map[peer.ID]int{}}
	s.search.noWait, s.prompt, s.limit = r.NoWait, r.Prompt, math.MaxInt
	if r.Switch > 0 && r.Prompt <= r.Switch {
		s.limit = r.Switch
	}
	if r.Prefix != nil {
		for _, id := range r.Prefix.Peers {
			s.caches[id] = r.Prefix.Tokens
		}
	}
	s.search.choose = func(need Need, hasRoom Filter) (routing.Route, error) { return routes.take(need, s.weighed(hasRoom)) }
	return s
}

// weighed moves away from a holder that keeps being on failed routes, whoever got the blame. It also charges each holder the
// prefill that it would need: in full if that would be a pause in the answer, and otherwise spread over a usual one.
func (s *Session) weighed(filter Filter) Filter {
	const prefillSpeedUp, usualAnswer = 6, 50
	return func(h *routing.Holder) bool {
		prefill := TokenTime(h.Speed) * time.Duration(s.caches.lacks(h.ID)) / prefillSpeedUp
		if s.failovers == 0 {
			prefill /= usualAnswer
		} else if s.caches[h.ID] == 0 { // A route that is only a little faster is not worth paying for the text again.
			prefill += time.Second
		}
		h.Penalty += prefill + time.Duration(max(s.failedRoutes[h.ID]-1, 0))*maxStrikes*strikePenalty
		return filter(h)
	}
}

// Put adds known tokens to the text: first the prompt, and then each one that is drawn.
func (s *Session) Put(tokens ...int32) {
	s.text = append(s.text, tokens...)
	s.wanted = len(s.text) - 1
}

// Want has the session give out every state of the prompt from a position on, and not only the last.
func (s *Session) Want(position int) { s.wanted = position }

// Order has a frame sent next, which must last until then. Its known tokens have been Put, and its guesses are short of Limit.
// A session that is catching up drops it.
func (s *Session) Order(f tree.Frame) {
	if s.caughtUp {
		s.ordered = f
	}
}

// Limit is the first position at which no guess may be.
func (s *Session) Limit() int { return s.limit }

// Restarted reports whether the latest state was the one with which the session caught up. Every frame that was ordered before it is lost.
func (s *Session) Restarted() bool { return s.restarted }

func (s *Session) leaveRoute() {
	s.window, s.caughtUp, s.ordered = nil, false, tree.Frame{}
}

// Next returns the step to take. Receive means that a route is open, and that nothing more can be sent on it now.
func (s *Session) Next() Step {
	if len(s.text) > s.limit {
		open := s.window != nil
		s.leaveRoute()
		clear(s.caches)
		if s.prompt, s.limit = len(s.text), math.MaxInt; open {
			return Step{Action: Close}
		}
	}
	switch {
	case s.caughtUp:
		return s.window.Step(s.ordered)
	case s.window != nil:
		return s.window.Next(s.text, s.wanted)
	case s.pending != nil:
		step := *s.pending
		if step.Action == Pause {
			s.pending = nil
		}
		return step
	}
	if s.accused != nil {
		if wait := s.judge(); wait > 0 {
			return Step{Action: Wait, Duration: wait}
		}
	}
	step := s.search.Next()
	if step.Action != Open {
		return step
	}
	if s.voting {
		s.caches.keepShared(s.route, step.Route)
	}
	s.route, step.Prompt = step.Route, s.prompt
	for _, hop := range s.route {
		step.Resume = append(step.Resume, s.caches[hop.Peer])
	}
	return step
}

// Opened reports that every stage has reserved room, and what each says that it has. It returns where they are to start.
// The pace is the time for one token that the holders' reports promise.
func (s *Session) Opened(holdings []Holding, pace time.Duration) Starts {
	s.search.end()
	clear(s.search.refusals)
	for stage, hop := range s.route {
		h := &holdings[stage]
		h.Tokens = min(max(h.Tokens, 0), s.caches[hop.Peer])
		s.caches[hop.Peer] = h.Tokens
	}
	starts := startsOf(holdings)
	if s.window = NewWindow(s.config.Router, s.config.Limits, s.route, starts, pace); s.failovers == 0 {
		s.cached = max(s.cached, starts.First())
	}
	return starts
}

// Sent reports that the frame of a Send step has left.
func (s *Session) Sent(f Frame) {
	s.window.Sent(f)
	s.ordered = tree.Frame{}
}

// Received reports a frame that came back, and whether it has states. Pass an error on to Failed.
func (s *Session) Received(f Frame) (use bool, err error) {
	if use, err = s.window.Received(f); use {
		if s.restarted, s.faults, s.unexplained, s.pause = !s.caughtUp, 0, 0, 0; s.restarted {
			s.wanted += f.Keep
			s.caughtUp = s.wanted == len(s.text)
		}
	}
	return use, err
}

// Failed reports that a step went wrong, and that the driver has closed the route.
func (s *Session) Failed(err error) {
	if s.window != nil {
		err = s.window.Explain(err)
		s.caches.raise(s.route, min(s.window.position, s.wanted)) // A token whose state is wanted is computed again.
		s.leaveRoute()
		s.failovers++
	} else if s.search.Refused(err) {
		return
	}
	if errors.Is(err, ErrMoved) {
		s.search.end()
		return
	}
	s.pending = new(s.failOver(err))
}

func (s *Session) failOver(err error) Step {
	fault, ok := errors.AsType[*Fault](err)
	if !ok {
		return Step{Action: Stop, Err: err}
	}
	if err := s.config.Host.Halted(); err != nil {
		return Step{Action: Stop, Err: err}
	}
	if s.faults++; s.faults == maxFaults {
		return Step{Action: Stop, Err: &TooManyFaults{fault}}
	}
	s.config.Host.Failover(fault)
	s.accused = &accusation{fault.Suspects, s.config.Router.Now().Add(verdictPatience)}
	s.pause = min(max(s.pause*3/2, minPause), maxPause)
	// The jitter keeps sessions that failed together from retrying together.
	return Step{Action: Pause, Duration: s.pause - time.Duration(s.config.Random()*float64(s.pause/4))}
}

// IsFull reports whether to receive before ordering a frame that has only guesses. It keeps room for one that has a known token.
func (s *Session) IsFull() bool {
	return !s.caughtUp || len(s.ordered.Tokens) > 0 || len(s.window.inFlight) >= s.config.Limits.InFlight-1
}

// A Summary is what a session has done so far.
type Summary struct {
	// Route is nil unless one is open. Each of its stages has then computed the first Computed tokens.
	Route    routing.Route
	Computed int
	// Cached counts the tokens that needed no prefill, and Failovers the open routes that failed.
	Cached, Failovers int
}

// Summary may be called at any time.
func (s *Session) Summary() Summary {
	summary := Summary{Cached: s.cached, Failovers: s.failovers}
	if s.window != nil {
		summary.Route, summary.Computed = s.route, s.window.computed
	}
	return summary
}
