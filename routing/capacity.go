package routing

import (
	"cmp"
	"slices"
)

// Capacity is what a holder advertises.
type Capacity struct {
	Stage int `json:"stage"`
	// Speed is the measured tokens a second of one session, on Threads threads.
	Speed   float64 `json:"speed"`
	Threads int     `json:"threads"`
	// FreeSessions of its MaxSessions are unused, and its cache has room for FreeTokens more.
	FreeSessions int `json:"free_sessions"`
	MaxSessions  int `json:"max_sessions"`
	FreeTokens   int `json:"free_tokens"`
}

// spare is the holder's speed, scaled by the share of it that is unused.
func (c Capacity) spare() float64 {
	if c.FreeTokens <= 0 || c.FreeSessions <= 0 || !(c.Speed > 0) {
		return 0
	}
	return c.Speed * float64(c.FreeSessions) / float64(max(c.MaxSessions, c.FreeSessions))
}

// Weakest returns the candidate stage at which a joiner helps the ring most, or -1 if there is no candidate.
//
// A stage with one holder or none comes first, since one failure would break the ring there. After that, the choice
// is the one that leaves the slowest stage fastest. The joiner's speed is estimated from its threads and each stage's
// speed for a thread; with threads at 0 it is taken to be an average holder.
func Weakest(candidates []int, holders []Capacity, threads int) int {
	if len(candidates) == 0 {
		return -1
	}
	type total struct {
		holders, threads int
		speed, spare     float64
	}
	totals := map[int]total{}
	for _, h := range holders {
		t := totals[h.Stage]
		totals[h.Stage] = total{t.holders + 1, t.threads + min(max(h.Threads, 1), 1<<12), t.speed + h.Speed, t.spare + h.spare()}
	}
	after := func(joined int) []float64 {
		spare := make([]float64, len(candidates))
		for i, stage := range candidates {
			t := totals[stage]
			spare[i] = t.spare
			if stage == joined && threads > 0 {
				spare[i] += t.speed / float64(max(t.threads, 1)) * float64(threads)
			} else if stage == joined {
				spare[i] += t.speed / float64(max(t.holders, 1))
			}
		}
		slices.Sort(spare)
		return spare
	}
	return slices.MinFunc(candidates, func(a, b int) int {
		return cmp.Or(cmp.Compare(min(totals[a].holders, 2), min(totals[b].holders, 2)), slices.Compare(after(b), after(a)))
	})
}
