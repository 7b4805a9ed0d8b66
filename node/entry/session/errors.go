package session

import (
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/routing"
)

// ErrSilent is what a driver reports when no frame came back in time.
var ErrSilent = errors.New("nothing came back")

// A Fault is the failure of a route, which another route may not have. Any other error ends a session.
type Fault struct {
	Stage int
	// Suspects starts with the holder that reported or caused the failure, if only one did.
	Suspects []peer.ID
	Cause    error
}

func (f *Fault) Error() string { return fmt.Sprintf("at stage %d: %v", f.Stage, f.Cause) }
func (f *Fault) Unwrap() error { return f.Cause }

// Mending is an obstacle that live holders are expected to end, as while their shares are probed.
type Mending struct {
	Cause    error
	Patience time.Duration
}

func (m *Mending) Error() string { return m.Cause.Error() }
func (m *Mending) Unwrap() error { return m.Cause }

// Silence is the fault of a route that returned nothing for so long. Any of its holders may be the cause.
func Silence(route routing.Route, waited time.Duration) *Fault {
	return &Fault{Stage: 1, Suspects: route.Holders(), Cause: fmt.Errorf("%w for %s", ErrSilent, waited.Round(time.Second))}
}

// NoRoute ends a session that found no route in time.
type NoRoute struct {
	Cause error
	// UnmetAt is the stage at which no holder meets the session's Need, if the base model has a route. Otherwise it is -1.
	UnmetAt int
}

func (n *NoRoute) Error() string { return n.Cause.Error() }

// TooManyFaults ends a session whose routes kept failing.
type TooManyFaults struct{ Last *Fault }

func (t *TooManyFaults) Error() string {
	return fmt.Sprintf("%d routes failed in a row, the last %v", maxFaults, t.Last)
}

// Disagreement ends a vote in which no two routes agree.
type Disagreement struct {
	// Routes counts those with which the vote began.
	Routes int
}

func (*Disagreement) Error() string {
	return "the routes disagree, so a holder is faulty or cheating, and the answer stops here"
}
