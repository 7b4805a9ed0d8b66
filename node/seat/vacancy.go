package seat

import (
	"time"

	"github.com/gimbal/gimbal/internal/compute/blind"
)

const (
	// A seat with nobody left to ask is waited for this long, and those that refused are asked again meanwhile.
	vacancyPatience = 3 * time.Second
	vacancyRetry    = 100 * time.Millisecond
	// Time in which the stage is mending has a limit of its own, since probes read the whole share.
	mendingPatience    = time.Minute
	mendingTimePerByte = 60 * time.Nanosecond
)

func mendingLimit(layout blind.Layout) time.Duration {
	return mendingPatience + time.Duration(layout.Bytes())*mendingTimePerByte
}

// A vacancy times an exchange from when it first finds a seat with nobody to ask.
type vacancy struct {
	begun bool
	// mending is how the stage stood when it was last looked at.
	mending bool
	looked  time.Time
	// The time so far, with the stage mending and without.
	hopeful, idle time.Duration
}

func (v *vacancy) advance(now time.Time, mending bool) {
	if v.begun && v.mending {
		v.hopeful += now.Sub(v.looked)
	} else if v.begun {
		v.idle += now.Sub(v.looked)
	}
	v.looked, v.mending = now, mending
}

func (v *vacancy) isOver(layout blind.Layout) bool {
	return v.hopeful > mendingLimit(layout) || !v.mending && v.idle > vacancyPatience
}
