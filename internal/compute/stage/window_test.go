package stage

import (
	"errors"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

func TestASlidingSessionReservesOnlyItsWindow(t *testing.T) {
	c := model.Config{
		Architecture: model.Mistral, Width: 32, Layers: 1, Heads: 2, KVHeads: 2, HeadDim: 16, FFN: 32, Vocab: 8, Context: 1 << 16,
		NormEps: 1e-5, RopeTheta: 1e4, Window: 1024, Sliding: "1",
	}
	pool := engine.NewPool(1)
	defer pool.Close()
	inner, err := engine.New(c, model.Range{End: 1}, model.F16, pool)
	if err != nil {
		t.Fatal(err)
	}
	s := NewUnmeasured(inner, c, 0, 3000)
	defer s.Close()
	for session, want := range []error{nil, nil, ErrFull} {
		if _, err := s.Reserve(c.Context, "", nil); !errors.Is(err, want) {
			t.Errorf("session %d: got %v, want %v", session, err, want)
		}
	}
	if _, err := s.SetAside(4000); err == nil || errors.Is(err, ErrFull) {
		t.Errorf("setting aside more than the room gave %v", err)
	}
}
