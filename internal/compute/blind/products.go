package blind

import (
	"slices"
	"sync"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

// Products is the engine.Products of an entry's blind layers. A token's result does not depend on its batch, its masks or the epoch.
type Products struct {
	keys       []*Key
	seats      []Seats
	workspaces sync.Pool
}

// NewProducts takes each blind stage's key and seats, in order.
func NewProducts(keys []*Key, seats []Seats) *Products {
	return &Products{keys: keys, seats: seats, workspaces: sync.Pool{New: func() any { return new(workspace) }}}
}

func (p *Products) locate(id engine.SiteID) (key *Key, seats Seats, site int) {
	stage := slices.IndexFunc(p.keys, func(k *Key) bool { return k.Layers.Contains(id.Layer) })
	key = p.keys[stage]
	return key, p.seats[stage], (id.Layer-key.Layers.First)*key.SitesInLayer() + id.Site
}

// Multiply implements engine.Products.
func (p *Products) Multiply(id engine.SiteID, outputs [][]float32, input []float32, add bool) error {
	w, _ := p.workspaces.Get().(*workspace)
	defer p.workspaces.Put(w)
	key, seats, site := p.locate(id)
	s := key.Sites[site]
	tokens := len(input) / s.Inputs
	for first := 0; first < tokens; first += s.maxTokens() {
		count := min(s.maxTokens(), tokens-first)
		if err := w.multiply(key, seats, Request{Site: site, Tokens: count}, input[first*s.Inputs:][:count*s.Inputs]); err != nil {
			return err
		}
		for token, step := range w.steps {
			results, rowSteps := w.results[token*s.Outputs:], key.sites[site].steps
			for _, output := range outputs {
				width := len(output) / tokens
				row := output[(first+token)*width:][:width]
				if !add {
					clear(row)
				}
				w.tier.AddScaled(row, results, step, rowSteps)
				results, rowSteps = results[width:], rowSteps[width:]
			}
		}
	}
	return nil
}

// MultiplyTransposed implements engine.Products. It folds the rows' steps into the gradient, since the sum is now across rows.
func (p *Products) MultiplyTransposed(id engine.SiteID, dst []float32, gradients [][]float32) error {
	w, _ := p.workspaces.Get().(*workspace)
	defer p.workspaces.Put(w)
	key, seats, site := p.locate(id)
	s := key.Sites[site]
	tokens := len(dst) / s.Inputs
	for first := 0; first < tokens; first += s.maxTokens() {
		count := min(s.maxTokens(), tokens-first)
		w.folded = w.folded[:0]
		for token := first; token < first+count; token++ {
			for _, gradient := range gradients {
				width := len(gradient) / tokens
				w.folded = append(w.folded, gradient[token*width:][:width]...)
			}
			row := w.folded[len(w.folded)-s.Outputs:]
			for i, step := range key.sites[site].steps {
				row[i] *= step
			}
		}
		if err := w.multiply(key, seats, Request{Site: site, Transposed: true, Tokens: count}, w.folded); err != nil {
			return err
		}
		for token, step := range w.steps {
			for i, v := range w.results[token*s.Inputs:][:s.Inputs] {
				dst[(first+token)*s.Inputs+i] = float32(float64(v) * step)
			}
		}
	}
	return nil
}
