// Package testmodel provides tiny models for tests, and what transformers computes from them.
package testmodel

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/builtin"
)

type object = map[string]any

// Config returns the shape of the model that Write makes.
func Config() model.Config {
	return model.Config{
		Architecture: model.Llama, Width: 64, Layers: 6, Heads: 4, KVHeads: 2, HeadDim: 16, FFN: 128,
		Vocab: EndOfTurn + 1, Context: 2048, NormEps: 1e-5, RopeTheta: 10000,
	}
}

// Write makes dir a random Llama model in Hugging Face's layout, with a ChatML template and a token
// for each byte. Its greedy answers are printable ASCII, and do not end before the token limit.
func Write(dir string, seed uint64) error {
	if err := (builtin.Folder{Config: Config(), Specials: specials, ChatTemplate: chatTemplate}).Write(dir); err != nil {
		return err
	}
	return WriteSafetensors(filepath.Join(dir, "model.safetensors"), Tensors(seed))
}

// Tensor is a weight and its values.
type Tensor struct {
	model.Weight
	Values []float32
}

// Tensors returns the weights that Write stores for a seed.
func Tensors(seed uint64) []Tensor {
	random := rand.New(rand.NewPCG(seed, 0))
	var tensors []Tensor
	for _, weight := range Config().Weights() {
		values := make([]float32, weight.Len())
		for i := range values {
			mean, spread := distribution(weight, i)
			values[i] = float32(mean + spread*random.NormFloat64())
		}
		tensors = append(tensors, Tensor{weight, values})
	}
	return tensors
}

// distribution makes each layer add about as much to the stream as the embedding does,
// and attention sharp enough that the context changes the answer.
func distribution(weight model.Weight, index int) (mean, spread float64) {
	if len(weight.Shape) == 1 {
		return 1, 0.2
	}
	inputs := weight.Shape[1]
	gain := 0.7
	switch token, name := index/inputs, weight.Parts[0].Name; {
	case name == model.Embedding:
		return 0, 1
	case name == model.Head && token >= ' ' && token <= '~':
		gain = 3
	case name == model.Head:
		gain = 0.1
	case strings.Contains(weight.Name, "q_proj"), strings.Contains(weight.Name, "k_proj"):
		gain = 1.5
	case strings.Contains(weight.Name, "mlp"):
		gain = 1
	}
	return 0, gain / math.Sqrt(float64(inputs))
}

// WriteSafetensors stores tensors in f32.
func WriteSafetensors(path string, tensors []Tensor) error {
	entries := object{"__metadata__": object{"format": "pt"}}
	var data []byte
	for _, t := range tensors {
		start := len(data)
		for _, v := range t.Values {
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(v))
		}
		entries[t.Name] = object{"dtype": "F32", "shape": t.Shape, "data_offsets": []int{start, len(data)}}
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	header = append(header, strings.Repeat(" ", -len(header)&7)...)
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	return os.WriteFile(path, append(file, data...), 0o644)
}
