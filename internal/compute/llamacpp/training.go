//go:build llamacpp

package llamacpp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// training is what a part has while anything learns. It keeps nothing of a batch: on the way back, a layer is computed again.
type training struct {
	lessons *program
	// reserved has the most rows for which each kind of graph has been given memory.
	reserved map[graphKind]int
}

type graphKind struct {
	layer         int // or -1 for the head
	back          bool
	adapter, sums storeID
}

const gradientInput, targetsInput = "gradient", "targets"

// withoutBackward names what a layer has that ggml cannot take back, if anything.
func withoutBackward(c model.Config, layer model.Layer) string {
	for _, s := range slices.Backward(layer) {
		switch {
		case s.Kind == model.Mixture:
			return "mixtures of experts"
		case s.Kind == model.DeltaNet:
			return "gated DeltaNet"
		case s.Kind == model.Attention && (c.GatedAttention || c.Sinks):
			return "attention with gates or sinks"
		}
	}
	return ""
}

func (p *part) trainingProgram() *program {
	if p.lessons == nil {
		const nodes = 4096
		p.training = training{newProgram(p.backends, nodes), map[graphKind]int{}}
	}
	return p.lessons
}

func (p *part) stopTraining() {
	if p.lessons != nil {
		p.lessons.free()
		p.training = training{}
	}
}

func (p *part) cannotLearn() string {
	for layer := p.layers.First; layer < p.layers.End; layer++ {
		if name := withoutBackward(p.config, p.describe(layer)); name != "" {
			return fmt.Sprintf("ggml has no backward pass for the %s of a %s model", name, p.config.Architecture)
		}
	}
	defer p.stopTraining()
	lacking := ""
	for layer := p.layers.First; layer < p.layers.End; layer++ {
		p.buildLesson(lesson{Layer: layer, Back: true}, passRows, 1)
		lacking = cmp.Or(lacking, p.lessons.lacking())
	}
	if p.Placed.Head {
		p.buildLoss(headLoss{Back: true}, passRows)
		lacking = cmp.Or(lacking, p.lessons.lacking())
	}
	if lacking != "" {
		return fmt.Sprintf("the back end cannot do %s, which the backward pass needs", lacking)
	}
	return ""
}

// prepareTraining builds a graph and gives it memory. Only a reservation can fail without harm, so one comes first.
func (p *part) prepareTraining(kind graphKind, rows int, build func()) error {
	if p.reserved[kind] < rows {
		build()
		if err := p.lessons.reserve(); errors.Is(err, errOutOfMemory) {
			p.stopTraining()
			return errNoRoom
		} else if err != nil {
			return err
		}
		p.reserved[kind] = rows
	}
	build()
	return p.lessons.prepare()
}

func (p *part) learn(l lesson, values, results []float32) ([]float32, error) {
	var spans []span
	for _, length := range l.Lengths {
		spans = append(spans, span{Count: length, Long: p.config.IsLong(length)})
	}
	positions := forRows(spans, func(_ span, position int) (int, bool) { return position, true })
	rows := len(positions)
	states, gradient := values[:rows*p.config.Width], values[rows*p.config.Width:]
	unit := rescale(gradient)
	if err := p.prepareTraining(graphKind{l.Layer, l.Back, l.Adapter, l.Sums}, rows, func() { p.buildLesson(l, rows, unit) }); err != nil {
		return nil, err
	}
	g := p.lessons
	g.write(statesInput, bytesOf(states))
	g.write(gradientInput, bytesOf(gradient))
	writePositions(g, spans)
	g.write(maskInput, bytesOf(causalMask(positions, p.describe(l.Layer)[0].Window)))
	return g.run(results)
}

// rescale divides a gradient by the power of two that brings it near 1, and returns that. GPUs round a product's
// operands to f16, in which a small gradient would vanish.
func rescale(gradient []float32) (unit float32) {
	var largest float32
	for _, v := range gradient {
		largest = max(largest, v, -v)
	}
	_, exponent := math.Frexp(float64(largest))
	unit = float32(math.Ldexp(1, min(max(exponent, -100), 100)))
	for i := range gradient {
		gradient[i] /= unit
	}
	return unit
}

