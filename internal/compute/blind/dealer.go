package blind

import (
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A Deal is a blind stage, and where its shares go. A share whose writer is nil is not kept.
type Deal struct {
	Layout Layout
	Shares [SeatCount]io.Writer
}

// A Dealer is a shard.Dealer. Its keys depend only on the weights and the secret, so that a recovery can make them again.
// The noise in its shares comes from the system, since one seat's shares of two models with the same noise would show their difference.
type Dealer struct {
	deals  []Deal // those left
	secret *Seed
	tier   kernel.Tier
	noise  uniform

	site, rows int // the site in progress, and how many of its rows have come
	key        siteKey
	columns    []checkSum // r'W
	squares    []int64    // of the columns
	row        []float32
	panel      []int32
	shares     [SeatCount][]byte
}

// NewDealer deals the blind stages in order. The check vectors are derived from the secret.
func NewDealer(secret *Seed, deals []Deal) *Dealer {
	tier, _ := kernel.Chosen() // Every tier gives the same bytes.
	return &Dealer{deals: deals, secret: secret, tier: tier}
}

// Deal implements shard.Dealer.
func (d *Dealer) Deal(rows []byte) error {
	s := d.deals[0].Layout.Sites[d.site]
	if d.rows == 0 {
		if err := d.begin(s); err != nil {
			return err
		}
	}
	for data := range slices.Chunk(rows, gguf.F32.RowBytes(s.Inputs)) {
		gguf.F32.Decode(d.row, data)
		d.add(s)
		if d.rows%panelRows == 0 || d.rows == s.Outputs {
			if err := d.flush(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Dealer) begin(s Site) error {
	layout := d.deals[0].Layout
	seed, err := hkdf.Key(sha256.New, d.secret[:], nil, fmt.Sprintf("gimbal/blind-check/1/%d", layout.Layers.First*layout.SitesInLayer()+d.site), len(Seed{}))
	if err != nil {
		return err
	}
	d.noise.start((*Seed)(seed))
	clear(seed)
	d.key = siteKey{forward: check{out: d.noise.checkVector(s.Outputs)}, backward: check{out: d.noise.checkVector(s.Inputs)}}
	d.noise.startFresh()
	d.columns, d.squares, d.row = make([]checkSum, s.Inputs), make([]int64, s.Inputs), make([]float32, s.Inputs)
	return nil
}

// add rounds a row into the panel, and counts it in the key.
func (d *Dealer) add(s Site) {
	d.panel = slices.Grow(d.panel, s.Inputs)[:len(d.panel)+s.Inputs]
	integers := d.panel[len(d.panel)-s.Inputs:]
	d.key.steps = append(d.key.steps, float32(round(d.tier, integers, d.row, s.longest())))
	d.key.backward.in = append(d.key.backward.in, dot(d.key.backward.out, integers))
	r := d.key.forward.out[d.rows]
	for i, v := range integers {
		d.columns[i] = d.columns[i].plus(r, v)
		d.squares[i] += int64(v) * int64(v)
	}
	d.rows++
}

func (d *Dealer) flush(s Site) error {
	for seat := range d.shares {
		d.shares[seat] = xslices.Resize(d.shares[seat], len(d.panel))
	}
	for _, prime := range primes[:s.Primes] {
		split(d.tier, &d.shares, d.panel, prime, &d.noise)
		for seat, w := range d.deals[0].Shares {
			if w == nil {
				continue
			}
			if _, err := w.Write(d.shares[seat]); err != nil {
				return err
			}
		}
	}
	d.panel = d.panel[:0]
	return nil
}

// SiteKey implements shard.Dealer.
func (d *Dealer) SiteKey() []byte {
	for _, sum := range d.columns {
		d.key.forward.in = append(d.key.forward.in, sum.reduced())
	}
	d.key.longestColumn = int64(math.Sqrt(float64(slices.Max(d.squares)))) + 1
	d.noise.erase()
	if d.site, d.rows = d.site+1, 0; d.site == len(d.deals[0].Layout.Sites) {
		d.deals, d.site = d.deals[1:], 0
	}
	return d.key.encode()
}
