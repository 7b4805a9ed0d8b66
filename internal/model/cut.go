package model

import "fmt"

// Range is a stage's layers, [First, End). The stage with First == 0 is the entry.
type Range struct {
	First int `json:"first"`
	End   int `json:"end"`
}

// Len returns the number of layers.
func (r Range) Len() int { return r.End - r.First }

// Contains reports whether a layer is in the range.
func (r Range) Contains(layer int) bool { return layer >= r.First && layer < r.End }

// Span joins consecutive ranges. It is empty if there are none.
func Span(ranges []Range) Range {
	if len(ranges) == 0 {
		return Range{}
	}
	return Range{ranges[0].First, ranges[len(ranges)-1].End}
}

// Entry reports whether the stage also holds the embedding and the head.
func (r Range) Entry() bool { return r.First == 0 }

// Validate checks that r is a non-empty run of c's layers.
func (r Range) Validate(c Config) error {
	if r.First < 0 || r.First >= r.End || r.End > c.Layers {
		return fmt.Errorf("layers [%d, %d) are not a stage of a model with %d layers", r.First, r.End, c.Layers)
	}
	return nil
}

// Cut divides the layers into stages so that the dearest stage is as cheap as it can be. Cost is the number of weights
// that a token reads; the entry's includes the head. Unless it is 0, entry fixes how many layers the entry has.
func Cut(c Config, stages, entry int) ([]Range, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	if c.Layers < 2 {
		return nil, fmt.Errorf("a model with %d layer cannot be cut into stages; choose a deeper one", c.Layers)
	}
	if stages < 2 || stages > c.Layers {
		return nil, fmt.Errorf("cannot cut %d layers into %d stages; choose between 2 and %d", c.Layers, stages, c.Layers)
	}
	if most := c.Layers - (stages - 1); entry < 0 || entry > most {
		return nil, fmt.Errorf("with %d layers in %d stages, the entry cannot have %d; choose between 1 and %d", c.Layers, stages, entry, most)
	}
	if entry == 0 {
		entry = entryLayers(c, stages)
	}
	ranges := []Range{{0, entry}}
	for left := stages - 1; left > 0; left-- {
		first := ranges[len(ranges)-1].End
		ranges = append(ranges, Range{first, first + (c.Layers-first)/left})
	}
	return ranges, nil
}

// Cost is the number of weights that a token reads in a stage.
func (r Range) Cost(c Config) int64 {
	cost := c.layersCost(r)
	if r.Entry() {
		cost += c.headCost()
	}
	return cost
}

func entryLayers(c Config, stages int) int {
	layer, head := c.layersCost(Range{End: c.Layers})/int64(c.Layers), c.headCost()
	dearest := func(entry int) int64 {
		longest := (c.Layers - entry + stages - 2) / (stages - 1)
		return max(head+int64(entry)*layer, int64(longest)*layer)
	}
	best := 1
	for entry := 2; entry <= c.Layers-(stages-1); entry++ {
		if dearest(entry) <= dearest(best) {
			best = entry
		}
	}
	return best
}

func (c Config) layersCost(layers Range) int64 { return c.countWeights(layers, c.Experts.Used) }

// Stored is the number of weights in a stage's matrices, with every expert and the embedding.
func (r Range) Stored(c Config) int64 {
	stored := c.countWeights(r, c.Experts.Count)
	if r.Entry() {
		stored += c.headCost()
	}
	if r.Entry() && !c.TiedHead {
		stored += int64(c.Width) * int64(c.Vocab)
	}
	return stored
}

// countWeights takes so many experts from each mixture.
func (c Config) countWeights(layers Range, experts int) (count int64) {
	of := func(s Site) int64 { return int64(s.Inputs) * int64(s.Outputs()) }
	for index := layers.First; index < layers.End; index++ {
		for _, s := range c.Layer(index) {
			if count += of(s.In) + of(s.Out); s.Routed != nil {
				count += of(s.Routed.Router) + int64(experts)*(of(s.Routed.In)+of(s.Routed.Out))
			}
		}
	}
	return count
}

func (c Config) headCost() int64 {
	rows := c.Vocab
	if c.TiedHead {
		rows += c.Width // the mix that stands in for the final norm's scale
	}
	return int64(c.Width) * int64(rows)
}