// causalMask lets each row see those before it in its own sequence and window.
func causalMask(positions []int, window int) []float32 {
	rows := len(positions)
	mask := slices.Repeat([]float32{float32(math.Inf(-1))}, rows*rows)
	for row, position := range positions {
		seen := min(position+1, cmp.Or(window, rows))
		clear(mask[row*rows:][row+1-seen : row+1])
	}
	return mask
}

func (p *part) buildLesson(l lesson, rows int, unit float32) {
	b := p.build(p.trainingProgram(), rows)
	b.attend = b.attendWithinBatch
	if l.Adapter != 0 {
		b.adapters = []appliedAdapter{{factors: p.stores[l.Adapter]}}
	}
	y := b.addLayer(l.Layer, b.states())
	if l.Back {
		b.goBack(y, b.input(gradientInput, gguf.F32, p.config.Width, rows), unit, l.Sums)
	} else {
		b.output(y)
	}
}

// attendWithinBatch is attention in separate steps, since flash attention has no backward pass.
func (b *builder) attendWithinBatch(_ model.Sublayer, queries, keys, values tensor) tensor {
	a, c := b.arena, b.part.config
	scores := product(a, ggml.Permute(a, keys, 0, 2, 1, 3), ggml.Permute(a, queries, 0, 2, 1, 3))
	weights := ggml.Softmax(a, scores, b.input(maskInput, gguf.F32, b.rows, b.rows), c.AttentionScale(), 0)
	attended := product(a, ggml.Copy(a, ggml.Permute(a, values, 1, 2, 0, 3)), weights)
	return ggml.Reshape2(a, ggml.Copy(a, ggml.Permute(a, attended, 0, 2, 1, 3)), c.Heads*c.HeadDim, b.rows)
}

// goBack outputs the gradient of the states, and adds to the sums. That of y is dy times unit.
func (b *builder) goBack(y, dy tensor, unit float32, sums storeID) {
	a := b.arena
	ggml.SetParameter(b.states())
	gradientOf := b.differentiate(y, dy)
	for _, name := range slices.Sorted(maps.Keys(b.used)) {
		if sum := b.part.stores[sums].named[name]; sums != 0 && sum != nil {
			ggml.Expand(b.graph, ggml.AddInPlace(a, sum, ggml.Scale(a, gradientOf(b.used[name]), unit, 0)))
		}
	}
	b.output(ggml.Scale(a, gradientOf(b.states()), unit, 0))
}

func (p *part) loss(l headLoss, states, results []float32) ([]float32, error) {
	rows := len(l.Targets)
	if err := p.prepareTraining(graphKind{layer: -1, back: l.Back, sums: l.Sums}, rows, func() { p.buildLoss(l, rows) }); err != nil {
		return nil, err
	}
	p.lessons.write(statesInput, bytesOf(states))
	p.lessons.write(targetsInput, bytesOf(l.Targets))
	return p.lessons.run(results)
}

// buildLoss leaves out ggml's cross-entropy, which b9222's Vulkan lacks, and which needs a whole row of labels for each target.
func (p *part) buildLoss(l headLoss, rows int) {
	b := p.build(p.trainingProgram(), rows)
	a, vocab, targets := b.arena, p.config.Vocab, b.input(targetsInput, typeI32, 1, rows)
	logits := b.head(b.states())
	probabilities := ggml.Reshape3(a, ggml.Softmax(a, logits, nil, 1, 0), 1, vocab, rows)
	ofTargets := ggml.GetRows(a, probabilities, targets)
	b.output(ofTargets)
	if l.Back {
		gradient := ggml.SetRows(a, probabilities, ggml.Scale(a, ofTargets, 1, -1), targets)
		b.goBack(logits, ggml.Reshape2(a, gradient, vocab, rows), 1, l.Sums)
	}
}
