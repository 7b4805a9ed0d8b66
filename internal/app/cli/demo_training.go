package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/app/web"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model/builtin"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

const (
	maxSamples        = 20
	sampleTokens      = 100
	sampleTemperature = 0.7
)

// A demoTraining is the run of `demo --untrained`.
type demoTraining struct {
	cmd *cobra.Command
	job pretrain.Job

	mu       sync.Mutex
	progress *trainProgress
	shown    web.Training
}

func newDemoTraining(cmd *cobra.Command, o *publish.Options) *demoTraining {
	t, flags := &demoTraining{cmd: cmd, shown: web.Training{Samples: []web.Sample{}}}, cmd.Flags()
	flags.BoolVar(&o.Untrained, "untrained", false, "first train the model from nothing, on --data for --tokens; with no --model, it is a small built-in one")
	flags.StringVar(&t.job.Data, "data", "", "with --untrained, the `FILE` or folder to train on")
	flags.Var((*console.TokenCount)(&t.job.Tokens), "tokens", "with --untrained, train on `N` tokens, such as 1500000 or 1.5M")
	flags.StringVar(&t.job.Optimiser, "optimiser", "", "with --untrained, `NAME` is adamw or muon (default: adamw)")
	return t
}

// prepare chooses the model, and returns what sets this data's publication apart from others of it.
func (t *demoTraining) prepare(o *publish.Options, dir string) (suffix string, err error) {
	flags := t.cmd.Flags()
	if !o.Untrained {
		if slices.ContainsFunc([]string{"data", "tokens", "optimiser"}, func(name string) bool { return console.IsTyped(flags.Lookup(name)) }) {
			err = errors.New("--data, --tokens and --optimiser are for training from nothing; add --untrained")
		}
		return "", err
	}
	if t.job.Data == "" || t.job.Tokens == 0 {
		return "", errors.New("--untrained needs --data and --tokens, such as --data plays.txt --tokens 1.5M")
	}
	path, _ := filepath.Abs(t.job.Data) // Stat fails too, if it does.
	info, err := os.Stat(path)
	if err != nil {
		return "", fmt.Errorf("--data: %w", err)
	}
	if !flags.Changed("model") {
		o.Model = filepath.Join(dir, "byte-llama")
		if _, missing := os.Stat(o.Model); missing != nil { // Writing it again would make it another model.
			err = builtin.Write(o.Model)
		}
	}
	t.progress, t.shown.Total = newTrainProgress(t.cmd.ErrOrStderr()), t.job.Tokens
	identity := sha256.Sum256(fmt.Appendln(nil, path, info.Size(), t.job.Tokens, t.job.Optimiser))
	return fmt.Sprintf("-untrained-%x", identity[:4]), err
}

// start trains in the background, if there is any training, until stop returns.
func (t *demoTraining) start(ctx context.Context, s *swarm.Swarm, sampler *client.Client) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	if s.Manifest.Untrained {
		running.Go(func() {
			if _, err := t.run(ctx, s, sampler); err != nil && ctx.Err() == nil {
				console.Printf(t.cmd.ErrOrStderr(), "Training has stopped: %s\n", printable.Text(err.Error()))
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// run trains to the end, and returns the held-out loss. sampler, unless nil, asks each release for some text.
func (t *demoTraining) run(ctx context.Context, s *swarm.Swarm, sampler *client.Client) (float64, error) {
	var sampling sync.WaitGroup
	defer sampling.Wait()
	var result pretrain.Result
	err := s.WithPublisher(ctx, func(p *publish.Publisher) (err error) {
		p.Relearn = s.Addrs
		result, err = p.Train(ctx, t.job, func(e pretrain.Event) {
			if t.note(e); e.Kind == pretrain.Released && sampler != nil {
				sampling.Go(func() { t.sample(ctx, sampler, e.Tokens) })
			}
		})
		return err
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.progress.clear(); err != nil {
		t.shown.Error = err.Error()
		return 0, err
	}
	t.shown.Done, t.shown.Tokens, t.shown.Waiting = true, result.Tokens, ""
	if sampler != nil && len(t.progress.result.Releases) == 0 { // An earlier run had finished.
		sampling.Go(func() { t.sample(ctx, sampler, result.Tokens) })
	}
	console.Printf(t.cmd.ErrOrStderr(), "Trained from nothing, to a held-out loss of %.3f.\n", result.HeldOut)
	return result.HeldOut, nil
}

func (t *demoTraining) note(e pretrain.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch t.progress.show(e); e.Kind {
	case pretrain.Stepped:
		t.shown.Tokens, t.shown.Waiting = e.Tokens, ""
	case pretrain.Waiting:
		t.shown.Waiting = "Training waits: " + e.Text + "."
	}
}

func (t *demoTraining) sample(ctx context.Context, c *client.Client, tokens int64) {
	c = c.Current(ctx)
	prompt, _ := c.Codec.Encode("\n") // The entry refuses an empty one.
	request := query.Request{Prompt: prompt, MaxTokens: sampleTokens, Sampling: sample.Defaults(c.Codec.Sampling(), sampleTemperature)}
	reply, err := c.Complete(ctx, client.Question{Request: request, Raw: true}, func(client.Piece) error { return nil })
	if err != nil { // The page shows that the ring is broken.
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	kept := t.shown.Samples[max(len(t.shown.Samples)+1-maxSamples, 0):]
	t.shown.Samples = append(slices.Clip(kept), web.Sample{Tokens: tokens, Revision: reply.Revision.Number, Text: reply.Text})
}

// snapshot is nil if the demo trains nothing.
func (t *demoTraining) snapshot() *web.Training {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.progress == nil {
		return nil
	}
	pairs := func(points []lossPoint) [][2]float64 {
		all := make([][2]float64, len(points))
		for i, p := range points {
			all[i] = [2]float64{float64(p.Tokens), p.Loss}
		}
		return all
	}
	shown := t.shown
	shown.Losses, shown.HeldOut = pairs(t.progress.result.Losses), pairs(t.progress.result.HeldOut)
	return &shown
}
