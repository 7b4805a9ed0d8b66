package web

import (
	"time"

	"github.com/gimbal/gimbal/transform/refresh"
)

// blindState is a blind stage as the entries see it.
type blindState struct {
	// Epoch is empty unless all three seats have a verified share.
	Epoch       string  `json:"epoch,omitempty"`
	Refreshes   uint64  `json:"refreshes"`
	Refreshing  bool    `json:"refreshing"`
	NextSeconds float64 `json:"next_seconds"`
	// Waits says what holds up a refresh that is owed.
	Waits string `json:"waits,omitempty"`
}

func describeBlind(stages int, running []observed) []blindState {
	states := make([]blindState, stages)
	for i := range states {
		latest := latestStatus(running, i)
		states[i] = blindState{Refreshes: latest.Refreshes, Refreshing: latest.Refreshing, Waits: latest.Waits}
		if !latest.Epoch.IsZero() {
			states[i].Epoch, states[i].NextSeconds = latest.Epoch.String(), max(time.Until(latest.Next), 0).Seconds()
		}
	}
	return states
}

// seatsInUse lists the holders that entries are asking for products.
func seatsInUse(running []observed) []string {
	used := []string{}
	for _, o := range running {
		if o.entry == nil || o.entry.Sessions() == 0 {
			continue
		}
		for _, id := range o.entry.SeatsInUse() {
			used = append(used, id.String())
		}
	}
	return used
}

// latestStatus is that of the entry that knows the latest epoch.
func latestStatus(running []observed, blindStage int) (latest refresh.Status) {
	for _, o := range running {
		if o.entry == nil {
			continue
		}
		if status := o.entry.Refreshes()[blindStage]; status.Epoch.Compare(latest.Epoch) >= 0 {
			latest = status
		}
	}
	return latest
}
