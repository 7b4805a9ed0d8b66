package engine

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// waveBytes is about the most memory that segments' results take while they wait to be merged.
const waveBytes = 2 << 20

// wave is the groups that are attended to together, and then merged.
type wave struct {
	tasks  []task
	merges []task // one for each group that has several segments
	// Each query vector of those groups has a partial. These are their parts, end to end.
	mixed       []byte
	peaks, sums []float32
}

// task is one group's attention to one segment.
type task struct {
	group
	segment int // counted from the group's first
	start   int // the position of the first page that it reads
	// Where the group's partials start in the wave's mixed, and in its peaks and sums.
	mixedAt, peaksAt int
}

// partial is what one query vector has from each segment: a softmax of its own, not yet divided by its sum.
type partial struct {
	mixed       kernel.Matrix // a column for each segment
	peaks, sums []float32     // padded for Softmax
}

func (p partial) set(tier kernel.Tier, segment int, mixed []float32, peak, sum float32) {
	tier.StoreColumn(&p.mixed, segment, mixed)
	p.peaks[segment], p.sums[segment] = peak, sum
}

func (a *attention) partialSize(g group) (mixedBytes, peaks int) {
	return kernel.F32.PackedBytes(a.stage.config.HeadDim, a.segments(g)), roundUp(a.segments(g), kernel.Lanes)
}

// partial returns that of the task's vector i for a KV head.
func (a *attention) partial(t task, head, i int) partial {
	w, index := &a.wave, head*a.vectors(t.group)+i
	mixedBytes, peaks := a.partialSize(t.group)
	return partial{
		mixed: kernel.NewMatrix(kernel.F32, a.stage.config.HeadDim, a.segments(t.group), w.mixed[t.mixedAt+index*mixedBytes:]),
		peaks: w.peaks[t.peaksAt+index*peaks:][:peaks], sums: w.sums[t.peaksAt+index*peaks:][:peaks],
	}
}

// planWave fills the wave from the first of the groups, and returns those that are left.
func (a *attention) planWave(groups []group) []group {
	w := &a.wave
	w.tasks, w.merges = w.tasks[:0], w.merges[:0]
	var next task
	for ; len(groups) > 0 && next.mixedAt < waveBytes; groups = groups[1:] {
		next.group = groups[0]
		for segment := range a.segments(next.group) {
			next.segment = segment
			next.start = max((a.firstSegment(next.group)+segment)*segmentTokens, a.oldest(next.first)/PageTokens*PageTokens)
			w.tasks = append(w.tasks, next)
		}
		if next.segment > 0 {
			w.merges = append(w.merges, next)
			partials := a.stage.config.KVHeads * a.vectors(next.group)
			mixedBytes, peaks := a.partialSize(next.group)
			next.mixedAt += partials * mixedBytes
			next.peaksAt += partials * peaks
		}
	}
	w.mixed, w.peaks, w.sums = xslices.Resize(w.mixed, next.mixedAt), xslices.Resize(w.peaks, next.peaksAt), xslices.Resize(w.sums, next.peaksAt)
	return groups
}

// merging is the job of weighing each query's segments against each other. A chunk is one KV head for one group.
type merging attention

func (m *merging) run(chunk, _ int) {
	a, tier := (*attention)(m), m.stage.pool.tier
	head, t := chunk/len(a.wave.merges), a.wave.merges[chunk%len(a.wave.merges)]
	for i := range a.vectors(t.group) {
		p, result := a.partial(t, head, i), a.query(head, t.first, i)
		peak, _ := tier.SoftmaxPeak(p.peaks, p.mixed.Cols())
		total := a.sinkWeight(head*a.sharing()+i%a.sharing(), peak)
		for segment, weight := range p.peaks[:p.mixed.Cols()] {
			total += weight * p.sums[segment]
		}
		tier.Multiply(&p.mixed, &kernel.Product{Count: 1, Src: p.peaks, Dst: result})
		tier.Scale(result, result, 1/total)
	}
}
