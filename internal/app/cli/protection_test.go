package cli

import (
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

func TestTheShieldedShareCountsTheHead(t *testing.T) {
	m := &manifest.Manifest{Description: manifesttest.Description()}
	// Each of the three stages has two layers of 10 weights, and the head has 40.
	m.Config = model.Config{Architecture: model.Llama, Width: 1, Layers: 6, Heads: 1, KVHeads: 1, HeadDim: 1, FFN: 2, Vocab: 40}
	shows := func(share string) {
		t.Helper()
		var out strings.Builder
		if writeProtection(&out, m); !strings.Contains(out.String(), "- "+share+" of the compute") {
			t.Errorf("want %s in %s", share, &out)
		}
	}
	shows("0%")
	m.Stages[1].Custody = manifest.Attested
	shows("20%")
	m.Shielded = true
	shows("80%")
}
