package methods

import (
	"context"
	"fmt"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

const (
	resemblance = "resemblance"
	shareOpened = "share_of_states_opened"
)

// stitchSeats is revoked from each seat before it joins the next, and joins the shares that it copied.
func stitchSeats(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
	return joinShares(ctx, lab, attacker.Watch{}, 0)
}

// leapfrogSeats gives the entry no time: it stops without a word, and joins the next seat while its last lease still runs.
func leapfrogSeats(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
	return joinShares(ctx, lab, attacker.Watch{Vanish: true}, 0)
}

// knownPromptSeats also sends the same prompt from each seat, and tries to cancel the masks between its recordings.
// The replies are the attacker's own products of its shares and those recordings, so they add nothing.
func knownPromptSeats(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
	return joinShares(ctx, lab, attacker.Watch{}, lab.Window)
}

// joinShares is conceded the entry's shard, as these attacks are on a ring, so the blind matrices are all that it lacks.
func joinShares(ctx context.Context, lab *attacker.Lab, watch attacker.Watch, known int) (none attacker.Outcome, err error) {
	network, err := lab.Start(ctx, attacker.Layout{})
	if err == nil && known > 0 {
		watch.Prompt, err = network.Training(ctx, known)
	}
	if err != nil {
		return none, err
	}
	results := &attacker.Results{Scorer: network}
	err = besiege(ctx, network, watch, func(point attacker.Point, haul *attacker.Haul) error {
		guess := guessMatrices(lab, haul.Shares)
		joined, err := network.Complete(guess)
		if err != nil {
			return err
		}
		point.Series, point.Values = "joined shares", map[string]float64{resemblance: network.Resemblance(guess)}
		if len(haul.Own) > 0 {
			point.Values[shareOpened] = sharePlain(bestUnmasked(haul.Own))
		}
		return results.Score(ctx, point, joined)
	})
	if err != nil {
		return none, err
	}
	p := results.Points
	finding := fmt.Sprintf("With the entry's shard, the shares of %s give a perplexity of %s, and %s give %s. Those of %s give %s.",
		inTurn, attacker.Figure(p[0].Perplexity), noShares, attacker.Figure(p[1].Perplexity), twoSeats, attacker.Figure(p[2].Perplexity))
	if known > 0 {
		finding += fmt.Sprintf(" The masks cancel for %.0f%% of its prompt's states, and in one epoch for %.0f%%.", 100*p[0].Values[shareOpened], 100*p[2].Values[shareOpened])
	}
	return results.Outcome(ctx, finding)
}
