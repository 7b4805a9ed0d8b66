// Package attack runs an attack on a swarm of real nodes. It plays the defender: it publishes the model, runs the nodes,
// and scores the attacker. The true bridges and the scored text never leave it. The attacks are in package methods.
package attack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/methods"
)

// Options describes what is attacked. Every field has a default.
type Options struct {
	// Model is a Hugging Face name or a folder, or small:TOKENS for a small model that is first trained on the text.
	// It may also be what `simnet train --save` left, whose text's last tenth is scored.
	Model string
	// Text is a file, whose start is scored and whose rest the attacker may use. Without one, the model writes the text.
	Text string
	// Seed fixes the text and the attacker's choices. The swarm's secrets are drawn afresh, as a real one's are.
	Seed uint64
	// Windows is how many windows are scored, and Window how many tokens each has.
	Windows, Window int
	// Base is the public model from which this one was fine-tuned, or NoBase. By default it is the model's name without "-Instruct".
	Base string
	// Stages, EntryLayers and Quant are as for `peernode publish`. An attack that sweeps one ignores it.
	Stages, EntryLayers int
	Quant               string
	// Blind is as for `peernode publish`. The layers make one blind stage, and the attack is then on its seats.
	Blind string
	// SkipRefresh plants a bug: the seats' holders go from epoch to epoch with their shares unchanged.
	SkipRefresh bool
	// Settings are the attack's own, by the names that List gives.
	Settings map[string]string
	// Progress, unless nil, hears how far a step has come. The total is 0 if it is unknown.
	Progress func(step string, done, total int64)
}

// An Info describes an attack.
type Info struct {
	Name string
	// Attacker completes the sentence "The attacker ...".
	Attacker string
	// Model is what it attacks by default.
	Model    string
	Settings []Setting
}

// A Setting is one of an attack's own flags. A list is written with commas.
type Setting struct {
	Name, Usage, Default string
	// Switch marks one that is "true" or "false".
	Switch bool
}

// A Result is what an attack cost and gained.
type Result struct {
	Attack   string `json:"attack"`
	Attacker string `json:"attacker"`
	Finding  string `json:"finding"`
	Model    string `json:"model"`
	Quant    string `json:"quant"`
	// Text is the file's name, or empty if the model wrote the text.
	Text string `json:"text"`
	Seed uint64 `json:"seed"`
	// Stages is how many were published, and Windows how many were scored.
	Stages  int `json:"stages"`
	Windows int `json:"windows"`
	Window  int `json:"window"`
	// Blind and SkipRefresh are as they were given.
	Blind       string `json:"blind,omitempty"`
	SkipRefresh bool   `json:"skip_refresh,omitempty"`
	// Base is the attacker's public model, if it had one.
	Base string `json:"base,omitempty"`
	// Settings are those that were given.
	Settings map[string]string `json:"settings,omitempty"`
	// The perplexities are on the same windows, which the attacker never had. AttackedPerplexity is the least among
	// the points that are not controls. For read-prompt it is that of the other client's tokens, given their states.
	IntactPerplexity   float64 `json:"intact_perplexity"`
	AttackedPerplexity float64 `json:"attacked_perplexity"`
	// Tokens is how many the attacker used for that result.
	Tokens int `json:"tokens"`
	// Gain is nil unless there is a base, and the attack makes a model.
	Gain *Gain `json:"gain,omitempty"`
	// Cost is nil unless the model was trained in the ring.
	Cost *Cost `json:"cost,omitempty"`
	// Seconds and CPUSeconds are the attacker's, for the whole sweep. They leave out publishing and scoring.
	Seconds    float64 `json:"seconds"`
	CPUSeconds float64 `json:"cpu_seconds"`
	// RunSeconds and RunCPUSeconds leave out nothing.
	RunSeconds    float64          `json:"run_seconds"`
	RunCPUSeconds float64          `json:"run_cpu_seconds"`
	Points        []attacker.Point `json:"points"`
}

// List lists the attacks that Run can run.
func List() (infos []Info) {
	for _, a := range methods.All() {
		infos = append(infos, Describe(a))
	}
	return infos
}

// Describe returns an attack's name and settings.
func Describe(a attacker.Method) Info {
	info := Info{Name: a.Name, Attacker: a.Attacker, Model: cmp.Or(a.Model, publish.DefaultModel)}
	flags := pflag.NewFlagSet(a.Name, pflag.ContinueOnError)
	if a.Setup != nil { // An attack may be for seats alone.
		a.Setup(flags)
	}
	flags.VisitAll(func(f *pflag.Flag) {
		info.Settings = append(info.Settings, Setting{f.Name, f.Usage, strings.Trim(f.DefValue, "[]"), f.Value.Type() == "bool"})
	})
	return info
}

