package blind

import (
	"errors"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// ErrWrongProduct reports that no three replies passed the check.
var ErrWrongProduct = errors.New("the seats' replies do not make the right product")

// Seats reaches the holders of one blind stage. Serving and each tape may call it at the same time.
type Seats interface {
	// Exchange has one holder of each seat, all in one epoch, multiply that seat's values. It returns nil once Accept has
	// taken their replies, and keeps nothing of the product afterwards.
	Exchange(*Product) error
}

// A Product is one request to the three seats.
type Product struct {
	Request
	// Masked has each seat's values. Any one of them is uniformly random, and any two give the input away.
	Masked     [SeatCount][]byte
	ReplyBytes int

	site     Site
	check    check
	tier     kernel.Tier
	noise    uniform
	integers []int32
	expected []uint64 // for each token
	results  []int32
	spare    []int32
	accepted bool
}

// Mask replaces Masked, and so makes earlier replies useless. Exchange calls it before it asks holders of another epoch,
// or one of them and a holder of the old epoch would have the input. Each call takes a new seed from the system.
func (p *Product) Mask() {
	p.noise.startFresh()
	p.split()
}

func (p *Product) split() {
	for seat := range p.Masked {
		p.Masked[seat] = xslices.Resize(p.Masked[seat], p.site.Primes*len(p.integers))
	}
	for i, prime := range primes[:p.site.Primes] {
		var shares [SeatCount][]byte
		for seat, masked := range p.Masked {
			shares[seat] = p.site.ofPrime(masked, i)
		}
		split(p.tier, &shares, p.integers, prime, &p.noise)
	}
}

// WellFormed reports whether a reply has the right size and only residues. One that is not shows that its sender is faulty.
func (p *Product) WellFormed(reply []byte) bool {
	return len(reply) == p.ReplyBytes && p.site.areResidues(p.tier, reply)
}

// lagrange takes a polynomial of degree 2 from its values at 1, 2 and 3 to its value at 0.
var lagrange = [SeatCount]int32{3, -3, 1}

// Accept reports whether three replies make the right product, and if so keeps it. It may be called again with others.
// A residue has one encoding, so honest holders of a seat reply with the same bytes.
func (p *Product) Accept(replies [SeatCount][]byte) bool {
	for _, reply := range replies {
		if !p.WellFormed(reply) {
			return false
		}
	}
	p.spare = xslices.Resize(p.spare, p.ReplyBytes/p.site.Primes)
	p.site.Combine(p.spare, replies, lagrange)
	for token, expected := range p.expected {
		if dot(p.check.out, p.spare[token*len(p.check.out):]) != expected {
			return false
		}
	}
	p.results, p.spare, p.accepted = p.spare, p.results, true
	return true
}

// A workspace is the buffers of one product at a time.
type workspace struct {
	Product
	steps  []float64 // for each token
	folded []float32
}

// multiply rounds and masks a request's values, and leaves their checked product in results, to be multiplied by steps.
func (w *workspace) multiply(k *Key, seats Seats, r Request, values []float32) error {
	s, key := k.Sites[r.Site], &k.sites[r.Site]
	in, out := s.lengths(r.Transposed)
	longest := s.longest()
	w.Request, w.site, w.check, w.ReplyBytes, w.accepted = r, s, key.forward, r.Tokens*s.Primes*out, false
	if r.Transposed {
		w.check, longest = key.backward, s.modulus()/2/key.longestColumn
	}
	w.tier, _ = kernel.Chosen() // Every tier gives the same bytes.
	w.integers, w.steps, w.expected = xslices.Resize(w.integers, len(values)), w.steps[:0], w.expected[:0]
	for at := 0; at < len(values); at += in {
		w.steps = append(w.steps, round(w.tier, w.integers[at:at+in], values[at:at+in], longest))
		w.expected = append(w.expected, dot(w.check.in, w.integers[at:]))
	}
	w.Mask()
	if err := seats.Exchange(&w.Product); err != nil || w.accepted {
		return err
	}
	return ErrWrongProduct
}
