package engine

import (
	"math"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// routing is the job of choosing each token's experts, and its result.
type routing struct {
	tier   kernel.Tier
	shape  *model.Experts
	router *site
	normed []float32

	// scores has a row for each token: every expert's logit, or with Unnormalised its probability. Then comes the shared expert's weight, if it has one.
	scores []float32
	// choices has Used for each token, the best first.
	choices []choice
	// Each choice has a slot, and slots are grouped by expert: those of e are from starts[e] to starts[e+1].
	slots  []slot
	starts []int
	active []int // the experts that have any
}

type choice struct {
	expert, slot int
	weight       float32
}

type slot struct {
	token  int
	weight float32
}

func (r *routing) tokens() int { return len(r.choices) / r.shape.Used }

func (r *routing) scoresOf(token int) []float32 {
	return r.scores[token*r.router.Outputs():][:r.router.Outputs()]
}

func (r *routing) choicesOf(token int) []choice { return r.choices[token*r.shape.Used:][:r.shape.Used] }

func (r *routing) slotsOf(expert int) []slot { return r.slots[r.starts[expert]:r.starts[expert+1]] }

func (r *routing) compute(s *Stage, router *site, normed []float32) {
	tokens := len(normed) / router.Inputs
	r.tier, r.shape, r.router, r.normed = s.pool.tier, &s.config.Experts, router, normed
	r.scores = xslices.Resize(r.scores, tokens*router.Outputs())
	r.choices = xslices.Resize(r.choices, tokens*r.shape.Used)
	s.pool.run(r, ceilDiv(tokens, rowsPerChunk))
	r.normed = nil
	r.group()
}

func (r *routing) run(chunk, _ int) {
	first, end := chunkRange(chunk, r.tokens())
	width, stride, column := r.router.Inputs, r.router.Outputs(), 0
	for _, p := range r.router.projections {
		r.tier.Multiply(&p.matrix.Matrix, &kernel.Product{
			Count: end - first, Src: r.normed[first*width:], SrcStride: width, Dst: r.scores[first*stride+column:], DstStride: stride,
		})
		column += p.outputs
	}
	for token := first; token < end; token++ {
		scores, chosen := r.scoresOf(token), r.choicesOf(token)
		if bias := r.router.projections[0].bias; bias != nil {
			addTo(scores, bias)
		}
		chooseLargest(chosen, scores[:r.shape.Count])
		r.weigh(chosen, scores[:r.shape.Count])
		if gate := scores[r.shape.Count:]; len(gate) > 0 {
			gate[0] = 1 / (1 + exponential(-gate[0]))
		}
	}
}

// chooseLargest sets each choice's weight to its logit. A tie goes to the lower expert, and NaN still gives distinct ones.
func chooseLargest(chosen []choice, logits []float32) {
	for expert, logit := range logits {
		at := min(expert, len(chosen))
		for ; at > 0 && logit > chosen[at-1].weight; at-- {
			if at < len(chosen) {
				chosen[at] = chosen[at-1]
			}
		}
		if at < len(chosen) {
			chosen[at] = choice{expert: expert, weight: logit}
		}
	}
}

// weigh turns the choices' logits into their share of a softmax.
func (r *routing) weigh(chosen []choice, logits []float32) {
	peak, sum := chosen[0].weight, float32(0)
	for i := range chosen {
		chosen[i].weight = exponential(chosen[i].weight - peak)
		sum += chosen[i].weight
	}
	if r.shape.Unnormalised {
		sum = 0
		for i, logit := range logits {
			logits[i] = exponential(logit - peak)
			sum += logits[i]
		}
		r.tier.Scale(logits, logits, 1/sum)
	}
	for i := range chosen {
		chosen[i].weight /= sum
	}
}

func exponential(x float32) float32 { return float32(math.Exp(float64(x))) }

// group is a counting sort.
func (r *routing) group() {
	r.slots, r.starts, r.active = xslices.Resize(r.slots, len(r.choices)), xslices.Resize(r.starts, r.shape.Count+1), r.active[:0]
	clear(r.starts)
	next := r.starts[1:] // which ends as each expert's end
	for _, c := range r.choices {
		next[c.expert]++
	}
	total := 0
	for expert, count := range next {
		if next[expert], total = total, total+count; count > 0 {
			r.active = append(r.active, expert)
		}
	}
	for i := range r.choices {
		c := &r.choices[i]
		c.slot = next[c.expert]
		next[c.expert]++
		r.slots[c.slot] = slot{i / r.shape.Used, c.weight}
	}
}

// backward replaces a token's scores by the gradient of its logits, given that of each slot's weight. It leaves the shared expert's alone.
func (r *routing) backward(token int, dWeights []float32) {
	scores, chosen, mean := r.scoresOf(token)[:r.shape.Count], r.choicesOf(token), float32(0)
	for _, c := range chosen {
		mean += c.weight * dWeights[c.slot]
	}
	if r.shape.Unnormalised {
		r.tier.Scale(scores, scores, -mean)
	} else {
		clear(scores)
	}
	for _, c := range chosen {
		scores[c.expert] = c.weight * (dWeights[c.slot] - mean)
	}
}