// Run runs one of the attacks that List lists.
func Run(ctx context.Context, name string, o Options) (*Result, error) {
	for _, a := range methods.All() {
		if a.Name == name {
			return RunMethod(ctx, a, o)
		}
	}
	return nil, fmt.Errorf("there is no attack named %q; choose from %s", name, strings.Join(methods.Names(), ", "))
}

// RunMethod starts a swarm of real nodes on loopback, and attacks it with only what that attacker could have.
func RunMethod(ctx context.Context, a attacker.Method, o Options) (_ *Result, err error) {
	run, err := setUp(a, o)
	if err != nil {
		return nil, err
	}
	o.Model = cmp.Or(o.Model, a.Model)
	began, beganCPU := time.Now(), CPUTime()
	s, err := o.Open(ctx, a.Reach)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := s.findBase(ctx, o.Base, !a.NoAncestor); err != nil {
		return nil, err
	}
	outcome, err := run(ctx, s.Lab)
	if err != nil {
		return nil, err
	}
	if s.Published == nil {
		return nil, fmt.Errorf("%s attacked nothing: it must call Lab.Start", a.Name)
	}
	wall, cpu := s.spent()
	r := &Result{
		Attack: a.Name, Attacker: a.Attacker, Finding: outcome.Finding,
		Quant: string(s.Lab.Quant), Seed: o.Seed, Settings: o.Settings, Base: s.Lab.Base, Blind: o.blind(), SkipRefresh: o.SkipRefresh,
		Stages: len(s.Published.Stages), Windows: cmp.Or(o.Windows, DefaultWindows), Window: s.Lab.Window,
		Points: outcome.Points, IntactPerplexity: outcome.Intact, Seconds: wall.Seconds(), CPUSeconds: cpu.Seconds(),
	}
	if r.Blind != "" && a.OnSeats != nil {
		r.Attacker = "holds every seat of a blind stage in turn"
	}
	r.Model, r.Text = o.Names()
	best := attacker.Best(outcome.Points)
	r.AttackedPerplexity, r.Tokens = best.Perplexity, best.Tokens
	if s.born != nil {
		s.born.addCost(r)
	}
	if a.Name != methods.Yardstick {
		if err := s.measureGain(ctx, r); err != nil {
			return nil, err
		}
	}
	if r.Blind != "" && a.OnSeats != nil && r.Stages > 1 {
		r.Finding += " Only the seats were attacked. The ordinary stages are as exposed as they are without --blind."
	}
	r.RunSeconds, r.RunCPUSeconds = time.Since(began).Seconds(), (CPUTime() - beganCPU).Seconds()
	return r, nil
}

func setUp(a attacker.Method, o Options) (attacker.Run, error) {
	switch blind := o.blind() != ""; {
	case o.SkipRefresh && !blind:
		return nil, errors.New("only a blind stage is refreshed, so --skip-refresh needs --blind")
	case blind && a.NotOnSeats != "":
		return nil, fmt.Errorf("%s does not apply to a blind stage: %s", a.Name, a.NotOnSeats)
	case blind && a.OnSeats != nil && len(o.Settings) > 0:
		return nil, fmt.Errorf("--%s is for the attack on a ring; with --blind, --window sets how many tokens are sent", slices.Sorted(maps.Keys(o.Settings))[0])
	case blind && a.OnSeats != nil:
		return a.OnSeats, nil
	case a.Setup == nil:
		return nil, fmt.Errorf("the attack %q has no Setup, so it needs --blind and an OnSeats", a.Name)
	}
	flags := pflag.NewFlagSet(a.Name, pflag.ContinueOnError)
	run := a.Setup(flags)
	for setting, value := range o.Settings {
		if err := flags.Set(setting, strings.ReplaceAll(strings.TrimSpace(value), ", ", ",")); err != nil {
			return nil, err
		}
	}
	return run, nil
}

// blind is empty if no layer is blind.
func (o Options) blind() string {
	if (publish.Options{Blind: o.Blind}).IsBlind() {
		return o.Blind
	}
	return ""
}

// Names returns how a report names the model and the text.
func (o Options) Names() (model, text string) {
	if o.Text != "" {
		text = filepath.Base(o.Text)
	}
	return cmp.Or(o.Model, publish.DefaultModel), text
}

// Open prepares the model and the text for an attacker with the given reach. The caller closes the scenario.
func (o Options) Open(ctx context.Context, reach attacker.Reach) (*Scenario, error) {
	quant, err := model.ParseQuant(cmp.Or(o.Quant, string(model.Q8_0)))
	if err != nil {
		return nil, err
	}
	if o.Progress == nil {
		o.Progress = func(string, int64, int64) {}
	}
	return openScenario(ctx, scenarioOptions{
		Model: o.Model, TextFile: o.Text, Seed: o.Seed, Windows: o.Windows, Window: o.Window, Blind: o.blind(), SkipRefresh: o.SkipRefresh, Reach: reach, Progress: o.Progress,
		Layout: attacker.Layout{Stages: o.Stages, EntryLayers: o.EntryLayers, Quant: quant},
	})
}
