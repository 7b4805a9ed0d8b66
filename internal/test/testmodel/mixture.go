package testmodel

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/model"
)

// WriteMixture is like Write, but makes a Mixtral of three layers in which a token takes two of four experts.
func WriteMixture(dir string, seed uint64) error {
	c := Config()
	c.Architecture, c.Layers, c.FFN, c.Experts = model.Mixtral, 3, 32, model.Experts{Count: 4, Used: 2, FFN: 32}
	path := filepath.Join(dir, "config.json")
	var config object
	if err := errors.Join(Write(dir, seed), readJSON(path, &config)); err != nil {
		return err
	}
	maps.Copy(config, object{
		"model_type": c.Architecture, "architectures": []string{"MixtralForCausalLM"}, "num_hidden_layers": c.Layers, "intermediate_size": c.FFN,
		"num_local_experts": c.Experts.Count, "num_experts_per_tok": c.Experts.Used,
	})
	random := rand.New(rand.NewPCG(seed, 0))
	var tensors []Tensor
	for _, weight := range append(c.Weights(), expertWeights(c)...) {
		values := make([]float32, weight.Len())
		for i := range values {
			mean, spread := distribution(weight, i)
			values[i] = float32(mean + spread*random.NormFloat64())
		}
		tensors = append(tensors, Tensor{weight, values})
	}
	data, err := json.Marshal(config)
	return errors.Join(err, os.WriteFile(path, data, 0o644), WriteSafetensors(filepath.Join(dir, "model.safetensors"), tensors))
}

// expertWeights lists a tensor for each expert, stack by stack, under the names of Qwen's checkpoints. Parts has the whole stack.
func expertWeights(c model.Config) (weights []model.Weight) {
	for _, t := range c.Tensors() {
		for stack, name := range map[string]string{model.ExpertGate: "gate", model.ExpertUp: "up", model.ExpertDown: "down"} {
			for expert := 0; expert < t.Experts && t.Name == model.LayerTensor(t.Layer, stack+".weight"); expert++ {
				weights = append(weights, model.Weight{
					Name:  fmt.Sprintf("model.layers.%d.mlp.experts.%d.%s_proj.weight", t.Layer, expert, name),
					Shape: []int{t.Rows / t.Experts, t.Cols}, Parts: []model.Tensor{t},
				})
			}
		}
	}
	return weights
}
