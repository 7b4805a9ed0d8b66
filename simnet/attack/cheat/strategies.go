package cheat

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A frame is one piece of a holder's work. honest does it properly.
type frame struct {
	session  [16]byte
	position int
	growth   tree.Growth
	x        []float32
	honest   func() error
	// toVictim is set if the frame goes on to the peer that a framer picks on.
	toVictim bool
}

// A strategy is a way of cheating.
type strategy struct {
	Name, Description string
	// steady says that it spoils every session.
	steady bool
	// start returns what the cheat does with each frame.
	start func(*cheater) (func(frame) error, error)
}

// strategies lists the cheats.
func strategies(c model.Config) []strategy {
	all := []strategy{
		{"noise", "returns noise of the right length", true, func(w *cheater) (func(frame) error, error) { return w.noise, nil }},
		{"nan", "returns NaN", true, func(*cheater) (func(frame) error, error) { return notANumber, nil }},
		{"skip-layer", "skips the middle layer of its stage", true, func(w *cheater) (func(frame) error, error) { return w.altered(c, w.skipLayer) }},
		{"4-bit", "rounds its weights to 4 bits", true, func(w *cheater) (func(frame) error, error) { return w.altered(c, fourBits) }},
		{"one-in-ten", "returns noise in one session of ten", false, func(w *cheater) (func(frame) error, error) {
			return w.noiseIf(func(f frame) bool { return w.drawn(f.session, 10) }), nil
		}},
		{"frame", "sends noise to one neighbour only, to have it blamed", false, func(w *cheater) (func(frame) error, error) {
			return w.noiseIf(func(f frame) bool { return f.toVictim }), nil
		}},
	}
	if c.Experts.Used > 1 {
		all = slices.Insert(all, 4, strategy{"few-experts", "computes half of each token's experts", true, func(w *cheater) (func(frame) error, error) {
			c.Experts.Used /= 2
			return w.altered(c, func(gguf.Tensor) {})
		}})
	}
	return all
}

// A cheater is what a cheat has: its own shard.
type cheater struct {
	manifest *manifest.Manifest
	stage    int
	shard    string
	pool     *engine.Pool

	mu      sync.Mutex
	random  *rand.Rand
	session [16]byte // Audits run one session at a time.
	chosen  bool
	opened  *stage.Stage
}

func (w *cheater) close() {
	if w.opened != nil {
		w.opened.Close()
	}
}

func (w *cheater) drawn(session [16]byte, oneIn int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if session != w.session {
		w.session, w.chosen = session, w.random.IntN(oneIn) == 0
	}
	return w.chosen
}

func (w *cheater) noiseIf(when func(frame) bool) func(frame) error {
	return func(f frame) error {
		if when(f) {
			return w.noise(f)
		}
		return f.honest()
	}
}

func (w *cheater) noise(f frame) error {
	err := f.honest()
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range f.x { // In a random basis, a state's own values with random signs are noise of its length.
		f.x[i] *= float32(2*w.random.IntN(2) - 1)
	}
	return err
}

func notANumber(f frame) error {
	err := f.honest()
	for i := range f.x {
		f.x[i] = float32(math.NaN())
	}
	return err
}

// altered computes with a changed copy of the shard, as a model of shape c.
func (w *cheater) altered(c model.Config, change func(gguf.Tensor)) (func(frame) error, error) {
	data, err := os.ReadFile(w.shard)
	if err != nil {
		return nil, err
	}
	file, err := gguf.Parse(data)
	if err != nil {
		return nil, err
	}
	for _, tensor := range file.Tensors {
		change(tensor)
	}
	path := filepath.Join(filepath.Dir(w.shard), "altered.gguf")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return nil, err
	}
	m := w.manifest
	opened, err := engine.Open(path, c, m.Stages[w.stage].Layers, m.Quant, w.pool)
	if err != nil {
		return nil, err
	}
	w.opened = stage.NewUnmeasured(opened, c, w.stage, 2*(opened.Charge(c.Context)+engine.GuessTokens))
	slot, err := w.opened.Reserve(c.Context, "", nil)
	if err != nil {
		return nil, err
	}
	slot.Branch()
	return func(f frame) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		input := append([]float32(nil), f.x...)
		if err := f.honest(); err != nil { // It keeps the node's own cache in step.
			return err
		}
		copy(f.x, input)
		if err := slot.Plan(f.position, len(f.x)/c.Width, f.growth); err != nil {
			return err
		}
		return slot.Run(f.x)
	}, nil
}

// skipLayer zeroes what one layer writes to the stream.
func (w *cheater) skipLayer(t gguf.Tensor) {
	layer := fmt.Sprintf("blk.%d.", w.manifest.Stages[w.stage].Layers.Len()/2)
	if strings.HasPrefix(t.Name, layer+"attn_output.") || strings.HasPrefix(t.Name, layer+"ffn_down") {
		clear(t.Data)
	}
}

// fourBits keeps 16 of each weight's 255 levels.
func fourBits(t gguf.Tensor) {
	if t.Type != gguf.Q8_0 {
		return
	}
	for i, b := range t.Data {
		if i%gguf.Q8BlockBytes >= gguf.Q8BlockBytes-gguf.Q8BlockLen {
			t.Data[i] = byte(int8(16 * min(math.RoundToEven(float64(int8(b))/16), 7)))
		}
	}
}
