// Package scenario is the defender's side of an attack: it publishes the model, runs its nodes, and scores the attacker.
// The true bridges and the scored text never leave it.
package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/cputime"
	"github.com/gimbal/gimbal/simnet/internal/small"
)

const (
	// DefaultWindows is how many windows are scored.
	DefaultWindows = 2
	maxWindows     = 1024
	windowTokens   = 512
)

// Options describes what is attacked. Every field but Progress has a default.
type Options struct {
	Model string
	// TextFile is empty for text sampled from the model.
	TextFile string
	Seed     uint64
	Windows  int
	Layout   attack.Layout
	Reach    attack.Reach
	Progress func(step string, done, total int64)
}

// A Scenario is one attack's surroundings. It is for one goroutine.
type Scenario struct {
	Lab *attack.Lab
	// Published is what the attack last had published, or nil.
	Published *manifest.Manifest

	options  Options
	dir      string
	corpus   *corpus
	networks []*network
	// temporary is the folder of a model that was made for this scenario, if any.
	temporary string

	began, beganCPU       time.Duration
	overhead, overheadCPU time.Duration
	excused               int
}

// Open fetches the model and reads the text. It starts no node.
func Open(ctx context.Context, o Options) (*Scenario, error) {
	o.Model, o.Windows = cmp.Or(o.Model, publish.DefaultModel), cmp.Or(o.Windows, DefaultWindows)
	o.Layout.Stages, o.Layout.Quant = cmp.Or(o.Layout.Stages, publish.DefaultStages), cmp.Or(o.Layout.Quant, model.Q8_0)
	if o.Windows < 1 || o.Windows > maxWindows {
		return nil, fmt.Errorf("--windows must be from 1 to %d", maxWindows)
	}
	if tokens, err := small.Parse(o.Model); err != nil {
		return nil, err
	} else if tokens > 0 {
		return openSmall(ctx, o, tokens)
	}
	dir, err := hub.Fetch(ctx, o.Model, o.Progress, func(_ string, config model.Config) error {
		_, err := model.Cut(config, o.Layout.Stages, o.Layout.EntryLayers)
		return err
	})
	if err != nil {
		return nil, err
	}
	checkpoint, err := model.Open(dir)
	if err != nil {
		return nil, err
	}
	config := checkpoint.Config
	if err := checkpoint.Close(); err != nil {
		return nil, err
	}
	if _, err := model.Cut(config, o.Layout.Stages, o.Layout.EntryLayers); err != nil {
		return nil, err
	}
	s := &Scenario{options: o, dir: dir}
	window := min(windowTokens, config.Context-1) // A prompt must leave room for an answer.
	pool := engine.NewPool(0)
	if s.corpus, err = openCorpus(o, dir, config, window, pool); err != nil {
		pool.Close()
		return nil, err
	}
	s.Lab = &attack.Lab{
		Config: config, Window: window, Stages: o.Layout.Stages, Quant: o.Layout.Quant, Pool: pool,
		Rand: rand.New(rand.NewPCG(o.Seed, 1)), Progress: o.Progress, Start: s.start,
	}
	if base, ok := strings.CutSuffix(o.Model, "-Instruct"); ok {
		s.Lab.Base = base
	}
	s.began, s.beganCPU = clocks()
	return s, nil
}

func clocks() (wall, cpu time.Duration) { return time.Duration(time.Now().UnixNano()), cputime.Used() }

// excuse stops the attacker's clocks until the returned function is called.
func (s *Scenario) excuse() (resume func()) {
	wall, cpu := clocks()
	s.excused++
	return func() {
		if s.excused--; s.excused == 0 {
			wallNow, cpuNow := clocks()
			s.overhead, s.overheadCPU = s.overhead+wallNow-wall, s.overheadCPU+cpuNow-cpu
		}
	}
}

// Spent returns the attacker's time so far, without publishing, starting nodes, making text or scoring.
func (s *Scenario) Spent() (wall, cpu time.Duration) {
	wall, cpu = clocks()
	return wall - s.began - s.overhead, cpu - s.beganCPU - s.overheadCPU
}

// Close closes every network.
func (s *Scenario) Close() (err error) {
	for _, n := range s.networks {
		err = errors.Join(err, n.Close())
	}
	if author := s.corpus.author; author != nil && author.model != nil {
		author.model.Close()
	}
	s.Lab.Pool.Close()
	return errors.Join(err, os.RemoveAll(s.temporary))
}
