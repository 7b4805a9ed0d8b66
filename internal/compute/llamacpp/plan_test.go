package llamacpp

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}

func perTokenInLayer(bytes int64) func(placement) int64 {
	return func(p placement) int64 { return bytes * int64(p.Layers) * int64(wholeWindows(p.Room)) }
}

func TestAPlacementFitsAndWastesNothing(t *testing.T) {
	random, kinds := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for range 5000 {
		c := costs{layers: 1 + random.IntN(40), layer: random.Int64N(1 << 29), head: random.Int64N(2) << 29, fixed: driverBytes, cache: perTokenInLayer(4096)}
		free, room := random.Int64N(16<<30), 2048+random.IntN(1<<18)
		p, err := c.place(free, 0, room)
		least := min(room/engine.PageTokens*engine.PageTokens, leastRoom)
		if err != nil {
			if kinds["none"]++; c.of(placement{Layers: 1, Room: least}) <= free {
				t.Fatalf("%+v in %d: %v", c, free, err)
			}
			continue
		}
		kept := min((free-c.of(placement{Layers: p.Layers, Head: p.Head, Room: least}))/2, tuningBytes)
		switch {
		case c.of(p) > free-kept, p.Room > min(room, mostRoom), p.Room < least, p.Room%engine.PageTokens != 0, p.Head && p.Layers < c.layers:
			t.Fatalf("%+v in %d: %+v is too much", c, free, p)
		case p.Layers < c.layers && c.of(placement{Layers: p.Layers + 1, Room: least}) <= free,
			p.Layers == c.layers && c.head > 0 && !p.Head && c.of(placement{Layers: p.Layers, Head: true, Room: least}) <= free,
			p.Room+windowStep <= min(room, mostRoom) && c.of(placement{Layers: p.Layers, Head: p.Head, Room: p.Room + windowStep}) <= free-kept:
			t.Fatalf("%+v in %d: %+v is too little", c, free, p)
		case p.Head:
			kinds["all"]++
		case p.Layers < c.layers:
			kinds["some"]++
		}
	}
	if len(kinds) < 3 {
		t.Errorf("only these cases came up: %v", kinds)
	}
}

func TestOnlyTheCacheGivesWayToAPretrainer(t *testing.T) {
	c := costs{layers: 4, layer: 1e9, leave: 9e9, cache: perTokenInLayer(4096)}
	if p, err := c.place(10e9, 0, mostRoom); err != nil || p != (placement{Layers: 4, Room: leastRoom}) {
		t.Errorf("got %+v (%v)", p, err)
	}
}

func TestACountOfLayersIsKeptOrRefused(t *testing.T) {
	c := costs{layers: 10, layer: 1e9, cache: perTokenInLayer(2)}
	for asked, want := range map[int]int{3: 3, 99: 10} {
		if p, err := c.place(20e9, asked, 4096); err != nil || p.Layers != want {
			t.Errorf("asked for %d, and got %+v (%v)", asked, p, err)
		}
	}
	_, err := c.place(4.5e9, 6, 4096)
	wantError(t, err, "6 layers need 6.0 GB, and 4.5 GB is free", "--gpu-layers 4")
	_, err = c.place(0.5e9, 0, 4096)
	wantError(t, err, "one layer needs 1.0 GB", "--device cpu")
}

func TestTheBestGPUIsTheRoomiestThatIsNotIntegrated(t *testing.T) {
	const accelerator = 3
	l := Library{Devices: []Device{{Kind: CPU, Free: 99}, {Kind: accelerator, Free: 99}}}
	_, err := l.BestGPU()
	wantError(t, err, "finds no GPU", "install")
	for _, best := range []Device{{Kind: IntegratedGPU, Free: 50}, {Kind: GPU, Free: 4}, {Kind: GPU, Free: 8}} {
		l.Devices = append(l.Devices, best, Device{Kind: IntegratedGPU, Free: 1})
		if got, err := l.BestGPU(); err != nil || got != best {
			t.Errorf("got %+v (%v), want %+v", got, err, best)
		}
	}
}
