// Package peft writes a low-rank adapter as Hugging Face's peft library reads it.
package peft

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/model"
)

// The files of an adapter's folder.
const (
	ConfigFile  = "adapter_config.json"
	WeightsFile = "adapter_model.safetensors"
)

// peft keeps the model that it wraps under this name.
const prefix = "base_model.model."

// Factors make a matrix W act as W + B A. A has rank rows and B rank columns, both row-major.
type Factors struct{ A, B []float32 }

// An Adapter changes a model. Its maps are keyed by the names of Config.Tensors, and its rows are in transformers' order.
type Adapter struct {
	Config model.Config
	// Base is the model's name, with any "@revision", or its path.
	Base     string
	Rank     int
	Matrices map[string]Factors
	// Norms replace the model's own scales.
	Norms map[string][]float32
}

type config struct {
	Type     string   `json:"peft_type"`
	Task     string   `json:"task_type"`
	Base     string   `json:"base_model_name_or_path"`
	Revision string   `json:"revision,omitempty"`
	Rank     int      `json:"r"`
	Alpha    int      `json:"lora_alpha"` // peft scales B A by Alpha/Rank
	Dropout  float64  `json:"lora_dropout"`
	Bias     string   `json:"bias"`
	Targets  []string `json:"target_modules"`
	Replaced []string `json:"modules_to_save"`
	Frozen   bool     `json:"inference_mode"`
}

// Write makes dir if need be, and writes the config last, so that a folder which has one is whole.
func (a Adapter) Write(dir string) error {
	weights, rank := a.Config.Weights(), a.Rank
	for _, weight := range weights {
		rank = max(rank, a.Rank*len(weight.Parts))
	}
	c := config{Type: "LORA", Task: "CAUSAL_LM", Base: a.Base, Rank: rank, Alpha: rank, Bias: "none", Frozen: true}
	if !filepath.IsAbs(a.Base) {
		c.Base, c.Revision, _ = strings.Cut(a.Base, "@")
	}
	var file safetensors
	targets := map[string]bool{}
	for _, weight := range weights {
		t, module := weight.Parts[0], strings.TrimSuffix(weight.Name, ".weight")
		if scale, ok := a.Norms[t.Name]; ok {
			stored := slices.Clone(scale)
			for i := range stored {
				stored[i] -= a.Config.NormOffset(t.Name)
			}
			file.add(prefix+weight.Name, stored, t.Rows)
			c.Replaced = append(c.Replaced, module)
		}
		if _, ok := a.Matrices[t.Name]; !ok {
			continue
		}
		f := a.join(weight, rank)
		file.add(prefix+module+".lora_A.weight", f.A, rank, t.Cols)
		file.add(prefix+module+".lora_B.weight", f.B, weight.Shape[0], rank)
		if !a.Config.IsMixture() { // There the short name would match the experts' matrices too.
			module = module[strings.LastIndex(module, ".")+1:]
		}
		targets[module] = true
	}
	c.Targets = slices.Sorted(maps.Keys(targets))
	data, err := file.encode()
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err == nil {
		err = atomicfile.Write(filepath.Join(dir, WeightsFile), data, 0o600)
	}
	if err != nil {
		return err
	}
	return atomicfile.WriteJSON(filepath.Join(dir, ConfigFile), c)
}

// join gives each matrix that a weight fuses its own part of a larger rank. The rest is zeros, since many programs take only one rank for all weights.
func (a Adapter) join(weight model.Weight, rank int) Factors {
	cols, row := weight.Shape[1], 0
	joined := Factors{A: make([]float32, rank*cols), B: make([]float32, weight.Shape[0]*rank)}
	for i, part := range weight.Parts {
		f := a.Matrices[part.Name]
		copy(joined.A[i*a.Rank*cols:], f.A)
		for values := range slices.Chunk(f.B, a.Rank) {
			copy(joined.B[row*rank+i*a.Rank:], values)
			row++
		}
	}
	return joined
}

// safetensors is a file of f32 tensors in the making.
type safetensors struct {
	header map[string]any
	data   []byte
}

func (s *safetensors) add(name string, values []float32, shape ...int) {
	if s.header == nil {
		s.header = map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	}
	start := len(s.data)
	s.data, _ = binary.Append(s.data, binary.LittleEndian, values) // It takes any slice of numbers.
	s.header[name] = map[string]any{"dtype": "F32", "shape": shape, "data_offsets": []int{start, len(s.data)}}
}

func (s *safetensors) encode() ([]byte, error) {
	header, err := json.Marshal(s.header)
	header = append(header, strings.Repeat(" ", -len(header)&7)...) // The data is aligned to 8 bytes.
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, s.data), err
}
