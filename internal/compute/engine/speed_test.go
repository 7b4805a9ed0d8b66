package engine

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/x448/float16"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// noisyStage has random quantised weights. It makes them far faster than a shard could be written.
func noisyStage(b *testing.B, c model.Config, layers model.Range, quant model.Quant, pool *Pool) *Stage {
	s, err := New(c, layers, quant, pool)
	must(b, err)
	b.Cleanup(s.Close)
	const variety = 1000 // rows start at so many different blocks
	for _, l := range s.weights.matrices {
		block := l.Format().RowBytes(kernel.BlockSize)
		file := make([]byte, l.Format().RowBytes(l.Cols())+variety*block)
		_, _ = rand.NewChaCha8([32]byte{}).Read(file)
		for at := 0; at < len(file); at += block {
			binary.LittleEndian.PutUint16(file[at:], float16.Fromfloat32(1.0/4096).Bits())
		}
		for r := range l.Rows() {
			l.SetRow(r, file[r%variety*block:])
		}
	}
	return s
}

// BenchmarkLargeStage decodes through four layers in the shape of an 8B model, which no cache
// holds, and sets the rate at which it reads weights beside that of memory. GOMAXPROCS sets the threads.
func BenchmarkLargeStage(b *testing.B) {
	c := model.Config{
		Architecture: model.Llama, Width: 4096, Layers: 32, Heads: 32, KVHeads: 8, HeadDim: 128, FFN: 14336, Vocab: 128256,
		Context: 8192, NormEps: 1e-5, RopeTheta: 5e5,
	}
	pool := newPool(b, 0)
	for _, quant := range []model.Quant{model.Q8_0, model.Q4_0} {
		b.Run(string(quant), func(b *testing.B) {
			s := noisyStage(b, c, model.Range{First: 4, End: 8}, quant, pool)
			limit, err := pool.ReadBandwidth()
			must(b, err)
			input, x, batch := randomValues(1, c.Width), make([]float32, c.Width), []Span{{Cache: s.NewCache(), Count: 1}}
			defer batch[0].Cache.Free()
			for b.Loop() {
				copy(x, input)
				batch[0].Position = batch[0].Cache.Len() % PageTokens
				must(b, s.Forward(batch, x))
			}
			rate := float64(b.N) * float64(len(s.weights.memory)) / b.Elapsed().Seconds()
			b.ReportMetric(rate/1e9, "decode-GB/s")
			b.ReportMetric(limit/1e9, "memory-GB/s")
			b.ReportMetric(100*rate/limit, "%-of-memory")
		})
	}
}
