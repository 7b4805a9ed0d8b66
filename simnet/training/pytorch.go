package training

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/builtin"
	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/internal/train/replica"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

//go:embed pytorch.py
var script string

// curveParts is how many stretches of steps two curves are compared over.
const curveParts = 50

// PyTorch is the same training in one process, on the same cores.
type PyTorch struct {
	Version string `json:"version"`
	Speed
	// The rest needs one holder a stage and f32. The gaps are the largest between the two curves, as a share of PyTorch's loss:
	// in any one step, and in the mean of any fiftieth of the steps.
	HeldOut float64 `json:"held_out,omitempty"`
	StepGap float64 `json:"step_gap,omitempty"`
	Gap     float64 `json:"gap,omitempty"`
}

type pytorchPlan struct {
	Threads     int               `json:"threads"`
	Optimiser   replica.Optimiser `json:"optimiser"`
	Length      int               `json:"length"`
	FirstLayers []int             `json:"first_layers"`
	// Sequences and Rates are each step's.
	Sequences []int     `json:"sequences"`
	Rates     []float64 `json:"rates"`
}

func (r *ring) comparesCurves() bool {
	return r.Python != "" && r.Holders == 1 && model.Quant(r.Quant) == model.F32
}

func checkPython(ctx context.Context, python string) error {
	if python == "" {
		return nil
	}
	const check = "import importlib.util as u; assert u.find_spec('torch') and u.find_spec('transformers')"
	if err := exec.CommandContext(ctx, python, "-c", check).Run(); err != nil {
		return fmt.Errorf("--pytorch needs a Python that has torch and transformers: %w", err)
	}
	return nil
}

func (r *ring) repeatInPyTorch(ctx context.Context, dir string) (*PyTorch, error) {
	r.Progress("training with PyTorch", 0, 0)
	c := r.swarm.Manifest.Config
	if c.Architecture != model.Llama || c.RopeScaling != nil || c.QKVBias || c.MLPBias {
		return nil, errors.New("--pytorch takes a Llama with no biases and plain RoPE")
	}
	if err := errors.Join(builtin.WriteShape(dir, c), r.writeSteps(dir), r.writeWeights(dir)); err != nil {
		return nil, err
	}
	var result struct {
		PyTorch
		Losses []float64
	}
	var complaint bytes.Buffer
	python := exec.CommandContext(ctx, r.Python, "-c", script, dir)
	python.Stderr = &complaint
	out, err := python.Output()
	if err != nil {
		return nil, fmt.Errorf("PyTorch failed (%w): %s", err, complaint.Bytes()[max(complaint.Len()-1000, 0):])
	}
	if err := json.Unmarshal(out, &result); err != nil {
		return nil, fmt.Errorf("reading PyTorch's result: %w", err)
	}
	if r.comparesCurves() {
		var ours []float64
		for _, step := range r.log.steps {
			ours = append(ours, step.Loss)
		}
		result.StepGap, result.Gap = largestGap(ours, result.Losses, 1), largestGap(ours, result.Losses, max(len(ours)/curveParts, 1))
	}
	return &result.PyTorch, nil
}

// largestGap compares the sums of two curves over each run of so many steps.
func largestGap(ours, theirs []float64, steps int) (gap float64) {
	for first := 0; first < len(ours); first += steps {
		var difference, sum float64
		for i := first; i < min(first+steps, len(ours)); i++ {
			difference, sum = difference+ours[i]-theirs[i], sum+theirs[i]
		}
		gap = max(gap, math.Abs(difference/sum))
	}
	return gap
}

// writeSteps reads the data again, as the trainer did. With several routes, a step is their minibatches together.
func (r *ring) writeSteps(dir string) error {
	settings := r.log.plan.Settings
	assets, err := os.ReadFile(folder.Dir(r.swarm.Dir(swarm.Name(0, 1))).Path(folder.Text))
	if err != nil {
		return err
	}
	codec, err := text.Load(assets)
	if err != nil {
		return err
	}
	data, err := corpus.OpenStream(r.Job.Data, codec, settings.Window, settings.Seed)
	if err != nil {
		return err
	}
	defer data.Close()
	plan := pytorchPlan{Threads: runtime.GOMAXPROCS(0), Optimiser: settings.Optimiser, Length: settings.Window - 1}
	for _, stage := range r.swarm.Manifest.Stages {
		plan.FirstLayers = append(plan.FirstLayers, stage.Layers.First)
	}
	var examples []corpus.Example
	for i, done := r.Holders-1, int64(0); i < len(r.log.steps); i += r.Holders {
		before := len(examples)
		for done < r.log.steps[i].Tokens {
			e, err := data.Next()
			if err != nil {
				return err
			}
			examples, done = append(examples, e), done+int64(len(e.Tokens)-1)
		}
		plan.Sequences, plan.Rates = append(plan.Sequences, len(examples)-before), append(plan.Rates, replica.Rate(settings.Rate, float64(done)/float64(settings.Tokens)))
	}
	encoded, err := json.Marshal(plan)
	return errors.Join(err, os.WriteFile(filepath.Join(dir, "plan.json"), encoded, 0o600),
		writeNumbers(filepath.Join(dir, "steps.i32"), padded(examples, plan.Length)),
		writeNumbers(filepath.Join(dir, "held_out.i32"), padded(data.HeldOut(publish.LastSample(settings.Tokens)), plan.Length)))
}

// padded gives each example a row of tokens and a row of targets.
func padded(examples []corpus.Example, length int) (rows []int32) {
	for _, e := range examples {
		s := train.NewSequence(e.Tokens, e.Learn)
		rows = append(append(rows, s.Tokens...), make([]int32, length-len(s.Tokens))...)
		rows = append(append(rows, s.Targets...), slices.Repeat([]int32{engine.NoTarget}, length-len(s.Targets))...)
	}
	return rows
}

// writeWeights gathers what no peer has: all the founders' weights, and the bridges, which rotation leaves as they were.
func (r *ring) writeWeights(dir string) error {
	if !r.comparesCurves() {
		return nil
	}
	m, weights := r.swarm.Manifest, map[string][]float32{}
	copies := make([]*attacker.Copy, len(m.Stages))
	for stage := range copies {
		name := swarm.Name(stage, 1)
		for _, t := range replica.Tensors(pretrain.PlaceOf(m, stage)) {
			weights[t.Source] = t.Of(r.drawn[name])
		}
		var err error
		if copies[stage], err = attacker.ReadCopy(r.swarm.Dir(name), func(string) (*engine.Stage, error) { return nil, nil }); err != nil {
			return err
		}
	}
	var bridges []float32
	for _, bridge := range attacker.Stitch(copies).Bridges {
		bridges = append(bridges, bridge.Data...)
	}
	tensors := testmodel.Unfolded(m.Config, func(name string) []float32 { return weights[name] })
	return errors.Join(testmodel.WriteSafetensors(filepath.Join(dir, "model.safetensors"), tensors), writeNumbers(filepath.Join(dir, "bridges.f32"), bridges))
}

func writeNumbers[T int32 | float32](path string, numbers []T) error {
	data, err := binary.Append(nil, binary.LittleEndian, numbers)
	return errors.Join(err, os.WriteFile(path, data, 0o600))
}
