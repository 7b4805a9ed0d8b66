package training

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/simnet/attack"
	"github.com/gimbal/gimbal/transform/mesh"
)

// paperSteps is how often the paper transforms its stages.
const paperSteps = 100

// Rotation is what it costs to rotate a ring with one holder a stage. So small a share is lost in the noise of a run, so it is
// worked out from the processor time of a ring that does nothing else.
type Rotation struct {
	// CPUSeconds is for both ends of one link.
	CPUSeconds float64 `json:"cpu_seconds"`
	// Share is of the cores' time at the default period, and PaperShare of the run's processor time at the paper's.
	Share      float64 `json:"share"`
	PaperShare float64 `json:"paper_share"`
}

func (r *ring) measureRotation(ctx context.Context, run Run) (cost Rotation, err error) {
	const period, rounds, patience = 50 * time.Millisecond, 8, 10 * time.Minute
	r.Holders, r.Cheats, r.Python = 1, 0, ""
	err = r.run(ctx, period, func() error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		before, began := r.rotations(), attack.CPUTime()
		for done := 0.0; done < float64(rounds*r.Stages); {
			if !backoff.Sleep(ctx, 2*period, nil) {
				return fmt.Errorf("waiting for links to rotate: %w", ctx.Err())
			}
			done = r.rotations() - before
			cost.CPUSeconds = (attack.CPUTime() - began).Seconds() / max(done, 1)
		}
		return nil
	})
	all := cost.CPUSeconds * float64(r.Stages)
	cost.Share = all / (mesh.DefaultRotate.Seconds() * float64(runtime.GOMAXPROCS(0)))
	cost.PaperShare = all / (paperSteps * float64(run.Batch) / run.TokensACPUSecond)
	return cost, err
}

func (r *ring) rotations() (count float64) {
	for _, p := range r.peers {
		for _, link := range p.Status().Links {
			count += float64(link.Rotations) / 2 // Both ends count it.
		}
	}
	return count
}
