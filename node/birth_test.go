package node_test

import (
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
)

// untrained makes startRing's ring that of a model which is born with the tiny one's shape and tokenizer.
func untrained(o *swarm.Options) { o.Publish.Untrained = true }

func TestAnUntrainedRingIsFoundedAndServesNothing(t *testing.T) {
	r := startRing(t, 2, untrained)
	for _, p := range r.Peers() {
		if want := p.Name == swarm.Name(p.Stage, 1); p.Approvals().IsFounder() != want || p.Dir().Has(folder.Shard) {
			t.Errorf("%s: founder is %v, shard is %v", p.Name, !want, p.Dir().Has(folder.Shard))
		}
	}
	if _, err := r.chat(4, "", nil); err == nil || !strings.Contains(err.Error(), "nothing is released yet") {
		t.Errorf("a client was told %v", err)
	}
}
