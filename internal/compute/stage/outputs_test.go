package stage

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
)

// newReplayer has outputs that take as much room as the cache.
func newReplayer(t *testing.T, room int) *Stage {
	s, _ := newSummer(t, room)
	s.outputs = outputFormat{width: 1, rowBytes: 4, exact: true, unit: 4}
	return s
}

func TestAKeptSlotReplaysItsKnownTokensWhateverWasGuessed(t *testing.T) {
	for seed := range uint64(20) {
		s, random := newReplayer(t, 1<<20), rand.New(rand.NewPCG(seed, 0))
		slot, want, sum := reserve(t, s, 4096, "", 70), make([]float32, 70), float32(0)
		var b tree.Builder
		b.Reset(len(want))
		for range 100 {
			for guessed := true; guessed; {
				token := random.Int32N(2)
				sum += float32(token)
				want, guessed = append(want, sum), b.Confirm(token)
			}
			for parent, n := uint8(tree.Trunk), random.IntN(4); n > 0; n-- {
				parent = b.Guess(parent, random.Int32N(2))
			}
			frame, x := b.Take(), []float32(nil)
			for _, token := range frame.Tokens {
				x = append(x, float32(token))
			}
			if err := errors.Join(slot.Plan(frame.Position, len(x), frame.Growth), slot.Run(x)); err != nil {
				t.Fatal(err)
			}
		}
		slot.Keep("k")
		slot = reserve(t, s, 4096, "k", 0)
		if got, err := slot.Replay(0, slot.Len()); err != nil || !slot.CanReplay() || !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %v (%v), want %v", seed, got, err, want)
		}
	}
}

func TestASlotNeverRegainsTokensOfAnotherText(t *testing.T) {
	s := newReplayer(t, 1<<20)
	reserve(t, s, 512, "", 500).Keep("k")
	slot := reserve(t, s, 512, "k", 0)
	slot.Limit(200)
	slot.Keep("k")
	slot = reserve(t, s, 512, "k", 0)
	slot.Limit(328)
	if _, err := slot.Replay(200, 1); err == nil || slot.Len() != 200 {
		t.Errorf("it has %d tokens, and replays the next (%v)", slot.Len(), err)
	}
}

func TestReplaysRunOutAcrossSessions(t *testing.T) {
	s := newReplayer(t, 1<<20)
	slot := reserve(t, s, 64, "", 10)
	for replay := range replaysPerRow + 1 {
		slot.Keep("k")
		slot = reserve(t, s, 64, "k", 0)
		can := slot.CanReplay()
		if _, err := slot.Replay(0, 10); can != (replay < replaysPerRow) || can != (err == nil) {
			t.Errorf("replay %d: offered %t, and gave %v", replay, can, err)
		}
	}
}

func TestOutputsTakeRoomButNeverKeepASessionOut(t *testing.T) {
	const page = engine.PageTokens
	s := newReplayer(t, 3*page+tree.Slots)
	first := reserve(t, s, page, "", 10)
	if free := s.Capacity().FreeTokens; free != page || !first.CanReplay() {
		t.Errorf("%d tokens are free", free)
	}
	if reserve(t, s, page, "", 10).CanReplay() {
		t.Error("outputs were kept with no room for them")
	}
}

func TestOutputsAreKeptAsExactlyAsALinkCarriesThem(t *testing.T) {
	c := model.Config{Architecture: model.Llama, Width: 32, Layers: 2, Heads: 2, KVHeads: 2, HeadDim: 16, FFN: 32, Vocab: 8, Context: 4096}
	for quant, tolerance := range map[model.Quant]float64{model.F32: 0, model.Q8_0: 1e-3} {
		shard := model.ShardSpec{Config: c, Layers: model.Range{End: 1}, Quant: quant}
		o, x, got := outputs{outputFormat: outputsOf(shard)}, make([]float32, c.Width), make([]float32, c.Width)
		for i := range x {
			x[i] = 1e6 * float32(math.Sin(float64(i))) // Beyond f16, as a first token can be.
		}
		o.write(0, tree.Growth{}, x)
		o.decode(got, o.row(0))
		for i := range x {
			if !(math.Abs(float64(got[i]-x[i])) <= 1e6*tolerance) {
				t.Errorf("%s: %v became %v", quant, x[i], got[i])
			}
		}
		last := shard
		last.Layers = model.Range{First: 1, End: 2}
		if more := SessionBytes(shard, 1024) - SessionBytes(last, 1024); more < int64(1024*o.rowBytes) {
			t.Errorf("%s: the estimate has %d bytes for outputs", quant, more)
		}
	}
}
