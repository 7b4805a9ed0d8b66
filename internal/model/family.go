package model

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A family is all that sets one architecture apart. Each has a file of its own, which adds it to families.
type family struct {
	sublayers []func(Config, int) Sublayer
	// qkNorm puts an RMSNorm on each head of the queries and keys.
	qkNorm bool
	// experts is set if the family's models are mixtures. With alternatesExperts, safetensors has them in gpt-oss's layout.
	experts, alternatesExperts bool
	// ropeHalves is what Config.RopeHalves reports.
	ropeHalves bool
	// partialRope is set if RoPE may turn only part of a head, and centredNorms if safetensors has each norm's scale less 1.
	partialRope, centredNorms bool
	// ggufAs is the family as which llama.cpp knows this one, if that is another.
	ggufAs string

	names naming
	// defaults sets what transformers assumes where config.json is silent.
	defaults func(*hfConfig)
	// biases reads config.json. Nil means that the family has none.
	biases func(hfConfig) (qkv, out, mlp bool)
	// configure, unless nil, reads what else config.json says of this family.
	configure func(hfConfig, *Config) error
	// configureGGUF, unless nil, does the same for a GGUF file.
	configureGGUF func(*gguf.Model, *Config) error
	// slides reports whether config.json's sliding window applies to a layer. Nil means that it never does.
	slides func(h hfConfig, layer int) bool
	// slidesInGGUF is set if that needs none of config.json, and so holds for the window that a GGUF file states.
	slidesInGGUF bool
	// defaultRope is the rope_parameters of a config.json that has none.
	defaultRope string
}

// families is keyed by config.json's model_type.
var families = map[string]family{}

func (c Config) family() family { return families[c.Architecture] }

// GGUFArchitecture returns llama.cpp's name for the model's family.
func (c Config) GGUFArchitecture() string { return cmp.Or(c.family().ggufAs, c.Architecture) }

// RopeHalves reports whether, in a GGUF file of this family, RoPE pairs a value from each half of a head, as transformers does.
// Otherwise it pairs neighbours, and the rows of Q and K are interleaved to suit.
func (c Config) RopeHalves() bool { return c.family().ropeHalves }

// ggufFamily finds the family that has one of llama.cpp's names. Of several, it takes the first.
func ggufFamily(architecture string, experts bool) (string, error) {
	for _, name := range slices.Sorted(maps.Keys(families)) {
		if f := families[name]; cmp.Or(f.ggufAs, name) == architecture && f.experts == experts {
			return name, nil
		}
	}
	if _, known := families[architecture]; known && experts {
		return "", fmt.Errorf("a %s model with experts (expert_count) is not supported; choose another model", architecture)
	}
	return "", unsupportedArchitecture(architecture)
}

// normsItsOutputs matches the architectures that put a norm with a learned scale between a sublayer and the stream.
var normsItsOutputs = regexp.MustCompile(`^(gemma[2-9]|olmo[23]$|exaone4|glm4$)`)

func unsupportedArchitecture(name string) error {
	if normsItsOutputs.MatchString(name) {
		return fmt.Errorf("architecture %.60q is not supported: it has a norm with a learned scale on a sub-layer's output. No matrix can absorb that scale, "+
			"so a stage would hold it as a matrix that gives the stage's secret basis away; choose a model of another family", name)
	}
	names := slices.Sorted(maps.Keys(families))
	last := len(names) - 1
	return fmt.Errorf("architecture %.60q is not supported; choose a %s or %s model", name, strings.Join(names[:last], ", "), names[last])
}

// A naming gives the names that tensors have in a family's safetensors files.
type naming struct {
	// outer is for the tensors outside the layers.
	outer map[string]string
	// layer is the format of a layer's prefix.
	layer string
	// parts is for a layer's projections, norms and parameters. Those that share a name are fused: one tensor has their rows, in the layer's order.
	parts map[string]string
	// older has pairs: a piece of a name in checkpoints from before transformers 5, and what replaces it.
	older []string
}

func (n naming) of(t Tensor) string {
	if t.Layer < 0 {
		return n.outer[t.Name]
	}
	name := strings.TrimPrefix(t.Name, LayerTensor(t.Layer, ""))
	if whole, found := n.parts[name]; found {
		return fmt.Sprintf(n.layer, t.Layer) + whole
	}
	part, suffix, _ := strings.Cut(name, ".")
	return fmt.Sprintf(n.layer, t.Layer) + n.parts[part] + "." + suffix
}

// A Weight is a tensor as a safetensors checkpoint holds it.
type Weight struct {
	Name  string
	Shape []int
	// Parts has the one tensor that it is, or the several that it fuses.
	Parts []Tensor
}

// Len returns the number of elements.
func (w Weight) Len() int64 {
	n := int64(1)
	for _, size := range w.Shape {
		n *= int64(size)
	}
	return n
}

// Weights lists what a safetensors checkpoint of this shape must hold, beside the experts' stacks, which have several layouts.
func (c Config) Weights() (weights []Weight) {
	index := map[string]int{}
	for _, t := range c.Tensors() {
		if t.Experts > 0 {
			continue
		}
		name := c.family().names.of(t)
		if _, fused := index[name]; !fused {
			shape := []int{0}
			if strings.HasSuffix(t.Name, DeltaConvolution) {
				shape = append(shape, 1, t.Cols)
			} else if t.Role == Matrix {
				shape = append(shape, t.Cols)
			}
			index[name], weights = len(weights), append(weights, Weight{Name: name, Shape: shape})
		}
		w := &weights[index[name]]
		w.Shape[0], w.Parts = w.Shape[0]+t.Rows, append(w.Parts, t)
	}
	return weights
}
