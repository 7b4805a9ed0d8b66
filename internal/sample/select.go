package sample

// A candidate ranks by logit, and among equals by the lower id.
type candidate struct {
	logit float32
	id    int32
}

func (c candidate) before(d candidate) bool {
	return c.logit > d.logit || c.logit == d.logit && c.id < d.id
}

// lastKept returns the lowest-ranked token that top-k and top-p keep, or one
// with a negative id if neither is in use.
func (s *Sampler) lastKept(logits []float32, total float64) candidate {
	k, p := s.params.TopK, s.params.TopP
	useK, useP := k > 0 && k < len(logits), p > 0 && p < 1
	if !useK && !useP {
		return candidate{id: -1}
	}
	// Tokens under this weight hold less than 1-p between them, so are outside the nucleus.
	floor := 0.0
	if !useK {
		floor = (1 - p) * total / float64(len(logits)) / 2
	}
	if cap(s.candidates) < len(logits) {
		s.candidates = make([]candidate, 0, len(logits))
	}
	kept := s.candidates[:0]
	for id, weight := range s.weights {
		if float64(weight) > floor {
			kept = append(kept, candidate{logits[id], int32(id)})
		}
	}
	if useK {
		kept = leading(kept, float64(k), func(c []candidate) float64 { return float64(len(c)) })
		total = s.mass(kept)
	}
	if useP {
		kept = leading(kept, p*total, s.mass)
	}
	return kept[len(kept)-1]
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
