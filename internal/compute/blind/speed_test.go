//go:build unix

package blind

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// These benchmarks have the shapes of SmolLM2-135M, and report processor time for all of its layers.
const timedLayers = 30

func timedSites() [][2]int { return [][2]int{{576, 960}, {576, 576}, {576, 3072}, {1536, 576}} }

func timeCPU(b *testing.B, unit string, scale float64, work func()) {
	spent := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := spent()
	for b.Loop() {
		work()
	}
	b.ReportMetric(1000*(spent()-before).Seconds()*scale/float64(b.N), unit)
}

func timedLayer(b *testing.B) (layer []*matrix) {
	for i, shape := range timedSites() {
		layer = append(layer, dealMatrix(b, normal(uint64(i), shape[0]*shape[1]), shape[0]))
	}
	return layer
}

func eachTimedBatch(b *testing.B, run func(b *testing.B, r Request)) {
	for _, r := range []Request{{Tokens: 1}, {Tokens: 64}, {Tokens: 64, Transposed: true}} {
		b.Run(fmt.Sprintf("tokens=%d/transposed=%v", r.Tokens, r.Transposed), func(b *testing.B) { run(b, r) })
	}
}

// BenchmarkHolder has a whole share, so that it comes from memory and not from cache.
func BenchmarkHolder(b *testing.B) {
	layout, offset := Layout{Layers: model.Range{End: timedLayers}}, 0
	for range timedLayers {
		for _, shape := range timedSites() {
			s := newSite(shape[0], shape[1], offset)
			layout.Sites, offset = append(layout.Sites, s), offset+s.bytes()
		}
	}
	share, pool := bytes.Repeat([]byte{1}, offset), engine.NewPool(1)
	masked, reply := make([]byte, MaxProductBytes), make([]byte, MaxProductBytes)
	eachTimedBatch(b, func(b *testing.B, r Request) {
		timeCPU(b, "cpu-ms/token", 1/float64(r.Tokens), func() {
			for r.Site = range layout.Sites {
				in, out, err := layout.Sizes(r)
				must(b, err)
				must(b, layout.Multiply(pool, share, r, masked[:in], reply[:out]))
			}
		})
	})
}

// BenchmarkEntry has the same replies pass every time, since they make the right product under any mask.
func BenchmarkEntry(b *testing.B) {
	layer := timedLayer(b)
	eachTimedBatch(b, func(b *testing.B, r Request) {
		var products []func() error
		for _, m := range layer {
			var replies [SeatCount][]byte
			p := NewProducts([]*Key{m.key}, []Seats{seatsFunc(func(p *Product) error {
				if replies[0] == nil {
					replies = m.replies(b, p.Request, p.Masked)
				}
				p.Accept(replies)
				return nil
			})})
			in, out := m.lengths(r.Transposed)
			x, y := normal(9, r.Tokens*in), make([]float32, r.Tokens*out)
			products = append(products, func() error {
				if r.Transposed {
					return p.MultiplyTransposed(engine.SiteID{}, y, [][]float32{x})
				}
				return p.Multiply(engine.SiteID{}, [][]float32{y}, x, false)
			})
		}
		layers := func() {
			for _, product := range products {
				must(b, product())
			}
		}
		layers()
		timeCPU(b, "cpu-ms/token", timedLayers/float64(r.Tokens), layers)
	})
}

func BenchmarkShare(b *testing.B) {
	const inputs, outputs = 576, 6144 // as many weights as a layer has
	weights := normal(1, inputs*outputs)
	m := dealMatrix(b, weights, inputs)
	rows, err := binary.Append(nil, binary.LittleEndian, weights)
	must(b, err)
	repaired := make([]byte, m.Layout.Bytes())
	for name, work := range map[string]func() error{
		"deal": func() error {
			return NewDealer(&Seed{}, []Deal{{m.Layout, [SeatCount]io.Writer{io.Discard, io.Discard, io.Discard}}}).Deal(rows)
		},
		"refresh": func() error { return m.Layout.Refresh(io.Discard, m.Shares[2], 3, &Seed{}) },
		"repair":  func() error { return m.Layout.Interpolate(repaired, 0, 3, m.Shares[0], 1, m.Shares[1], 2) },
	} {
		b.Run(name, func(b *testing.B) { timeCPU(b, "cpu-ms/model", timedLayers, func() { must(b, work()) }) })
	}
}
