package cli

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

func TestGoingBackForgetsOnlyTheLossesSinceTheCheckpoint(t *testing.T) {
	p, lost := tuneProgress{w: io.Discard}, errors.New("lost")
	p.show(client.TuningEvent{Step: 10, Failure: lost}) // A run that went on from step 10 has no loss yet.
	for step := 11; step <= 14; step++ {
		p.show(client.TuningEvent{Step: step, Result: &protocol.StepResult{Loss: float64(step)}})
	}
	if p.show(client.TuningEvent{Step: 12, Failure: lost}); !slices.Equal(p.losses, []float64{11, 12}) {
		t.Errorf("got %v", p.losses)
	}
}
