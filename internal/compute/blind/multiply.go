package blind

import (
	"fmt"
	"sync"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// transposedTokens is how many tokens' sums a worker carries down a matrix.
const transposedTokens = 24

type scratch struct {
	sums     []int32
	residues []byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Multiply is a holder's whole work: it sets reply to the product of its share and a request's values. It checks all of them.
func (l Layout) Multiply(pool *engine.Pool, share []byte, r Request, masked, reply []byte) error {
	maskedBytes, replyBytes, err := l.Sizes(r)
	if err != nil {
		return err
	}
	if len(masked) != maskedBytes || len(reply) != replyBytes {
		return fmt.Errorf("a product has %d and %d bytes, not %d and %d", len(masked), len(reply), maskedBytes, replyBytes)
	}
	if err := l.checkSize(share); err != nil {
		return err
	}
	s, tier := l.Sites[r.Site], pool.Tier()
	if !s.areResidues(tier, masked) {
		return errNotResidues
	}
	if r.Transposed {
		blocks := (r.Tokens + transposedTokens - 1) / transposedTokens
		pool.Each(s.Primes*blocks, func(chunk, _ int) {
			first := chunk % blocks * transposedTokens
			s.multiplyTransposed(tier, share, chunk/blocks, masked, reply, first, min(first+transposedTokens, r.Tokens))
		})
	} else {
		pool.Each(s.Primes*s.groups(), func(chunk, _ int) {
			s.multiplyGroup(tier, share, chunk/s.Primes, chunk%s.Primes, masked, reply)
		})
	}
	return nil
}

// ofPrime returns one prime's matrix in a request or a reply.
func (s Site) ofPrime(values []byte, prime int) []byte {
	size := len(values) / s.Primes
	return values[prime*size:][:size]
}

func (s Site) areResidues(tier kernel.Tier, values []byte) bool {
	for i, prime := range primes[:s.Primes] {
		if !tier.AreResidues(s.ofPrime(values, i), prime) {
			return false
		}
	}
	return true
}

// Each quarter of a site is a band, as far as it has whole panels. A group is a panel of each band, or one of the panels left over.
func (s Site) bandPanels() int { return s.Outputs / panelRows / kernel.Bands }

func (s Site) groups() int { return s.panels() - (kernel.Bands-1)*s.bandPanels() }

// group returns one prime's rows in a group's first band, and the rows and bytes from each band to the next.
func (s Site) group(index, prime int) (first run, rowsApart, bytesApart int) {
	if panels := s.bandPanels(); index < panels {
		return s.run(index, prime), panels * panelRows, panels * panelRows * s.Primes * s.Inputs
	}
	first = s.run(index+(kernel.Bands-1)*s.bandPanels(), prime)
	if first.rows%kernel.Bands != 0 {
		return first, 0, 0 // Every band is the whole panel.
	}
	first.rows /= kernel.Bands
	return first, first.rows, first.rows * s.Inputs
}

func (s Site) multiplyGroup(tier kernel.Tier, share []byte, group, prime int, masked, reply []byte) {
	spare, _ := scratches.Get().(*scratch)
	defer scratches.Put(spare)
	r, rowsApart, bytesApart := s.group(group, prime)
	x, out := s.ofPrime(masked, prime), s.ofPrime(reply, prime)
	count := len(x) / s.Inputs * r.rows * kernel.Bands
	spare.sums, spare.residues = xslices.Resize(spare.sums, count), xslices.Resize(spare.residues, count)
	tier.MultiplyResidues(spare.sums, share[r.start:], x, r.rows, s.Inputs, bytesApart)
	tier.Reduce(spare.residues, spare.sums, r.prime)
	for i := range count / r.rows {
		token, band := i/kernel.Bands, i%kernel.Bands
		copy(out[token*s.Outputs+r.firstRow+band*rowsApart:][:r.rows], spare.residues[i*r.rows:])
	}
}

func (s Site) multiplyTransposed(tier kernel.Tier, share []byte, prime int, masked, reply []byte, first, end int) {
	spare, _ := scratches.Get().(*scratch)
	defer scratches.Put(spare)
	spare.sums = xslices.Resize(spare.sums, (end-first)*s.Inputs)
	clear(spare.sums)
	g := s.ofPrime(masked, prime)[first*s.Outputs:]
	for panel := range s.panels() {
		r := s.run(panel, prime)
		tier.AddTransposedResidues(spare.sums, share[r.start:r.end], g[r.firstRow:], s.Outputs, s.Inputs)
	}
	tier.Reduce(s.ofPrime(reply, prime)[first*s.Inputs:end*s.Inputs], spare.sums, primes[prime])
}

// Local is three shares in one process, as a publisher has them.
type Local struct {
	Layout Layout
	Shares [SeatCount][]byte
	Pool   *engine.Pool
}

// Exchange implements Seats.
func (l Local) Exchange(p *Product) error {
	var replies [SeatCount][]byte
	for seat, share := range l.Shares {
		replies[seat] = make([]byte, p.ReplyBytes)
		if err := l.Layout.Multiply(l.Pool, share, p.Request, p.Masked[seat], replies[seat]); err != nil {
			return err
		}
	}
	if !p.Accept(replies) {
		return ErrWrongProduct
	}
	return nil
}
