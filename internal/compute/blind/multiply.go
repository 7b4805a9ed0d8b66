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

var spareSums = sync.Pool{New: func() any { return new([]int32) }}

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
		pool.Each(s.panels(), func(panel, _ int) { s.multiplyPanel(tier, share, panel, masked, reply) })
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

func (s Site) multiplyPanel(tier kernel.Tier, share []byte, panel int, masked, reply []byte) {
	sums, _ := spareSums.Get().(*[]int32)
	defer spareSums.Put(sums)
	for prime := range s.Primes {
		r, x, out := s.run(panel, prime), s.ofPrime(masked, prime), s.ofPrime(reply, prime)
		tokens := len(x) / s.Inputs
		*sums = xslices.Resize(*sums, tokens*r.rows)
		tier.MultiplyResidues(*sums, share[r.start:r.end], x, s.Inputs)
		for token := range tokens {
			tier.Reduce(out[token*s.Outputs+r.firstRow:][:r.rows], (*sums)[token*r.rows:][:r.rows], r.prime)
		}
	}
}

func (s Site) multiplyTransposed(tier kernel.Tier, share []byte, prime int, masked, reply []byte, first, end int) {
	sums, _ := spareSums.Get().(*[]int32)
	defer spareSums.Put(sums)
	*sums = xslices.Resize(*sums, (end-first)*s.Inputs)
	clear(*sums)
	g := s.ofPrime(masked, prime)[first*s.Outputs:]
	for panel := range s.panels() {
		r := s.run(panel, prime)
		tier.AddTransposedResidues(*sums, share[r.start:r.end], g[r.firstRow:], s.Outputs, s.Inputs)
	}
	tier.Reduce(s.ofPrime(reply, prime)[first*s.Inputs:end*s.Inputs], *sums, primes[prime])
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
