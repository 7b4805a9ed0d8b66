package speculate

import "time"

// odds is how often one kind of guess has been right lately.
type odds float64

func (o *odds) note(right bool) {
	const memory = 10
	*o -= *o / memory
	if right {
		*o += 1.0 / memory
	}
}

// First estimates, which each answer soon replaces with its own.
var (
	// by the length of the match
	matchOdds = [longestMatch + 1]odds{2: 0.2, 3: 0.35, 4: 0.5, 5: 0.6, 6: 0.65, 7: 0.7, 8: 0.75, 9: 0.8, 10: 0.8, 11: 0.8, 12: 0.92}
	// by the draft model's own probability for its token, in fifths
	draftOdds = [5]odds{0.3, 0.45, 0.65, 0.8, 0.95}
)

const usualDraftOdds odds = 0.65

// Costs is what a token's way round the ring takes now.
type Costs struct {
	// Compute is the time in the stages and Travel the time between them.
	Compute, Travel time.Duration
	// Sessions counts those that share the ring, this one included. Each of them waits while a guess is computed.
	Sessions int
}

const (
	// A further token in a frame costs this share of a lone one, whose time goes on reading the weights.
	rowShare = 0.15
	// A frame that turns out to be wasted holds up useful work for this share of its time.
	wasteShare = 0.5
)

func (c Costs) roundTrip() float64 { return (c.Compute + c.Travel).Seconds() }

// shared is what some seconds of computing cost all the sessions together.
func (c Costs) shared(seconds float64) float64 { return seconds * float64(max(c.Sessions, 1)) }

func (c Costs) row() float64 { return c.shared(rowShare * c.Compute.Seconds()) }

// follows reports whether a frame is worth sending behind others, if it has that chance of being needed.
// It gains only the time in which the stages would have stood idle.
func (c Costs) follows(chance, draftSeconds float64) bool {
	return chance*c.Travel.Seconds() > (1-chance*0.9)*wasteShare*c.shared(c.Compute.Seconds()+draftSeconds)
}
