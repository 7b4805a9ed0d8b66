package testmodel

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

// Copy writes a model in Hugging Face's layout to a new folder, in f32, with whatever change makes of each tensor.
func Copy(from, to string, change func(Tensor)) error {
	checkpoint, err := model.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = checkpoint.Close() }()
	var tensors []Tensor
	for _, weight := range checkpoint.Config.Weights() {
		t := Tensor{Weight: weight}
		for _, part := range weight.Parts {
			values := make([]float32, part.Len())
			if err := checkpoint.Read(part.Name, 0, values); err != nil {
				return err
			}
			for _, v := range values { // as safetensors has it
				if v -= checkpoint.Config.NormOffset(part.Name); strings.HasSuffix(part.Name, model.DeltaRate) {
					v = float32(math.Log(float64(-v)))
				}
				t.Values = append(t.Values, v)
			}
		}
		change(t)
		tensors = append(tensors, t)
	}
	for i, weight := range expertWeights(checkpoint.Config) {
		t := Tensor{weight, make([]float32, weight.Len())}
		if err := checkpoint.Read(weight.Parts[0].Name, int64(i%checkpoint.Config.Experts.Count)*weight.Len(), t.Values); err != nil {
			return err
		}
		change(t)
		tensors = append(tensors, t)
	}
	if err := os.CopyFS(to, os.DirFS(from)); err != nil {
		return err
	}
	return WriteSafetensors(filepath.Join(to, "model.safetensors"), tensors)
}

// Merge writes a model with a PEFT adapter merged into it, as peft's merge_and_unload does. It shares no code with the adapter's writer.
func Merge(base, adapter, to string) error {
	var config struct {
		Rank     int      `json:"r"`
		Alpha    float32  `json:"lora_alpha"`
		Targets  []string `json:"target_modules"`
		Replaced []string `json:"modules_to_save"`
	}
	if err := readJSON(filepath.Join(adapter, "adapter_config.json"), &config); err != nil {
		return err
	}
	tensors, err := readSafetensors(filepath.Join(adapter, "adapter_model.safetensors"))
	if err != nil {
		return err
	}
	take := func(name string) []float32 {
		defer delete(tensors, "base_model.model."+name)
		return tensors["base_model.model."+name]
	}
	err = Copy(base, to, func(t Tensor) {
		module := strings.TrimSuffix(t.Name, ".weight")
		if slices.Contains(config.Replaced, module) {
			copy(t.Values, take(t.Name))
		}
		if !slices.Contains(config.Targets, module) && !slices.Contains(config.Targets, module[strings.LastIndex(module, ".")+1:]) {
			return
		}
		a, b, cols := take(module+".lora_A.weight"), take(module+".lora_B.weight"), t.Shape[1]
		for i := range t.Values {
			for k := range config.Rank {
				t.Values[i] += config.Alpha / float32(config.Rank) * b[i/cols*config.Rank+k] * a[k*cols+i%cols]
			}
		}
	})
	if err == nil && len(tensors) > 0 {
		err = fmt.Errorf("%d of the adapter's tensors belong to no module that its config names", len(tensors))
	}
	return err
}

func readSafetensors(path string) (map[string][]float32, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var header map[string]struct {
		Offsets [2]int `json:"data_offsets"`
	}
	end := 8 + binary.LittleEndian.Uint64(file)
	if err := json.Unmarshal(file[8:end], &header); err != nil {
		return nil, err
	}
	delete(header, "__metadata__")
	tensors := map[string][]float32{}
	for name, t := range header {
		tensors[name] = make([]float32, (t.Offsets[1]-t.Offsets[0])/4)
		if _, err := binary.Decode(file[end:][t.Offsets[0]:], binary.LittleEndian, tensors[name]); err != nil {
			return nil, err
		}
	}
	return tensors, nil
}
