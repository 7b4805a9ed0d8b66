package metrics

import (
	"strings"
	"testing"

	"github.com/gimbal/gimbal/node"
)

func TestPeersThatNeverHaveLinksCountNoRotations(t *testing.T) {
	text := wantLines(t, watching(map[string]node.Status{
		"holder": {Stage: 1, Stages: 2},
		"seat":   {Stage: 2, Stages: 2, Seat: "a1"},
		"alone":  {Stages: 1},
	}), `gimbal_rotations_total{peer="holder"} 0`)
	if count := strings.Count(text, "\ngimbal_rotations_total{"); count != 1 {
		t.Errorf("%d peers count rotations:\n%s", count, text)
	}
}
