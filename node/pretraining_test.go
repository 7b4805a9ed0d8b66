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
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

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
