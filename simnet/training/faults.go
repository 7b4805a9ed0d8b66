package training

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/train"
)

const cheatedStage = 1

// cheats alter an honest change into what a holder commits to, when to is empty, and into what it shows each peer. Those of one kind collude.
var cheats = map[string]func(round int, to peer.ID, change []float32){
	"noise": func(round int, _ peer.ID, change []float32) { replaceByNoise(change, fmt.Sprint(round)) },
	// No longer than an honest change, so that only its direction gives it away.
	"reversed": func(_ int, _ peer.ID, change []float32) { scale(change, -1) },
	"huge":     func(_ int, _ peer.ID, change []float32) { scale(change, 100) },
	"nan":      func(_ int, _ peer.ID, change []float32) { change[len(change)/2] = float32(math.NaN()) },
	"two-faced": func(round int, to peer.ID, change []float32) {
		if to != "" {
			replaceByNoise(change, fmt.Sprint(round, to))
		}
	},
}

// CheatKinds lists the values of Options.Cheat.
func CheatKinds() []string { return slices.Sorted(maps.Keys(cheats)) }

func scale(change []float32, factor float32) {
	for i := range change {
		change[i] *= factor
	}
}

// replaceByNoise keeps the change's length.
func replaceByNoise(change []float32, seed string) {
	random, spread := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed)))), math.Sqrt(train.Squares(change)/float64(len(change)))
	for i := range change {
		change[i] = float32(spread * random.NormFloat64())
	}
}

// cheats are the stage's last holders.
func (r *ring) cheats(name string) bool {
	for replica := r.Holders - r.Cheats + 1; replica <= r.Holders; replica++ {
		if name == swarm.Name(cheatedStage, replica) {
			return true
		}
	}
	return false
}

// churn kills the oldest holder of each stage after the entry in turn, and starts a new one with an empty folder, until ctx ends.
func (r *ring) churn(ctx context.Context, replaced *int) error {
	if r.Churn == 0 {
		return nil
	}
	ticker := time.NewTicker(r.Churn)
	defer ticker.Stop()
	for ; ; *replaced++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		stage, oldest := 1+*replaced%(r.Stages-1), 1+*replaced/(r.Stages-1)
		if err := r.replace(ctx, stage, oldest); err != nil && ctx.Err() == nil {
			return fmt.Errorf("replacing a holder of stage %d: %w", stage, err)
		}
	}
}

func (r *ring) replace(ctx context.Context, stage, replica int) error {
	if err := r.swarm.Lose(ctx, swarm.Name(stage, replica)); err != nil {
		return err
	}
	joiner, err := r.swarm.Join(ctx, swarm.Name(stage, replica+r.Holders), stage)
	if err != nil {
		return err
	}
	return r.add(joiner)
}
