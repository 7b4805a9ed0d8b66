package sample

import "math"

// A candidate ranks by logit, and among equals by the lower id.
type candidate struct {
	logit float32
	id    int32
}

func (c candidate) before(d candidate) bool {
	return c.logit > d.logit || c.logit == d.logit && c.id < d.id
}

// topK returns the k best-ranked tokens. It prunes as it goes, so that most tokens cost one comparison.
func (s *Sampler) topK(logits []float32, k int) []candidate {
	count := func(c []candidate) float64 { return float64(len(c)) }
	kept, floor := s.candidates[:0], float32(math.Inf(-1))
	for id := s.tier.NextAbove(logits, 0, floor); id < len(logits); id = s.tier.NextAbove(logits, id+1, floor) {
		if kept = append(kept, candidate{logits[id], int32(id)}); len(kept) == 2*k {
			kept = leading(kept, float64(k), count)
			floor = kept[k-1].logit
		}
	}
	return leading(kept, float64(k), count)
}

// nucleus zeroes the weights that top-p leaves out.
func (s *Sampler) nucleus(logits []float32) {
	total := 0.0
	for _, weight := range s.weights {
		total += float64(weight)
	}
	// Tokens under this weight hold less than 1-p between them, so need no ranking.
	floor := float32((1 - s.params.TopP) * total / float64(len(logits)) / 2)
	kept := s.candidates[:0]
	for id := range s.above(s.weights, floor) {
		kept = append(kept, candidate{logits[id], int32(id)})
	}
	s.weighOnly(leading(kept, s.params.TopP*total, s.mass))
}

// typical zeroes the weights that typical-p leaves out. Surprise and entropy differ by a constant from the logarithms here.
func (s *Sampler) typical() {
	kept, total, mean := s.candidates[:0], 0.0, 0.0
	for id, weight := range s.above(s.weights, s.floor()) {
		log := math.Log(float64(weight))
		kept, total, mean = append(kept, candidate{float32(log), int32(id)}), total+float64(weight), mean+float64(weight)*log
	}
	for i, c := range kept {
		kept[i].logit = float32(-math.Abs(float64(c.logit) - mean/total))
	}
	for _, c := range kept[len(leading(kept, s.params.TypicalP*total, s.mass)):] {
		s.weights[c.id] = 0
	}
}

func (s *Sampler) mass(c []candidate) (total float64) {
	for _, one := range c {
		total += float64(s.weights[one.id])
	}
	return total
}

// leading reorders c and returns its fewest best-ranked candidates whose
// measure reaches want, the lowest of them last. It is a weighted quickselect.
func leading(c []candidate, want float64, measure func([]candidate) float64) []candidate {
	low, high := 0, len(c)
	for state := uint64(1); high-low > 1; {
		state = state*6364136223846793005 + 1442695040888963407
		pivot := low + partition(c[low:high], int(state>>33)%(high-low))
		above := measure(c[low:pivot])
		through := above + measure(c[pivot:pivot+1])
		switch {
		case above >= want && pivot > low:
			high = pivot
		case through >= want || pivot == high-1:
			return c[:pivot+1]
		default:
			low, want = pivot+1, want-through
		}
	}
	return c[:high]
}

// partition moves c[at] to its rank, with better candidates before it, and returns that rank.
func partition(c []candidate, at int) int {
	end := len(c) - 1
	c[at], c[end] = c[end], c[at]
	pivot, rank := c[end], 0
	for i := range end {
		if c[i].before(pivot) {
			c[i], c[rank] = c[rank], c[i]
			rank++
		}
	}
	c[rank], c[end] = c[end], c[rank]
	return rank
}
