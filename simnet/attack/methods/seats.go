package methods

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// The cases of every attack on seats, in the order of its points.
const (
	inTurn   = "every seat in turn"
	noShares = "no shares"
	twoSeats = "two seats in one epoch"
)

// A seatAttack scores what can be made of a haul. It has no shares and no recordings in the case noShares.
type seatAttack func(point attacker.Point, haul *attacker.Haul) error

// besiege makes the same attack three times: with every seat in turn, with nothing, and with two seats at once.
func besiege(ctx context.Context, network attacker.Network, watch attacker.Watch, attack seatAttack) error {
	haul, err := network.HoldSeats(ctx, watch, []int{1}, []int{2}, []int{3})
	if err != nil {
		return err
	}
	if err := attack(attacker.Point{Label: inTurn, Tokens: len(watch.Prompt)}, haul); err != nil {
		return err
	}
	haul = &attacker.Haul{ScoreReader: haul.ScoreReader, ScoreTranscript: haul.ScoreTranscript}
	if err := attack(attacker.Point{Label: noShares, Control: true}, haul); err != nil {
		return err
	}
	network.LiftReach()
	if haul, err = network.HoldSeats(ctx, watch, []int{1, 2}); err != nil {
		return err
	}
	return attack(attacker.Point{Label: twoSeats, Control: true, Tokens: len(watch.Prompt)}, haul)
}

// shortestPair tries every two views of a matrix, and each alone. True integers are small, and masked ones are not,
// so the attacker can tell by itself which are worth the most.
func shortestPair(views []attacker.Masked) (first, second int) {
	least := math.Inf(1)
	for i, a := range views {
		for j, b := range views[:i+1] {
			if length := dense.Norm(attacker.Unmask(a, b).Data); length < least {
				first, second, least = i, j, length
			}
		}
	}
	return first, second
}

// bestUnmasked returns the likeliest matrix behind some views, of which there must be one.
func bestUnmasked(views []attacker.Masked) dense.Matrix {
	i, j := shortestPair(views)
	return attacker.Unmask(views[i], views[j])
}

// isPlain says whether a row is as short as the protocol makes a true one. Noise is thousands of times longer.
func isPlain(row []float32) bool { return dense.Norm(row) < 1<<20 }

// sharePlain is the share of a matrix's rows that are plain.
func sharePlain(m dense.Matrix) (share float64) {
	for row := range m.Rows {
		share += count(isPlain(m.Row(row)))
	}
	return share / float64(m.Rows)
}

func count(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// guessMatrices makes the best of some shares. With none it guesses at random, the same on each call.
func guessMatrices(lab *attacker.Lab, shares []attacker.Share) attacker.Matrices {
	if len(shares) == 0 {
		sites, seed := lab.Config.Layer(0).Sites(), lab.Rand.Uint64()
		return func(site int) dense.Matrix {
			shape, random := sites[site%len(sites)], rand.New(rand.NewPCG(seed, uint64(site)))
			m := dense.New(shape.Outputs(), shape.Inputs)
			for i := range m.Data {
				m.Data[i] = (random.Float32() - 0.5) * (1 << 24)
			}
			return m
		}
	}
	views := make([]attacker.Masked, len(shares))
	for i, share := range shares {
		views[i] = share.Site(0)
	}
	i, j := shortestPair(views)
	return func(site int) dense.Matrix { return attacker.Unmask(shares[i].Site(site), shares[j].Site(site)) }
}
