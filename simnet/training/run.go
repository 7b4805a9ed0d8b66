package training

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/simnet/attack"
)

// A moment is the clocks at the end of a step.
type moment struct {
	tokens int64
	wall   time.Time
	cpu    time.Duration
}

// A runLog keeps a run's events. Work that was lost is dropped from it.
type runLog struct {
	plan        pretrain.Plan
	steps       []pretrain.Event
	curve       []attack.Sample
	warnings    []string
	findings    []string // those warnings that can accuse a holder
	first, last moment
	// bytes were sent between the first step and the last.
	bytes int64
}

func (r *ring) hear(e pretrain.Event) {
	switch l := &r.log; e.Kind {
	case pretrain.Began:
		l.plan = *e.Plan
	case pretrain.Stepped:
		for len(l.steps) > 0 && l.steps[len(l.steps)-1].Tokens >= e.Tokens {
			l.steps = l.steps[:len(l.steps)-1]
		}
		l.steps, l.last = append(l.steps, e), moment{e.Tokens, time.Now(), attack.CPUTime()}
		if l.bytes += r.sent(); l.first.tokens == 0 {
			l.first, l.bytes = l.last, 0
		}
		r.Progress("training", e.Tokens, l.plan.Tokens)
	case pretrain.Measured:
		l.curve = append(slices.DeleteFunc(l.curve, func(s attack.Sample) bool { return s.Tokens >= e.Tokens }), attack.Sample{Tokens: e.Tokens, Loss: e.Loss})
	case pretrain.Warned, pretrain.Waiting:
		if l.warnings = append(l.warnings, e.Text); e.Round == 0 {
			l.findings = append(l.findings, e.Text)
		}
		r.Progress(e.Text, 0, 0)
	}
}

func (r *ring) train(ctx context.Context) (run Run, err error) {
	var result pretrain.Result
	err = r.run(ctx, 0, func() error {
		ctx, stop := context.WithCancel(ctx)
		churned := make(chan error)
		go func() {
			err := r.churn(ctx, &run.Replaced)
			if err != nil {
				stop()
			}
			churned <- err
		}()
		err := r.swarm.WithPublisher(ctx, func(p *publish.Publisher) (err error) {
			result, err = p.Train(ctx, r.Job, r.hear)
			return err
		})
		stop()
		return errors.Join(<-churned, err)
	})
	if err != nil {
		return run, err
	}
	l := &r.log
	timed := float64(l.last.tokens - l.first.tokens)
	if timed <= 0 {
		return run, fmt.Errorf("a run of one step cannot be timed; give more than %d --tokens", l.plan.Batch)
	}
	run.History = attack.History{Tokens: result.Tokens, Window: l.plan.Window, Batch: l.plan.Batch, HeldOut: result.HeldOut, Curve: l.curve}
	run.Speed = Speed{timed / l.last.wall.Sub(l.first.wall).Seconds(), timed / (l.last.cpu - l.first.cpu).Seconds()}
	run.Weights, run.Rounds, run.Retried, run.Warnings = l.plan.Weights, result.Rounds, result.Retried, l.warnings
	run.BytesARound = float64(result.Averaged) / float64(max(result.Rounds, 1))
	// The last round follows the last step.
	run.BytesAToken = (float64(l.bytes) - run.BytesARound*float64(result.Rounds-1)) / timed
	run.Workers, err = r.workers(result)
	return run, err
}

func (r *ring) workers(result pretrain.Result) (workers []Worker, _ error) {
	contributions, err := r.swarm.Contributions(r.peers)
	if err != nil {
		return nil, err
	}
	for _, p := range r.peers {
		id, err := peer.Decode(p.ID)
		if err != nil {
			return nil, err
		}
		w := Worker{Name: p.Name, Cheats: r.cheats(p.Name), Accepted: result.Accepted[id], Rejected: result.Rejected[id]}
		w.Named = slices.ContainsFunc(r.log.findings, func(text string) bool { return strings.Contains(text, p2p.Short(id)) })
		for _, c := range contributions {
			if c.Peer == id {
				w.Credits, w.Named = w.Credits+c.Amount, w.Named || len(c.Flags) > 0
			}
		}
		workers = append(workers, w)
	}
	return workers, nil
}
