package publish

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
)

// The words that Options.Blind takes beside a count or a range.
const (
	BlindAll  = "all"
	BlindNone = "none"
)

// A blindChoice is Options.Blind, read without the model.
type blindChoice struct {
	all bool
	// first is the range's first layer, or -1 if the layers follow the entry's own.
	first, count int
}

func (c blindChoice) isNone() bool { return !c.all && c.count == 0 }

func parseBlind(typed string) (blindChoice, error) {
	text := strings.ToLower(strings.TrimSpace(typed))
	if text == "" || text == BlindNone || text == BlindAll {
		return blindChoice{all: text == BlindAll, first: -1}, nil
	}
	from, to, isRange := strings.Cut(strings.ReplaceAll(text, "–", "-"), "-")
	a, errA := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	b, errB := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	switch {
	case !isRange && errA == nil:
		return blindChoice{first: -1, count: int(a)}, nil
	case isRange && errA == nil && errB == nil && a <= b:
		return blindChoice{first: int(a), count: int(b-a) + 1}, nil
	}
	return blindChoice{}, fmt.Errorf("--blind takes all, none, a number of layers such as 8, or a range such as 2-9, and not %.40q", typed)
}

// IsBlind reports whether the options ask for any blind layer.
func (o Options) IsBlind() bool {
	choice, err := parseBlind(o.Blind)
	return err == nil && !choice.isNone()
}

func (o Options) checkBlind() error {
	choice, err := parseBlind(o.Blind)
	switch {
	case err != nil:
		return err
	case choice.isNone() && o.BlindStages != 0:
		return errors.New("--blind-stages cuts the blind layers, and there are none; add --blind all, or leave it out")
	case !choice.isNone() && o.Unshielded:
		return errors.New("the entry of a blind stage can read its weights and every prompt, so it must be shielded or attested; leave out --unshielded")
	}
	return nil
}

// plan cuts a model's layers into the ring's stages and the blind ones, which the first of those covers.
func (o Options) plan(c model.Config) (ring []model.Range, shared []manifest.BlindStage, err error) {
	choice, err := parseBlind(o.Blind)
	if err != nil {
		return nil, nil, err
	}
	if choice.isNone() {
		ring, err = o.cut(c)
		return ring, nil, err
	}
	if c.IsMixture() {
		return nil, nil, fmt.Errorf("%w; use --blind none, with --attested and --policy to keep stages in confidential VMs", model.ErrBlindMixture)
	}
	layers, err := choice.layers(c.Layers, o.EntryLayers)
	if err != nil {
		return nil, nil, err
	}
	parts, most := cmp.Or(o.BlindStages, 1), min(layers.Len(), manifest.MaxBlindStages)
	if parts < 1 || parts > most {
		return nil, nil, fmt.Errorf("cannot cut %d blind layers into %d blind stages; give --blind-stages from 1 to %d", layers.Len(), parts, most)
	}
	for first := layers.First; parts > 0; parts-- {
		end := first + (layers.End-first)/parts
		shared, first = append(shared, manifest.BlindStage{Layers: model.Range{First: first, End: end}}), end
	}
	rest := c.Layers - layers.End
	switch stages := cmp.Or(o.Stages, min(DefaultStages, rest+1)); {
	case rest == 0 && stages == 1:
		return []model.Range{{End: c.Layers}}, shared, nil
	case rest == 0:
		return nil, nil, fmt.Errorf("--blind %s leaves no layer for an ordinary stage; leave out --stages, and use --blind-stages to spread the layers over more seats", o.Blind)
	case stages < 2 || stages > rest+1:
		return nil, nil, fmt.Errorf("--blind %s leaves layers %d-%d for ordinary stages; give --stages from 2 to %d, counting the entry", o.Blind, layers.End, c.Layers-1, rest+1)
	default:
		ring, err = model.Cut(c, stages, layers.End)
		return ring, shared, err
	}
}

// layers places the choice in a model. The entry has layers of its own only if it is asked to.
func (c blindChoice) layers(total, entry int) (model.Range, error) {
	r := model.Range{First: max(c.first, entry)}
	if r.End = r.First + c.count; c.all {
		r.End = total
	}
	switch {
	case c.first >= 0 && entry != 0 && entry != c.first:
		return r, fmt.Errorf("blind layers that begin at %d leave the entry that many, and --entry-layers asks for %d; leave that out", c.first, entry)
	case entry < 0 || entry >= total:
		return r, fmt.Errorf("with blind layers, the entry cannot have %d of the %d layers; choose between 0 and %d", entry, total, total-1)
	case r.End > total:
		return r, fmt.Errorf("layers %d-%d cannot be blind, since the model has layers 0-%d; choose fewer, or --blind all", r.First, r.End-1, total-1)
	}
	return r, nil
}

// defaultPrices has a client pay for every layer that a token passes through, and for a blind one at each of its seats.
func defaultPrices(d manifest.Description) manifest.Prices {
	return manifest.Prices{Token: uint64(d.Config.Layers + (manifest.Seats-1)*d.BlindLayers().Len()), LayerToken: 1}
}
