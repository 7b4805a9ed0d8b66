package pretrain

import (
	"math/rand/v2"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/replica"
)

// MaxRoutes is the most that work at once through one entry.
const MaxRoutes = 16

// Terms are all that a holder is told of a minibatch's run.
type Terms struct {
	// Round is the one being trained.
	Round     int               `json:"round"`
	Optimiser replica.Optimiser `json:"optimiser"`
	Window    int               `json:"window"`
}

// Settings are the terms as a train.Pipeline takes them.
func (t Terms) Settings() train.Settings { return train.Settings{Window: t.Window} }

// Crew lists, for each stage, the holders that can work, in order.
type Crew [][]peer.ID

// Entries counts the holders of stage 0.
func (c Crew) Entries() int {
	if len(c) == 0 {
		return 1
	}
	return max(len(c[0]), 1)
}

// HasEntry reports whether a peer is one of them.
func (c Crew) HasEntry(id peer.ID) bool { return len(c) > 0 && slices.Contains(c[0], id) }

// IsWhole reports whether every stage has a holder.
func (c Crew) IsWhole() bool {
	return !slices.ContainsFunc(c, func(holders []peer.ID) bool { return len(holders) == 0 })
}

// Routes is how many minibatches go round at once, so that every holder has one. Together they are a step.
func (c Crew) Routes() int {
	routes := 1
	for _, holders := range c {
		routes = max(routes, len(holders))
	}
	return min(routes, MaxRoutes*c.Entries())
}

// RoutesAtEntry is each entry's share of them.
func (c Crew) RoutesAtEntry() int { return (c.Routes() + c.Entries() - 1) / c.Entries() }

// Gathers is how many minibatches a holder of a stage sums for each of its steps, so that all stages step about as often.
func (c Crew) Gathers(stage int) int {
	if stage >= len(c) || len(c[stage]) == 0 {
		return 1
	}
	return min(max(c.Routes()/len(c[stage]), 1), MaxRoutes)
}

// IsDealt reports whether a holder is an entry's to keep busy in a round. Entries do not see each other's minibatches,
// so each stage's holders are dealt among them, anew in each round.
func (c Crew) IsDealt(entry peer.ID, round, stage int, holder peer.ID) bool {
	if stage == 0 || stage >= len(c) || len(c[stage]) == 0 {
		return true
	}
	hands := min(c.Entries(), len(c[stage]))
	shift := rand.New(rand.NewPCG(uint64(round), uint64(stage))).IntN(hands)
	return (slices.Index(c[stage], holder)+shift)%hands == slices.Index(c[0], entry)%hands
}

// A Task is a minibatch on its way to an entry.
type Task struct {
	ID int `json:"id"`
	Terms
	// Finishes is how many minibatches the round has with this one.
	Finishes int `json:"finishes"`
	// Crew is as the leading entry last gave it.
	Crew      Crew            `json:"crew,omitempty"`
	Minibatch train.Minibatch `json:"minibatch"`
}

// A Report is what came of a task.
type Report struct {
	ID int `json:"id"`
	// Loss is summed over the targets.
	Loss      float64   `json:"loss"`
	Route     []peer.ID `json:"route,omitempty"`
	Rotations int       `json:"rotations,omitempty"`
	// Failure says why nothing came of it. If it was Dropped, its gradient was at fault. If it was Late, the round closed first.
	Failure string `json:"failure,omitempty"`
	Dropped bool   `json:"dropped,omitempty"`
	Late    bool   `json:"late,omitempty"`
	// Crew comes from the leading entry.
	Crew Crew `json:"crew,omitempty"`
}
