package census

import (
	"slices"
	"time"
)

const trafficKept = 24 * time.Hour

// A Minute is the tokens for which an entry charged clients in it. Minutes without any are left out.
type Minute struct {
	Start  time.Time `json:"start"`
	Tokens uint64    `json:"tokens"`
}

// addTraffic never changes its argument, which a reader may share.
func addTraffic(minutes []Minute, now time.Time, tokens uint64) []Minute {
	start := now.UTC().Truncate(time.Minute)
	minutes = slices.DeleteFunc(slices.Clone(minutes), func(m Minute) bool { return m.Start.After(start) || start.Sub(m.Start) >= trafficKept })
	if last := len(minutes) - 1; last >= 0 && minutes[last].Start.Equal(start) {
		minutes[last].Tokens += tokens
		return minutes
	}
	return append(minutes, Minute{Start: start, Tokens: tokens})
}
