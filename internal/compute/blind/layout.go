// Package blind is the arithmetic of blind stages. Three seats each hold a Shamir share of a stage's matrices, and multiply it
// by a share of the input. The entry combines their replies into the exact product, and checks it.
// See docs/internals/blind.md.
package blind

import (
	"fmt"
	"iter"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

const (
	// SeatCount is the number of seats.
	SeatCount = model.Seats
	// MaxProductBytes bounds a request's values, and a reply's.
	MaxProductBytes = 4 << 20

	// Rounding error grows with the root of a row's length. With three primes it passes q8_0's here.
	longestForThreePrimes = 2400
	// panelRows is the number of rows whose residues a share keeps together.
	panelRows = 32
)

var primes = [...]int32{251, 241, 239, 233}

// A Site is the matrices of one of a layer's sites, stacked.
type Site struct {
	Inputs, Outputs int
	// Primes is the number of residues of each value.
	Primes int

	offset int // in a share
}

func newSite(inputs, outputs, offset int) Site {
	if inputs > longestForThreePrimes {
		return Site{inputs, outputs, 4, offset}
	}
	return Site{inputs, outputs, 3, offset}
}

func (s Site) bytes() int { return s.Inputs * s.Outputs * s.Primes }

func (s Site) panels() int { return (s.Outputs + panelRows - 1) / panelRows }

// A run is one prime's residues of a panel of rows, row by row.
type run struct {
	prime          int32
	firstRow, rows int
	start, end     int // in a share
}

func (s Site) run(panel, prime int) run {
	r := run{prime: primes[prime], firstRow: panel * panelRows, rows: min(panelRows, s.Outputs-panel*panelRows)}
	r.start = s.offset + (r.firstRow*s.Primes+prime*r.rows)*s.Inputs
	r.end = r.start + r.rows*s.Inputs
	return r
}

// A Layout is the shape of a blind stage. A share holds each site's panels in order, and each panel once for each prime,
// so that it is both dealt and multiplied from start to end.
type Layout struct {
	Layers model.Range
	// Sites has those of every layer, in order.
	Sites []Site
}

// NewLayout describes some layers of a valid config.
func NewLayout(c model.Config, layers model.Range) (Layout, error) {
	l, offset := Layout{Layers: layers}, 0
	for layer := layers.First; layer < layers.End; layer++ {
		for _, described := range c.Layer(layer).Sites() {
			s := newSite(described.Inputs, described.Outputs(), offset)
			if max(s.Inputs, s.Outputs) > kernel.MaxResidueSum {
				return Layout{}, fmt.Errorf("a blind stage's matrices have at most %d rows or columns, and this model's are %d by %d; use --blind none",
					kernel.MaxResidueSum, s.Outputs, s.Inputs)
			}
			l.Sites, offset = append(l.Sites, s), offset+s.bytes()
		}
	}
	return l, layers.Validate(c)
}

// Bytes is the size of a share.
func (l Layout) Bytes() int64 {
	last := l.Sites[len(l.Sites)-1]
	return int64(last.offset + last.bytes())
}

// SitesInLayer is the number of round trips that a layer takes.
func (l Layout) SitesInLayer() int { return len(l.Sites) / l.Layers.Len() }

// runs yields, in order, those that overlap the bytes from start to end, cut to them.
func (l Layout) runs(start, end int) iter.Seq[run] {
	return func(yield func(run) bool) {
		for _, s := range l.Sites {
			for panel := max(start-s.offset, 0) / (panelRows * s.Primes * s.Inputs); panel < s.panels(); panel++ {
				for prime := range s.Primes {
					r := s.run(panel, prime)
					if r.start >= end {
						return
					}
					if r.start, r.end = max(r.start, start), min(r.end, end); r.start < r.end && !yield(r) {
						return
					}
				}
			}
		}
	}
}

// Residues copies one prime's matrix, [outputs, inputs], out of a share.
func (l Layout) Residues(share []byte, site, prime int) []byte {
	s := l.Sites[site]
	matrix := make([]byte, 0, s.Inputs*s.Outputs)
	for panel := range s.panels() {
		r := s.run(panel, prime)
		matrix = append(matrix, share[r.start:r.end]...)
	}
	return matrix
}

// A Request says which product some values are for. They, and the reply's, are a matrix for each prime, with a row for each token.
type Request struct {
	Site       int
	Transposed bool
	Tokens     int
}

// lengths returns those of a token's row in a request and in its reply.
func (s Site) lengths(transposed bool) (in, out int) {
	if transposed {
		return s.Outputs, s.Inputs
	}
	return s.Inputs, s.Outputs
}

func (s Site) maxTokens() int { return MaxProductBytes / (s.Primes * max(s.Inputs, s.Outputs)) }

// Sizes checks a request from a peer, and returns the bytes of its values and of its reply.
func (l Layout) Sizes(r Request) (masked, reply int, err error) {
	if r.Site < 0 || r.Site >= len(l.Sites) {
		return 0, 0, fmt.Errorf("there is no site %d in a blind stage of %d", r.Site, len(l.Sites))
	}
	s := l.Sites[r.Site]
	if r.Tokens < 1 || r.Tokens > s.maxTokens() {
		return 0, 0, fmt.Errorf("a product at site %d takes from 1 to %d tokens, not %d", r.Site, s.maxTokens(), r.Tokens)
	}
	in, out := s.lengths(r.Transposed)
	return r.Tokens * s.Primes * in, r.Tokens * s.Primes * out, nil
}
