package blind

import (
	"bytes"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

const probeTokens = 8

// A Probe is eight random products at one site. A new share must pass one at every site before it is used.
// Its values say nothing of any text, so every seat gets the same ones, unmasked. Any two seats' replies then make the
// product, so a probe can check a share while the third seat is empty, and can tell which of three shares is bad.
type Probe struct {
	Request
	Values     []byte
	ReplyBytes int

	site     Site
	check    check
	integers []int32
}

// NewProbe draws one for a site.
func (k *Key) NewProbe(site int) *Probe {
	s := k.Sites[site]
	p := &Probe{
		Request: Request{Site: site, Tokens: probeTokens}, ReplyBytes: probeTokens * s.Primes * s.Outputs,
		site: s, check: k.sites[site].forward, integers: make([]int32, probeTokens*s.Inputs),
	}
	var noise uniform
	noise.startFresh()
	residues := make([]byte, len(p.integers))
	for i := range residues {
		// From 1 to 16 in size: never zero, so one wrong residue always shows, and short enough that twice the product cannot wrap.
		b := int32(noise.take(1)[0])
		p.integers[i] = (b&15 + 1) * (b>>7*2 - 1)
		residues[i] = byte(p.integers[i])
	}
	p.Values = bytes.Repeat(residues, s.Primes)
	return p
}

// Passes reports whether two seats' replies come from shares of the right weights in one epoch.
func (p *Probe) Passes(a []byte, seatA int, b []byte, seatB int) bool {
	tier, _ := kernel.Chosen() // Every tier gives the same bytes.
	if checkSeats(seatA, seatB) != nil || seatA == seatB || len(a) != p.ReplyBytes || len(b) != p.ReplyBytes ||
		!p.site.areResidues(tier, a) || !p.site.areResidues(tier, b) {
		return false
	}
	results, inputs := make([]int32, probeTokens*p.site.Outputs), make([]int32, len(p.integers))
	p.site.Combine(results, [SeatCount][]byte{a, b, b}, [SeatCount]int32{int32(seatB), int32(-seatA), 0})
	for i, v := range p.integers {
		inputs[i] = int32(seatB-seatA) * v
	}
	for token := range probeTokens {
		if dot(p.check.out, results[token*p.site.Outputs:]) != dot(p.check.in, inputs[token*p.site.Inputs:]) {
			return false
		}
	}
	return true
}
