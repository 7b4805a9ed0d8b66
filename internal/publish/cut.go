package publish

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

// A plan leaves room for this many tokens of cache, beyond the least with which a holder runs.
const spareCacheTokens = 6144

// Plan lays out a model as Publish would, from its config alone. Each shard has its size, and nothing else.
func (o Options) Plan(c model.Config) (d manifest.Description, err error) {
	o.Quant = cmp.Or(o.Quant, model.Q8_0)
	if err := cmp.Or(o.checkBlind(), o.checkCut(), o.checkUntrained()); err != nil {
		return d, err
	}
	if o.Untrained {
		if c, err = asBorn(c); err != nil {
			return d, err
		}
	}
	ring, shared, err := o.plan(c)
	d = manifest.Description{Config: c, Quant: o.Quant, Blind: shared}
	for number, layers := range ring {
		d.Stages = append(d.Stages, manifest.Stage{Layers: layers})
		d.Stages[number].Shard.Bytes = shardBytes(d.ShardSpec(number))
	}
	return d, err
}

func (o Options) checkCut() error {
	switch listed := max(len(o.Memory), len(o.Layers)); {
	case listed > 0 && o.IsBlind():
		return errors.New("--memory and --layers cut ordinary stages; with --blind, use --blind-stages, and `peernode plan` shows what each seat needs")
	case len(o.Layers) > 0 && (len(o.Memory) > 0 || o.EntryLayers != 0):
		return errors.New("--layers says how to cut every stage; leave out --memory and --entry-layers")
	case len(o.Layers) == 1:
		return errors.New("--layers takes a number for each stage, the entry first, such as 4,12,14")
	case listed > 1 && o.Stages != 0 && o.Stages != listed:
		return fmt.Errorf("--stages is %d, and the list is for %d; leave out --stages", o.Stages, listed)
	}
	return nil
}

func shardBytes(spec model.ShardSpec) (bytes int64) {
	for _, t := range spec.Tensors() {
		bytes += t.Info(spec.Quant).Size()
	}
	return bytes
}

// Needs is the memory that a plan gives a stage's holders, in a ring of so many stages.
func (o Options) Needs(spec model.ShardSpec, stages int) int64 {
	need, _ := stage.Memory(spec)
	if o.Untrained { // Each release loads a second shard while training goes on.
		place := train.Place{Config: spec.Config, Layers: spec.Layers, Number: spec.Stage, Stages: stages}
		need = stage.SharedMemory(spec) + pretrain.PlannedLoad(pretrain.NewWindow(spec.Config)).Memory(place)
	}
	return need + stage.SessionBytes(spec, spareCacheTokens)
}

// cut divides a model with no blind layers.
func (o Options) cut(c model.Config) ([]model.Range, error) {
	if len(o.Layers) > 0 {
		return cutAt(c, o.Layers)
	}
	if len(o.Memory) > 1 {
		return o.fit(c, o.Memory)
	}
	stages := cmp.Or(o.Stages, min(DefaultStages, max(c.Layers, 2)))
	if len(o.Memory) == 0 {
		return model.Cut(c, stages, o.EntryLayers)
	}
	fewest, err := o.FewestStages(c)
	if err != nil {
		return nil, err
	}
	if o.Stages != 0 && o.Stages < fewest {
		return nil, fmt.Errorf("holders with %s need %d stages or more; raise --stages, or leave it out", printable.Size(o.Memory[0]), fewest)
	}
	stages = max(stages, fewest)
	even, err := model.Cut(c, stages, o.EntryLayers)
	for number, layers := range even {
		if o.Needs(o.spec(c, number, layers), stages) > o.Memory[0] {
			return o.fit(c, slices.Repeat(o.Memory, stages))
		}
	}
	return even, err
}

func cutAt(c model.Config, counts []int) (ranges []model.Range, _ error) {
	for _, count := range counts {
		first := model.Span(ranges).End
		if ranges = append(ranges, model.Range{First: first, End: first + count}); count < 1 || count > c.Layers {
			return nil, fmt.Errorf("each stage in --layers has from 1 to %d", c.Layers-1)
		}
	}
	if total := model.Span(ranges).End; total != c.Layers {
		return nil, fmt.Errorf("--layers adds up to %d, and must to the model's %d", total, c.Layers)
	}
	return ranges, nil
}

func (o Options) spec(c model.Config, number int, layers model.Range) model.ShardSpec {
	spec := model.ShardSpec{Config: c, Stage: number, Layers: layers, Quant: cmp.Or(o.Quant, model.Q8_0)}
	spec.Bytes = shardBytes(spec)
	return spec
}

// FewestStages is how many it takes if every holder has the first of Memory.
func (o Options) FewestStages(c model.Config) (int, error) {
	if _, err := model.Cut(c, 2, o.EntryLayers); err != nil {
		return 0, err
	}
	most := c.Layers - max(o.EntryLayers-1, 0)
	for stages := 2; stages <= most; stages++ {
		if ranges := o.fill(c, slices.Repeat(o.Memory[:1], stages), 1); model.Span(ranges).End == c.Layers {
			return stages, nil
		}
	}
	need := max(o.Needs(o.spec(c, 0, model.Range{End: max(o.EntryLayers, 1)}), most), o.Needs(o.spec(c, 1, model.Range{First: c.Layers - 1, End: c.Layers}), most))
	return 0, fmt.Errorf("no cut fits holders with %s, since even the smallest stages need up to %s; give more, or a list with more for the entry first, or a smaller --quant",
		printable.Size(o.Memory[0]), printable.AtLeast(need))
}

// fit gives each stage's shard as nearly as it can the same share of that stage's memory.
func (o Options) fit(c model.Config, memory []int64) ([]model.Range, error) {
	if _, err := model.Cut(c, len(memory), o.EntryLayers); err != nil {
		return nil, err
	}
	best := o.fill(c, memory, 1)
	if end := model.Span(best).End; len(best) < len(memory) {
		layers := model.Range{First: end, End: max(end+1, o.EntryLayers)}
		return nil, fmt.Errorf("stage %d needs at least %s, and --memory gives it %s; raise that, or choose a smaller --quant",
			len(best), printable.AtLeast(o.Needs(o.spec(c, len(best), layers), len(memory))), printable.Size(memory[len(best)]))
	} else if end < c.Layers {
		return nil, fmt.Errorf("these machines have room for %d of the model's %d layers; add one to --memory, or choose a smaller --quant", end, c.Layers)
	}
	for low, high := 0.0, 1.0; high-low > 1e-7; {
		share := (low + high) / 2
		if ranges := o.fill(c, memory, share); model.Span(ranges).End == c.Layers {
			best, high = ranges, share
		} else {
			low = share
		}
	}
	return best, nil
}

// fill gives each stage in turn the layers that fit, up to a share of its memory. It stops at one that has room for none.
func (o Options) fill(c model.Config, memory []int64, share float64) (ranges []model.Range) {
	for number, size := range memory {
		first, least := model.Span(ranges).End, 1
		most := c.Layers - first - (len(memory) - 1 - number)
		if number == 0 && o.EntryLayers != 0 {
			least, most = o.EntryLayers, o.EntryLayers
		}
		count := sort.Search(most, func(i int) bool {
			spec := o.spec(c, number, model.Range{First: first, End: first + i + 1})
			return o.Needs(spec, len(memory)) > size || i >= least && float64(spec.Bytes) > share*float64(size)
		})
		if count < least {
			break
		}
		ranges = append(ranges, model.Range{First: first, End: first + count})
	}
	return ranges
}
