// Package training pretrains a model on real peers on loopback, and measures the run: with cheats, with churn, over slow lines, and beside PyTorch.
package training

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/builtin"
	"github.com/gimbal/gimbal/internal/train/diloco"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/simnet/attack"
)

// DefaultStages gives each of the built-in model's layers a stage.
const DefaultStages = 4

// Options describes a run. Only Job.Data and Job.Tokens are required.
type Options struct {
	Job pretrain.Job
	// Model gives the shape and the tokenizer. Empty is the built-in model.
	Model string
	Quant string
	// Holders is how many each stage has, the entry's too, and Threads how many each of them uses.
	Stages, Holders, Threads int
	// Cheats is how many holders of stage 1 send changes of the kind Cheat.
	Cheat  string
	Cheats int
	// Churn is the time between two holders' deaths.
	Churn time.Duration
	// With a Delay, which is one way, or a limit on what each peer sends, the run is made again over such lines.
	Delay    time.Duration
	Megabits float64
	// Python has torch and transformers, and repeats the run.
	Python string
	// Save is a new folder in which the publication stays, for attacks.
	Save     string
	Progress func(step string, done, total int64)
}

// A Report is what was measured.
type Report struct {
	Model   string `json:"model"`
	Quant   string `json:"quant"`
	Stages  int    `json:"stages"`
	Holders int    `json:"holders"`
	Cheat   string `json:"cheat,omitempty"`
	Cores   int    `json:"cores"`
	Run
	Rotation Rotation `json:"rotation"`
	// Slowed is the same run over slow lines.
	Slowed  *Run     `json:"slowed,omitempty"`
	PyTorch *PyTorch `json:"pytorch,omitempty"`
}

// A Run is one model's training.
type Run struct {
	attack.History
	Weights int64 `json:"weights"`
	Speed
	// BytesAToken counts all that peers sent while they trained, but for the changes that were averaged.
	BytesAToken float64 `json:"bytes_a_token"`
	BytesARound float64 `json:"bytes_a_round"`
	Rounds      int     `json:"rounds"`
	// Retried counts minibatches, and Replaced holders.
	Retried  int      `json:"retried"`
	Replaced int      `json:"replaced"`
	Workers  []Worker `json:"workers"`
	Warnings []string `json:"warnings"`
}

// Speed covers the steps after the first, with averaging, saving and measuring.
type Speed struct {
	TokensASecond    float64 `json:"tokens_a_second"`
	TokensACPUSecond float64 `json:"tokens_a_cpu_second"`
}

// A Worker is one holder's part in a run.
type Worker struct {
	Name   string `json:"name"`
	Cheats bool   `json:"cheats"`
	// Accepted and Rejected are tokens, and Credits is what the entries' ledgers give it.
	Accepted int64  `json:"accepted"`
	Rejected int64  `json:"rejected"`
	Credits  uint64 `json:"credits"`
	// Named says that a warning or a ledger has accused it. An unpaid round accuses nobody.
	Named bool `json:"named"`
}

func (o *Options) settle() error {
	o.Stages, o.Holders, o.Cheat = cmp.Or(o.Stages, DefaultStages), cmp.Or(o.Holders, 1), strings.ToLower(strings.TrimSpace(o.Cheat))
	if o.Progress == nil {
		o.Progress = func(string, int64, int64) {}
	}
	if o.Cheat != "" {
		o.Cheats = cmp.Or(o.Cheats, 1)
	}
	quant, err := model.ParseQuant(cmp.Or(o.Quant, string(model.Q8_0)))
	switch o.Quant = string(quant); {
	case o.Job.Data == "" || o.Job.Tokens < 1:
		return errors.New("say what to train on and for how long, with --data and --tokens")
	case o.Stages < 2 || o.Holders < 1 || o.Holders > diloco.MaxHolders:
		return fmt.Errorf("--stages is at least 2, and --holders from 1 to %d", diloco.MaxHolders)
	case o.Cheats != 0 && !slices.Contains(CheatKinds(), o.Cheat):
		return fmt.Errorf("--cheat is one of %s", strings.Join(CheatKinds(), ", "))
	case o.Cheats < 0 || o.Cheats >= o.Holders:
		return errors.New("--holders must be more than --cheats, so that the stage has an honest one")
	case o.Churn < 0 || o.Churn > 0 && o.Holders < 2:
		return errors.New("--churn needs at least 2 --holders, since a stage dies with its last")
	case o.Delay < 0 || !(o.Megabits >= 0):
		return errors.New("--delay and --megabits cannot be negative")
	}
	// Peers on one machine take turns on its cores.
	o.Threads = cmp.Or(o.Threads, max(runtime.GOMAXPROCS(0)/(o.Stages*o.Holders), 1))
	return err
}

// Measure trains a model from nothing.
func Measure(ctx context.Context, o Options) (_ *Report, err error) {
	if err := o.settle(); err != nil {
		return nil, err
	}
	if files, _ := os.ReadDir(o.Save); len(files) > 0 {
		return nil, fmt.Errorf("%s is not empty; give --save a new folder", o.Save)
	}
	root, err := os.MkdirTemp("", "simnet-train-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	r := &Report{Model: cmp.Or(o.Model, "built-in"), Quant: o.Quant, Stages: o.Stages, Holders: o.Holders, Cheat: o.Cheat, Cores: runtime.GOMAXPROCS(0)}
	if o.Model == "" {
		o.Model = filepath.Join(root, "builtin")
		if err := builtin.Write(o.Model); err != nil {
			return nil, err
		}
	}
	if err := checkPython(ctx, o.Python); err != nil {
		return nil, err
	}
	direct := newRing(o, cmp.Or(o.Save, filepath.Join(root, "direct")))
	if r.Run, err = direct.train(ctx); err != nil {
		return nil, err
	}
	if err := r.Save(direct.out); err != nil {
		return nil, err
	}
	if o.Python != "" {
		if r.PyTorch, err = direct.repeatInPyTorch(ctx, filepath.Join(root, "pytorch")); err != nil {
			return nil, err
		}
	}
	if o.Delay > 0 || o.Megabits > 0 {
		slowed, err := newRing(o, filepath.Join(root, "slowed")).trainSlowed(ctx)
		if r.Slowed = &slowed; err != nil {
			return nil, err
		}
	}
	r.Rotation, err = newRing(o, filepath.Join(root, "idle")).measureRotation(ctx, r.Run)
	return r, err
}
