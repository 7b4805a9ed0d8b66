package model

import (
	"slices"
	"testing"
)

func TestCutAtGivesTheEntryItsDepthAndSharesTheRest(t *testing.T) {
	c := Config{Architecture: Llama, Width: 64, Layers: 10, Heads: 4, KVHeads: 2, HeadDim: 16, FFN: 128, Vocab: 256, Context: 128, NormEps: 1e-5, RopeTheta: 1e4}
	if got, err := Cut(c, 3, 5); !slices.Equal(got, []Range{{0, 5}, {5, 7}, {7, 10}}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, entry := range []int{-1, 9} {
		if got, err := Cut(c, 3, entry); err == nil {
			t.Errorf("an entry of %d layers gave %v", entry, got)
		}
	}
}
