package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/node"
)

// failover adds a second holder to each stage, and times the pause when the one in use is killed or falls silent.
func (b *bench) failover(ctx context.Context) (figures []Figure, err error) {
	r, err := b.startRing(ctx, setup{})
	if err != nil {
		return nil, err
	}
	for stage := range stages {
		if err := r.join(ctx, swarm.Name(stage, 2), stage); err != nil {
			return nil, err
		}
	}
	for _, failure := range []string{"killed", "silent"} {
		stop := (*os.Process).Kill
		if failure == "silent" {
			stop = suspend
		}
		for stage := range stages {
			b.progress("failing peers", len(figures), 2*stages)
			if err := r.waitServing(ctx, 4); err != nil {
				return figures, err
			}
			const prompt = 32
			pauses, _, err := r.outlive(ctx, b.request(prompt, b.config.Context), []int{stage}, stop)
			if err != nil {
				return figures, err
			}
			p := pauses[0]
			r.kill(p.victim)
			figure := Figure{Name: fmt.Sprintf("pause with stage %d %s", stage, failure), Unit: "s", Gimbal: spread(p.longest.Seconds())}
			if failure == "silent" && stage > 0 { // The pause includes the spare's work, so the spare began sooner still.
				figure = figure.atMost(1)
			} else {
				again, err := r.cold(ctx, b.request(prompt+p.tokens, 1))
				if err != nil {
					return figures, err
				}
				figure = figure.against("its prefill", []float64{again.FirstToken.Seconds()})
			}
			if figures = append(figures, figure); len(figures) < 2*stages {
				if err := r.start(ctx, p.victim); err != nil {
					return figures, err
				}
			}
		}
	}
	return figures, nil
}

// replay kills the first, a middle and the last holder of six stages in turn, deep in one answer, whose own prefill is the baseline.
func (b *bench) replay(ctx context.Context) (figures []Figure, err error) {
	r, err := b.startRing(ctx, setup{stages: 6})
	if err != nil {
		return nil, err
	}
	lost, prompt := []int{1, 3, 5}, b.tokens(4000)
	for _, stage := range lost {
		if err := r.join(ctx, swarm.Name(stage, 2), stage); err != nil {
			return nil, err
		}
	}
	if err := r.waitServing(ctx, 2); err != nil {
		return nil, err
	}
	b.progress("failing peers", 0, 0)
	pauses, prefill, err := r.outlive(ctx, b.request(prompt, b.config.Context), lost, (*os.Process).Kill)
	for i, p := range pauses {
		figures = append(figures, Figure{
			Name: fmt.Sprintf("pause with stage %d of 6 killed after %d tokens", lost[i], prompt+p.tokens), Unit: "s", Gimbal: spread(p.longest.Seconds()),
		}.against("the prompt's prefill", []float64{prefill.Seconds()}).atMost(0.25))
	}
	return figures, err
}

// A pause is the longest wait for a token after a peer was lost, and how many had come before it.
type pause struct {
	victim  string
	longest time.Duration
	tokens  int
}

// outlive has one answer lose the peer that it uses at each of some stages in turn.
func (r *ring) outlive(ctx context.Context, request query.Request, lost []int, stop func(*os.Process) error) (pauses []pause, firstToken time.Duration, err error) {
	const afterwards = 5 // Without speculation, one token at most was on its way.
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	var mu sync.Mutex
	var arrivals []time.Time
	var answering sync.WaitGroup
	var answerErr error
	began, arrived := time.Now(), backoff.NewNudge()
	answering.Go(func() {
		defer finish()
		_, answerErr = r.client.Generate(ctx, request, func(int32) {
			mu.Lock()
			defer mu.Unlock()
			arrivals = append(arrivals, time.Now())
			arrived.Send()
		})
	})
	// await returns the arrivals once there are so many, or nil if the answer ends first.
	await := func(count int) []time.Time {
		for ok := true; ok; ok = backoff.Sleep(ctx, time.Hour, arrived) {
			mu.Lock()
			all := arrivals
			mu.Unlock()
			if len(all) >= count {
				return all
			}
		}
		return nil
	}
	victims, err := r.activePeers(ctx, lost)
	for i := range lost {
		var p pause
		if err == nil && await(1) != nil {
			p.victim = victims[i]
			err = stop(r.running[p.victim].Process)
		}
		struck := len(await(1))
		all := await(struck + afterwards)
		if err != nil || all == nil {
			finish()
			answering.Wait()
			return pauses, firstToken, errors.Join(errors.New("the answer ended before it had outlived a peer"), answerErr, err)
		}
		for i := struck; i < len(all); i++ {
			if gap := all[i].Sub(all[i-1]); gap > p.longest {
				p.longest, p.tokens = gap, i
			}
		}
		pauses, firstToken = append(pauses, p), all[0].Sub(began)
	}
	finish()
	answering.Wait()
	return pauses, firstToken, nil
}

// activePeers names the peer that has a session at each of some stages.
func (r *ring) activePeers(ctx context.Context, stages []int) ([]string, error) {
	names := make([]string, len(stages))
	// Status files lag, so the first look waits until they all describe this answer.
	for wait := time.Second; backoff.Sleep(ctx, wait, nil); wait = 100 * time.Millisecond {
		for name := range r.running {
			if status, err := node.ReadStatus(ctx, r.dir(name)); err == nil && status.Sessions > 0 && slices.Contains(stages, status.Stage) {
				names[slices.Index(stages, status.Stage)] = name
			}
		}
		if !slices.Contains(names, "") {
			return names, nil
		}
	}
	return nil, ctx.Err()
}
