package train

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func randomMinibatch(random *rand.Rand, window int) Minibatch {
	minibatch := Minibatch{Rate: 0.1}
	for range 1 + random.IntN(16) {
		tokens := make([]int32, 2+random.IntN(window-1))
		for i := range tokens {
			tokens[i] = random.Int32N(256)
		}
		minibatch.Sequences = append(minibatch.Sequences, NewSequence(tokens, slices.Repeat([]bool{true}, len(tokens))))
	}
	return minibatch
}

func TestPackingKeepsEveryTokenInOrderWithinTheLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		settings := Settings{Rank: 1, Window: 2 + random.IntN(1000)}
		minibatch := randomMinibatch(random, settings.Window)
		plan, batches := minibatch.Pack(1 + random.IntN(30))
		var got, want []int32
		for i, batch := range batches {
			if got = append(got, batch.Tokens...); len(batch.Targets) != sum(plan.Batches[i]) {
				t.Fatalf("batch %d has %d targets, and the plan says %v", i, len(batch.Targets), plan.Batches[i])
			}
		}
		for _, s := range minibatch.Sequences {
			want = append(want, s.Tokens...)
		}
		if err := plan.validate(settings); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%v: %v", plan, err)
		}
	}
}

func TestAMinibatchThatTheModelCannotTakeIsRefused(t *testing.T) {
	one := func(tokens, targets []int32) []Sequence { return []Sequence{{Tokens: tokens, Targets: targets}} }
	for cause, minibatch := range map[string]Minibatch{
		"no token to learn": {Sequences: one([]int32{1}, []int32{-1})},
		"vocabulary":        {Sequences: one([]int32{1}, []int32{259})},
		"within the voc":    {Sequences: one([]int32{-1}, []int32{1})},
		"a target for each": {Sequences: one([]int32{1, 2}, []int32{1})},
		"within the window": {Sequences: one(make([]int32, 9), make([]int32, 9))},
		"from 1 to 1024":    {Sequences: append(one(nil, nil), one([]int32{1}, []int32{1})...)},
		"learning rate":     {Sequences: one([]int32{1}, []int32{1}), Rate: math.NaN()},
	} {
		if err := minibatch.Validate(testmodel.Config(), Settings{Rank: 1, Window: 8}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestTheJudgeNamesTheStageThatSentABadGradient(t *testing.T) {
	minibatch := Minibatch{Sequences: []Sequence{{Tokens: []int32{1, 2}, Targets: []int32{2, 3}}}, Rate: 0.1}
	usual := func(size float64) Outcome {
		return Outcome{Loss: 1, Sent: size, Stages: []Norms{{4 * size, 12 * size}, {2 * size, 3 * size}, {size, 4 * size}}}
	}
	var guard GradientGuard
	for _, size := range []float64{0.01, 100, 1} { // The length alone may vary.
		step, fault := guard.Check(minibatch, usual(size))
		if length := step.Scale * 13 * size; fault != nil || math.Abs(length-min(13*size/2, 1)) > 1e-5 {
			t.Errorf("at size %g, the clipped mean has length %g: %v", size, length, fault)
		}
	}
	for _, c := range []struct {
		change func(*Outcome)
		stage  int
		cause  string
	}{
		{func(o *Outcome) { o.Loss = math.NaN() }, 0, "loss was not finite"},
		{func(o *Outcome) { o.Stages[1].Received, o.Stages[0].Received = 200, 400 }, 2, "outsized"},
		{func(o *Outcome) { o.Stages[0].Received = notFinite }, 1, "not finite"},
		{func(o *Outcome) { o.Stages[1].Own = 300 }, 1, "outsized"},
		{func(o *Outcome) { o.Stages[2].Own = -1 }, 2, "not finite"},
		{func(o *Outcome) { o.Stages[2].Received = 100 }, 2, "outsized"},
	} {
		outcome := usual(1)
		c.change(&outcome)
		if _, fault := guard.Check(minibatch, outcome); fault == nil || fault.Stage != c.stage || !strings.Contains(fault.Cause, c.cause) {
			t.Errorf("%+v gave %+v, want stage %d and %q", outcome, fault, c.stage, c.cause)
		}
	}
	if len(guard.Gains) != 3 {
		t.Errorf("the guard remembers %d steps, of which three were good", len(guard.Gains))
	}
}

func FuzzPiece(f *testing.F) {
	s := newState(3)
	s.adamW([]float32{1, -2, 3}, Step{Rate: 0.1, Scale: 1})
	f.Add(s.encode(false), false)
	f.Add(s.encode(true), true)
	f.Add(s.encode(true), false)
	s.square[0] = -1
	f.Add(s.encode(false), false)
	s.values[0] = float32(math.Inf(1))
	f.Add(s.encode(true), true)
	f.Fuzz(func(t *testing.T, piece []byte, final bool) {
		s, err := decode(piece, 3, final)
		if err != nil {
			return
		}
		if !bytes.Equal(s.encode(final), piece) {
			t.Error("the piece is not written as it was read")
		}
		if !final {
			s.adamW(make([]float32, 3), Step{Rate: 0.1})
		}
		if total := Squares(s.values); math.IsNaN(total) || final && math.IsInf(total, 0) {
			t.Errorf("the values are %v", s.values)
		}
	})
}
