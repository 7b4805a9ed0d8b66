package engine

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// rowsPerChunk is the share of a job that treats each row by itself.
const rowsPerChunk = 16

func chunkRange(chunk, rows int) (first, end int) {
	return chunk * rowsPerChunk, min((chunk+1)*rowsPerChunk, rows)
}

// normaliser is the job of RMSNorm, which has no scale in a shard.
type normaliser struct {
	stage    *Stage
	src, dst []float32
}

// compute returns the rows of x, each divided by its root mean square. They last until the next call.
func (n *normaliser) compute(s *Stage, x []float32) []float32 {
	n.stage, n.src, n.dst = s, x, xslices.Resize(n.dst, len(x))
	s.pool.run(n, ceilDiv(len(x)/s.config.Width, rowsPerChunk))
	n.src = nil
	return n.dst
}

func (n *normaliser) run(chunk, _ int) {
	c := &n.stage.config
	for row, end := chunkRange(chunk, len(n.src)/c.Width); row < end; row++ {
		n.stage.pool.tier.Normalise(n.dst[row*c.Width:][:c.Width], n.src[row*c.Width:][:c.Width], c.NormEps)
	}
}

// quantiser is the job of turning rows of floats into the input of a matrix.
type quantiser struct {
	activations
	tier kernel.Tier
	src  []float32
}

func (q *quantiser) compute(pool *Pool, src []float32, reader *linear) activations {
	if !reader.Format().Quantised() {
		return activations{values: src, count: len(src) / reader.Cols(), width: reader.Cols()}
	}
	q.tier, q.src = pool.tier, src
	q.resize(len(src)/reader.Cols(), reader)
	pool.run(q, ceilDiv(q.count, rowsPerChunk))
	q.src = nil
	return q.activations
}

func (q *quantiser) run(chunk, _ int) {
	first, end := chunkRange(chunk, q.count)
	q.tier.Quantise(q.blocks[first*q.width/kernel.BlockSize:], q.src[first*q.width:end*q.width])
}

// biasAdder is the job of adding a bias to each row of a projection's output.
type biasAdder struct{ bias, dst []float32 }

func (b *biasAdder) compute(pool *Pool, dst, bias []float32) {
	if bias != nil {
		b.dst, b.bias = dst, bias
		pool.run(b, ceilDiv(len(dst)/len(bias), rowsPerChunk))
		b.dst = nil
	}
}

func (b *biasAdder) run(chunk, _ int) {
	for row, end := chunkRange(chunk, len(b.dst)/len(b.bias)); row < end; row++ {
		addTo(b.dst[row*len(b.bias):], b.bias)
	}
}
