package speculate

import "time"

// A Route is what a Guesser knows of the one that its frames take.
type Route struct {
	Costs
	// Branches says that every stage can hold rival guesses. Otherwise they must form one chain.
	Branches bool
	// Full says that it takes no frame of guesses alone for now.
	Full bool
	// Limit is a position from which this route takes no guesses.
	Limit int
}

// Costs is what a token's way round the ring takes now.
type Costs struct {
	// Compute is the time in the stages and Travel the time between them.
	Compute, Travel time.Duration
	// Sessions counts those that share the ring, this one included. Each of them waits while a guess is computed.
	Sessions int
}

const (
	// A lone token's time goes on reading the weights, so a batch's first rows cost only freeRowShare of that each, and the others rowShare.
	freeRows               = 4
	freeRowShare, rowShare = 0.05, 0.15
)

func (c Costs) roundTrip() float64 { return (c.Compute + c.Travel).Seconds() }

// shared is what some seconds of computing cost all the sessions together.
func (c Costs) shared(seconds float64) float64 { return seconds * float64(max(c.Sessions, 1)) }

// frame is the seconds that the stages take for so many rows. Other sessions take the cheap ones.
func (c Costs) frame(rows int) float64 {
	free := min(max(freeRows-max(c.Sessions, 1), 0), rows-1)
	return c.Compute.Seconds() * (1 + freeRowShare*float64(free) + rowShare*float64(rows-1-free))
}

// hasIdleTime reports whether the stages stand idle for long enough that frames can follow each other.
func (c Costs) hasIdleTime() bool { return c.Travel.Seconds() > c.shared(c.Compute.Seconds()) }
