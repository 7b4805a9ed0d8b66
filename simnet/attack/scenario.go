package attack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

const (
	// DefaultWindows is how many windows are scored.
	DefaultWindows = 2
	maxWindows     = 1024
	// DefaultWindow is how many tokens each has.
	DefaultWindow = 512
	minWindow     = 16
)

// scenarioOptions describes what is attacked. Every field but Progress has a default.
type scenarioOptions struct {
	Model string
	// TextFile is empty for text sampled from the model.
	TextFile        string
	Seed            uint64
	Windows, Window int
	// Blind is empty if no layer is blind.
	Blind       string
	SkipRefresh bool
	Layout      attacker.Layout
	Reach       attacker.Reach
	Progress    func(step string, done, total int64)
}

// A Scenario is the model, the text and the networks of one attack. It is for one goroutine.
type Scenario struct {
	Lab *attacker.Lab
	// Published is what the attack last had published, or nil.
	Published *manifest.Manifest

	options  scenarioOptions
	dir      string
	born     *born // or nil
	corpus   *corpus
	networks []*network
	base     publicBase
	chats    chats
	// temporary has the files and folders that were made for this scenario.
	temporary []string

	began, beganCPU       time.Duration
	overhead, overheadCPU time.Duration
	pauses                int
}

// openScenario fetches the model and reads the text. It starts no node.
func openScenario(ctx context.Context, o scenarioOptions) (*Scenario, error) {
	o.Model, o.Windows = cmp.Or(o.Model, publish.DefaultModel), cmp.Or(o.Windows, DefaultWindows)
	b, err := openBorn(&o)
	if err != nil {
		return nil, err
	}
	if o.Layout.Quant = cmp.Or(o.Layout.Quant, model.Q8_0); o.Blind == "" {
		o.Layout.Stages = cmp.Or(o.Layout.Stages, publish.DefaultStages)
	}
	if o.Windows < 1 || o.Windows > maxWindows {
		return nil, fmt.Errorf("--windows must be from 1 to %d", maxWindows)
	}
	if o.Window = cmp.Or(o.Window, DefaultWindow); o.Window < minWindow {
		return nil, fmt.Errorf("--window must be at least %d", minWindow)
	}
	if tokens, err := parseSmallModel(o.Model); err != nil {
		return nil, err
	} else if tokens > 0 {
		return openSmall(ctx, o, tokens)
	}
	s := &Scenario{options: o, born: b}
	config, codec, err := s.openModel(ctx)
	if err != nil {
		return nil, err
	}
	window := min(o.Window, config.Context-1) // A prompt must leave room for an answer.
	pool := engine.NewPool(0)
	if s.corpus, err = s.openCorpus(config, codec, window, pool); err != nil {
		pool.Close()
		return nil, err
	}
	s.Lab = &attacker.Lab{
		Config: config, Window: window, Stages: o.Layout.Stages, Quant: o.Layout.Quant, Pool: pool,
		Rand: rand.New(rand.NewPCG(o.Seed, 1)), Progress: o.Progress, Start: s.start, Public: s.public, Answers: s.answers, Organise: s.organise,
	}
	if b != nil {
		s.Lab.Born = &attacker.Birth{EntryLayers: b.manifest.Stages[0].Layers.Len(), Batch: b.Batch}
	}
	s.began, s.beganCPU = clocks()
	return s, nil
}

func (s *Scenario) openModel(ctx context.Context) (config model.Config, _ *text.Codec, err error) {
	if s.born != nil {
		return s.born.manifest.Config, s.born.codec, nil
	}
	o := s.options
	if s.dir, err = hub.Fetch(ctx, o.Model, o.Progress, func(_ string, config model.Config) error { return o.checkCut(config) }); err != nil {
		return config, nil, err
	}
	checkpoint, err := model.Open(s.dir)
	if err != nil {
		return config, nil, err
	}
	if err := cmp.Or(checkpoint.Close(), o.checkCut(checkpoint.Config)); err != nil {
		return config, nil, err
	}
	codec, err := text.Open(s.dir)
	return checkpoint.Config, codec, err
}

// checkCut refuses a ring that the model cannot make, before any long work. Publishing checks a layout with blind layers.
func (o scenarioOptions) checkCut(config model.Config) (err error) {
	if o.Blind == "" {
		_, err = model.Cut(config, o.Layout.Stages, o.Layout.EntryLayers)
	}
	return err
}

func clocks() (wall, cpu time.Duration) { return time.Duration(time.Now().UnixNano()), CPUTime() }

// pauseClocks stops the attacker's clocks until the returned function is called.
func (s *Scenario) pauseClocks() (resume func()) {
	wall, cpu := clocks()
	s.pauses++
	return func() {
		if s.pauses--; s.pauses == 0 {
			wallNow, cpuNow := clocks()
			s.overhead, s.overheadCPU = s.overhead+wallNow-wall, s.overheadCPU+cpuNow-cpu
		}
	}
}

// spent returns the attacker's time so far, without publishing, starting nodes, making text or scoring.
func (s *Scenario) spent() (wall, cpu time.Duration) {
	wall, cpu = clocks()
	return wall - s.began - s.overhead, cpu - s.beganCPU - s.overheadCPU
}

// Close closes every network.
func (s *Scenario) Close() (err error) {
	for _, n := range s.networks {
		err = errors.Join(err, n.Close())
	}
	if author := s.corpus.author; author.model != nil {
		author.model.Close()
	}
	err = errors.Join(err, s.base.close())
	s.Lab.Pool.Close()
	for _, path := range s.temporary {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}
