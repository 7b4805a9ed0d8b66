// Package session decides how an answer goes round the ring: which route it takes, how long it waits for one, what it sends
// next, and whom it blames and where it goes on when a route fails.
//
// A Session is a deterministic state machine with no goroutines, clock or I/O of its own. A driver asks it for the Next step,
// takes that step, and reports the result: Opened, Sent, Received or Failed. A Session is made of a Search, which finds a
// route, and a Window, which orders the frames on it. Training uses a Search alone, and audits a Window alone.
// A Lookout finds quiet holders. A Vote wraps several Sessions, which know nothing of it. A Meter charges the client.
//
// The scenarios in testdata show each rule at work.
package session

import (
	"time"

	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/routing"
)

// Config is what all of an entry's sessions share. Every field is required.
type Config struct {
	Router *Router
	Host   Host
	Limits Limits
	// Started is when the entry started. Its holders need a few seconds to find it.
	Started time.Time
	// Random returns a number in [0, 1): rand.Float64 outside simulations.
	Random func() float64
}

// Limits are those of the stages and links.
type Limits struct {
	// InFlight is the most frames that a session may have on its route at once.
	InFlight int
	// DecodeTokens is the most tokens in a frame of decoding. A larger frame is part of a prefill.
	DecodeTokens int
	// Idle is how long a holder keeps a session that sends it nothing.
	Idle time.Duration
}

// Host is a session's view of the entry around it. No method may block for long, or call back into the session.
type Host interface {
	// Room says whether an error from opening a route is a refusal for want of room.
	Room(error) Room
	// HurryCanaries asks for unverified links to be tried soon, and reports whether a canary is on its way.
	HurryCanaries() bool
	// Halted returns why the entry itself cannot work, or nil. While it cannot, no holder is blamed for a failure.
	Halted() error
	// Failover reports a fault for the log and the metrics.
	Failover(*Fault)
}

// Room classifies a refusal to open a session.
type Room int

// The kinds of refusal.
const (
	Unrelated Room = iota // The error is not about room.
	Full                  // The stage will have room when other sessions end.
	TooSmall              // The stage can never hold the session.
)

// An Action is what the driver must do next.
type Action int

// The actions, and the calls that report them. Failed reports any that goes wrong.
const (
	Stop    Action = iota // End the session with Err.
	Wait                  // Sleep for Duration, or until the ring changes.
	Pause                 // Sleep for Duration.
	Open                  // Reserve every stage of Route, and call Opened.
	Send                  // Send Tokens round as Frame, with Growth, and call Sent.
	Receive               // When states are wanted, await a frame and call Received. After Duration, fail with ErrSilent.
	Close                 // End the open route, which has not failed.
)

// A Step is an action and its arguments.
type Step struct {
	Action   Action
	Err      error
	Duration time.Duration
	Route    routing.Route
	// Resume has, for each stage, how many tokens Open may take over from a cache that its peer has kept.
	Resume []int
	// Prompt is how many tokens Open should have the stages expect at the start.
	Prompt int
	Frame  Frame
	Tokens []int32
	Growth tree.Growth
}

// A Frame is a run of tokens that goes round the ring together. The states of the last Keep of them come back.
// The known ones start at Position, and the last Guesses of them are not known.
type Frame struct{ Position, Tokens, Keep, Guesses int }
