package session

import (
	"math"
	"slices"
	"sync"

	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/routing"
)

// A Vote computes one answer in several Sessions whose routes share no operator, and gives out only states that two agree on.
// The driver may run the sessions side by side, and calls Count between their runs.
type Vote struct {
	router      *Router
	sessions    []*Session // nil where one has been dropped
	comparisons map[[2]int]*audit.Comparison

	mu     sync.Mutex
	routes []routing.Route // the latest that each session chose
}

// NewVote returns a vote among n sessions, at least two. They use no cached prefix.
func NewVote(c *Config, r Request, n int, tolerance audit.Tolerance) *Vote {
	v := &Vote{router: c.Router, comparisons: map[[2]int]*audit.Comparison{}, routes: make([]routing.Route, n)}
	r.Prefix = nil
	for i := range n {
		s := newSession(c, r, chooser{v.chooser(i, true), v.chooser(i, false)})
		s.voting, v.sessions = true, append(v.sessions, s)
		for j := range i {
			v.comparisons[[2]int{j, i}] = &audit.Comparison{Tolerance: tolerance}
		}
	}
	return v
}

// Session returns the one with an index, or nil once it has been dropped. The driver then closes its route.
func (v *Vote) Session(i int) *Session { return v.sessions[i] }

// A Ballot is one session's next state, or the error that stopped it. A dropped session has the zero Ballot.
type Ballot struct {
	State []float32
	Err   error
}

// A Tally is the result of one round.
type Tally struct {
	// State is from the closest pair that agrees. It is nil if Err is not.
	State []float32
	Err   error
	// Outvoted counts the sessions whose state agreed with no other.
	Outvoted int
}

// Count takes a ballot for each session. It drops those that have failed or agree with no other, and suspects the latter's holders.
func (v *Vote) Count(ballots []Ballot) (tally Tally) {
	cast := 0
	for _, b := range ballots {
		if b.State != nil {
			cast++
		}
	}
	if cast < 2 {
		return Tally{Err: ballots[slices.IndexFunc(ballots, func(b Ballot) bool { return b.Err != nil })].Err}
	}
	backed, closest := make([]bool, len(ballots)), math.Inf(1)
	for i, a := range ballots {
		for j, b := range ballots {
			if j <= i || a.State == nil || b.State == nil || !v.comparisons[[2]int{i, j}].Agree(a.State, b.State) {
				continue
			}
			backed[i], backed[j] = true, true
			if distance := audit.Distance(a.State, b.State); distance < closest {
				tally.State, closest = a.State, distance
			}
		}
	}
	for i, b := range ballots {
		if backed[i] {
			continue
		}
		if b.State != nil {
			v.router.Suspect(v.routes[i].Holders()...)
			tally.Outvoted++
		}
		v.sessions[i], v.routes[i] = nil, nil
	}
	if tally.State == nil {
		tally.Err = &Disagreement{Routes: len(ballots)}
	}
	return tally
}
