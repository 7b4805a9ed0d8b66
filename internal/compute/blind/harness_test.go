package blind

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func normal(seed uint64, n int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 1)), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

// A matrix is a blind stage of one site, with its weights in the clear beside it.
type matrix struct {
	Site
	Local
	weights []float32
	key     *Key
}

func dealMatrix(tb testing.TB, weights []float32, inputs int) *matrix {
	m := &matrix{Site: newSite(inputs, len(weights)/inputs, 0), weights: weights}
	m.Layout, m.Pool = Layout{Layers: model.Range{End: 1}, Sites: []Site{m.Site}}, engine.NewPool(2)
	tb.Cleanup(m.Pool.Close)
	var shares [SeatCount]bytes.Buffer
	dealer := NewDealer(&Seed{1}, []Deal{{m.Layout, [SeatCount]io.Writer{&shares[0], &shares[1], &shares[2]}}})
	rows, err := binary.Append(nil, binary.LittleEndian, weights)
	must(tb, err)
	must(tb, dealer.Deal(rows[:4*inputs]))
	must(tb, dealer.Deal(rows[4*inputs:]))
	data := dealer.SiteKey()
	if len(data) != model.BlindKeyBytes(m.Inputs, m.Outputs) {
		tb.Fatalf("the key has %d bytes", len(data))
	}
	key, err := decodeSiteKey(m.Site, data)
	must(tb, err)
	m.key = &Key{Layout: m.Layout, sites: []siteKey{key}}
	for seat := range shares {
		m.Shares[seat] = shares[seat].Bytes()
		must(tb, m.Layout.CheckShare(m.Shares[seat]))
	}
	return m
}

type seatsFunc func(*Product) error

func (f seatsFunc) Exchange(p *Product) error { return f(p) }

func (m *matrix) times(seats Seats, x []float32, transposed bool) ([]float32, error) {
	in, out := m.lengths(transposed)
	products, y := NewProducts([]*Key{m.key}, []Seats{seats}), make([]float32, len(x)/in*out)
	if transposed {
		return y, products.MultiplyTransposed(engine.SiteID{}, y, [][]float32{x})
	}
	return y, products.Multiply(engine.SiteID{}, [][]float32{y}, x, false)
}

func (m *matrix) mustTimes(tb testing.TB, x []float32, transposed bool) []float32 {
	tb.Helper()
	y, err := m.times(m.Local, x, transposed)
	must(tb, err)
	return y
}

func (m *matrix) exact(x []float32, transposed bool) []float32 {
	in, out := m.lengths(transposed)
	y := make([]float32, len(x)/in*out)
	for at := range y {
		var sum float64
		for i, v := range x[at/out*in:][:in] {
			if transposed {
				sum += float64(v) * float64(m.weights[i*m.Inputs+at%out])
			} else {
				sum += float64(v) * float64(m.weights[at%out*m.Inputs+i])
			}
		}
		y[at] = float32(sum)
	}
	return y
}

func (m *matrix) replies(tb testing.TB, r Request, values [SeatCount][]byte) (replies [SeatCount][]byte) {
	_, size, err := m.Layout.Sizes(r)
	must(tb, err)
	for seat, share := range m.Shares {
		replies[seat] = make([]byte, size)
		must(tb, m.Layout.Multiply(m.Pool, share, r, values[seat], replies[seat]))
	}
	return replies
}

func (m *matrix) refreshed(tb testing.TB, seat int, seed Seed) []byte {
	var share bytes.Buffer
	must(tb, m.Layout.Refresh(&share, m.Shares[seat-1], seat, &seed))
	return share.Bytes()
}

func relativeError(got, want []float32) float64 {
	var difference, size float64
	for i, w := range want {
		difference += math.Pow(float64(got[i])-float64(w), 2)
		size += float64(w) * float64(w)
	}
	return math.Sqrt(difference / size)
}
