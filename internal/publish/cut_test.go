package publish

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
)

var llama8B = model.Config{Architecture: model.Llama, Width: 4096, Layers: 32, Heads: 32, KVHeads: 8, HeadDim: 128, FFN: 14336, Vocab: 128256, Context: 8192, NormEps: 1e-5, RopeTheta: 5e5}

// anyCutFits tries them all.
func anyCutFits(o Options, c model.Config, first int, memory []int64) bool {
	for end := first + 1; end <= c.Layers && len(memory) > 0; end++ {
		if o.Needs(o.spec(c, 0, model.Range{First: first, End: end}), 0) <= memory[0] && anyCutFits(o, c, end, memory[1:]) {
			return true
		}
	}
	return first == c.Layers && len(memory) == 0
}

func TestAPlanFitsWheneverAnyCutDoes(t *testing.T) {
	random, c, fitted := rand.New(rand.NewPCG(1, 2)), llama8B, 0
	c.Layers = 9
	for range 150 {
		var o Options
		for range 1 + random.IntN(4) {
			o.Memory = append(o.Memory, 1.4e9+random.Int64N(2.4e9))
		}
		d, err := o.Plan(c)
		memory := o.Memory
		if len(memory) == 1 {
			memory = slices.Repeat(memory, c.Layers)
		}
		if err != nil {
			if anyCutFits(o, c, 0, memory) {
				t.Fatalf("%v: %v", o.Memory, err)
			}
			continue
		}
		fitted++
		var layers []int
		for i, stage := range d.Stages {
			if layers = append(layers, stage.Layers.Len()); o.Needs(d.ShardSpec(i), len(d.Stages)) > memory[i] || i > 0 && stage.Layers.First != d.Stages[i-1].Layers.End {
				t.Fatalf("%v: stage %d has %v", o.Memory, i, stage.Layers)
			}
		}
		if _, err := cutAt(c, layers); err != nil || len(o.Memory) == 1 && len(layers) > DefaultStages && anyCutFits(o, c, 0, memory[:len(layers)-1]) {
			t.Fatalf("%v gave %v, %v", o.Memory, layers, err)
		}
	}
	if fitted < 30 || fitted > 120 {
		t.Errorf("%d of 150 fitted, so one outcome is hardly tested", fitted)
	}
}

func TestUnevenMachinesGetUnevenStages(t *testing.T) {
	for _, c := range []struct {
		o    Options
		want string
	}{
		{Options{Memory: []int64{16e9, 32e9, 16e9}}, "[4 19 9]"},
		{Options{Memory: []int64{16e9, 32e9, 16e9}, EntryLayers: 1}, "[1 21 10]"},
		{Options{Memory: []int64{64e9}}, "[9 11 12]"},
		{Options{Layers: []int{2, 30}}, "[2 30]"},
		{Options{Layers: []int{2, 3}}, "adds up to 5"},
		{Options{Layers: []int{33, -1}}, "from 1 to 31"},
		{Options{Memory: []int64{4e9}, Stages: 2}, "stages or more"},
		{Options{Memory: []int64{1e9}}, "no cut fits"},
		{Options{Memory: []int64{9e9, 1e9, 9e9}}, "stage 1 needs at least"},
		{Options{Memory: []int64{4e9, 4e9}}, "add one to --memory"},
		{Options{Memory: []int64{4e9, 4e9}, Stages: 3}, "leave out --stages"},
		{Options{Untrained: true, Quant: model.Q4_0}, "choose --quant"},
		{Options{Memory: []int64{4e9}, Blind: "all"}, "use --blind-stages"},
	} {
		d, err := c.o.Plan(llama8B)
		var layers []int
		for _, stage := range d.Stages {
			layers = append(layers, stage.Layers.Len())
		}
		if got := fmt.Sprint(layers, err); !strings.Contains(got, c.want) {
			t.Errorf("%v %v: got %s, want %s", c.o.Memory, c.o.Layers, got, c.want)
		}
	}
}
