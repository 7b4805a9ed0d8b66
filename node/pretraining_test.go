package node_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

// pretrainingJob has steps of 192 tokens, on words in a random order.
func (r *ring) pretrainingJob(steps int64) pretrain.Job {
	words, random := strings.Fields("port ring stage link round entry"), rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for range 3000 {
		fmt.Fprint(&text, words[random.IntN(len(words))], " ")
	}
	must(r.t, os.WriteFile(r.Dir("words.txt"), []byte(text.String()), 0o600))
	return pretrain.Job{Data: r.Dir("words.txt"), Tokens: 192 * steps, Window: 16, Batch: 192, Rate: 3e-3, AverageEvery: 3, ReleaseEvery: -1}
}

// pretrain interrupts the run once watch, which may be nil, has seen enough.
func (r *ring) pretrain(job pretrain.Job, watch func(pretrain.Event) (enough bool)) (result pretrain.Result, events []pretrain.Event) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*time.Minute)
	defer cancel()
	err := r.WithPublisher(ctx, func(p *publish.Publisher) (err error) {
		result, err = p.Train(ctx, job, func(e pretrain.Event) {
			if events = append(events, e); e.Text != "" {
				r.t.Log(e.Text)
			}
			if watch != nil && watch(e) {
				cancel()
			}
		})
		return err
	})
	if !errors.Is(err, context.Canceled) {
		must(r.t, err)
	}
	return result, events
}

func lossesOf(kind pretrain.Kind, events []pretrain.Event) (losses []float64) {
	for _, e := range events {
		if e.Kind == kind {
			losses = append(losses, e.Loss)
		}
	}
	return losses
}

func (r *ring) idOf(name string) peer.ID {
	id, err := peer.Decode(r.Peer(name).ID)
	must(r.t, err)
	return id
}

func (r *ring) flagged() (names []string) {
	for _, c := range r.report("stage-0").Contributions {
		if len(c.Flags) > 0 {
			names = append(names, r.Peer(c.Peer.String()).Name)
		}
	}
	return names
}

func TestAnInterruptedRunGoesOnWithTheSameDataAndIsPaidOnce(t *testing.T) {
	r := startRing(t, 1, nil)
	job := r.pretrainingJob(10)
	job.Rate, job.AverageEvery = 1e-12, 100 // The weights stay as they are, so each loss names its minibatch.
	stopped, first := r.pretrain(job, func(e pretrain.Event) bool { return e.Step == 3 })
	if steps := len(lossesOf(pretrain.Stepped, first)); stopped.Tokens == 0 || stopped.Tokens >= job.Tokens || stopped.Tokens != first[len(first)-1].Tokens {
		t.Fatalf("%d tokens were saved, after %d steps", stopped.Tokens, steps)
	}
	resumed, second := r.pretrain(pretrain.Job{Data: job.Data}, nil)
	job.Restart = true
	whole, events := r.pretrain(job, nil)
	got, want := lossesOf(pretrain.Stepped, append(first, second...)), lossesOf(pretrain.Stepped, events)
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-4*b }) || resumed.Tokens != whole.Tokens {
		t.Errorf("the losses were\n%v, and without an interrupt\n%v", got, want)
	}
	r.eventually("every holder is paid for each token of both runs", func() bool {
		rows := r.report("stage-0").Contributions
		for _, c := range rows {
			if tokens := uint64(2 * whole.Tokens); c.Trained.Tokens != tokens || c.Tokens < pretrain.PaidPasses*tokens || c.Tokens > pretrain.PaidPasses*tokens+1000 { // Canaries are paid too.
				return false
			}
		}
		return len(rows) == len(r.Peers())
	})
}

func TestEveryHolderTrainsAndABadOneSpoilsNobody(t *testing.T) {
	r := startRing(t, 3, func(o *swarm.Options) { o.Publish.Untrained, o.Peer.Rotate = true, 5*time.Second })
	job := r.pretrainingJob(1000)
	forRounds := func(rounds int) func(pretrain.Event) bool {
		return func(e pretrain.Event) bool {
			if e.Kind == pretrain.Averaged {
				rounds--
			}
			return rounds <= 0
		}
	}
	// A round may close before a slow holder has done its part of the held-out loss.
	onceMeasured := func(enough func(pretrain.Event) bool) func(pretrain.Event) bool {
		measured := false
		return func(e pretrain.Event) bool {
			measured = measured || e.Kind == pretrain.Measured
			return enough(e) && measured
		}
	}
	_, events := r.pretrain(job, onceMeasured(func(e pretrain.Event) bool { return e.Kind == pretrain.Averaged && e.Routes == 3 }))
	untaught := lossesOf(pretrain.Measured, events)[0]
	result, _ := r.pretrain(job, forRounds(4))
	for _, p := range r.Peers() {
		if result.Accepted[r.idOf(p.Name)] == 0 {
			t.Errorf("%s did no accepted work: %v", p.Name, result.Accepted)
		}
	}

	// This holder ends no minibatch while the run lasts, so only a run that does not wait for it can close a round.
	stalled, wake := swarm.Name(1, 2), make(chan struct{})
	var stalls atomic.Int64
	r.onMinibatch(func(name string, _ bool, _ []float32, run func() error) error {
		if name == stalled {
			stalls.Add(1)
			select {
			case <-wake:
			case <-t.Context().Done():
			}
		}
		return run()
	})
	result, _ = r.pretrain(job, forRounds(3))
	if close(wake); stalls.Load() == 0 || result.Accepted[r.idOf(stalled)] > 0 {
		t.Errorf("the holder stalled %d times, and the accepted work is %v", stalls.Load(), result.Accepted)
	}

	spoilWith := func(bad string, factor float32) {
		r.onMinibatch(func(name string, back bool, x []float32, run func() error) error {
			err := run()
			for i := range x {
				if name == bad && back {
					x[i] *= factor
				}
			}
			return err
		})
	}
	// Each run's first round is audited. It returns the work that was accepted meanwhile.
	untilNamed := func(name string) (accepted int64) {
		r.eventually(name+" is named", func() bool {
			result, events := r.pretrain(job, forRounds(1))
			accepted += result.Accepted[r.idOf(name)]
			return slices.ContainsFunc(events, func(e pretrain.Event) bool { return strings.Contains(e.Text, name+" gets no more work") })
		})
		return accepted
	}
	spoilWith(swarm.Name(2, 2), float32(math.NaN()))
	if accepted := untilNamed(swarm.Name(2, 2)); accepted > 0 {
		t.Errorf("%d tokens of NaN were paid for", accepted)
	}
	spoilWith(swarm.Name(2, 3), -1) // The guard sees only lengths, and the stage has only one other holder left to compare.
	untilNamed(swarm.Name(2, 3))
	r.eventually("the ledger has both", func() bool { return len(r.flagged()) >= 2 })
	if named := slices.Sorted(slices.Values(r.flagged())); !slices.Equal(named, []string{swarm.Name(2, 2), swarm.Name(2, 3)}) {
		t.Errorf("the holders that are named are %v", named)
	}

	job.Optimiser = "muon"
	enough := onceMeasured(forRounds(2))
	_, events = r.pretrain(job, func(e pretrain.Event) bool {
		if e.Kind == pretrain.Stepped && r.Peer(swarm.Name(1, 1)) != nil {
			must(t, r.Stop(swarm.Name(1, 1)))
		}
		return enough(e)
	})
	if loss := lossesOf(pretrain.Measured, events)[0]; !(loss < untaught/2) {
		t.Errorf("the held-out loss went from %.2f to %.2f", untaught, loss)
	}
}
