package cli

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/client/tuner"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

func TestGoingBackForgetsOnlyTheLossesSinceTheCheckpoint(t *testing.T) {
	p, lost := tuneProgress{w: io.Discard}, errors.New("lost")
	p.show(tuner.Event{Step: 10, Failure: lost}) // A run that went on from step 10 has no loss yet.
	for step := 11; step <= 14; step++ {
		p.show(tuner.Event{Step: step, Mark: &protocol.Mark{Loss: float64(step)}})
	}
	if p.show(tuner.Event{Step: 12, Failure: lost}); !slices.Equal(p.losses, []float64{11, 12}) {
		t.Errorf("got %v", p.losses)
	}
}
