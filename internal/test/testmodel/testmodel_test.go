package testmodel

import (
	"reflect"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
)

func TestSeedFixesTheWeights(t *testing.T) {
	if !reflect.DeepEqual(Tensors(1), Tensors(1)) || reflect.DeepEqual(Tensors(1), Tensors(2)) {
		t.Error("the weights do not follow the seed")
	}
}

func TestReferencesFitTheirModels(t *testing.T) {
	for _, name := range Names() {
		reference, err := LoadReference(name)
		if err != nil {
			t.Fatal(err)
		}
		checkpoint, err := model.Open(Dir(name))
		if err != nil {
			t.Fatal(err)
		}
		c := checkpoint.Config
		if c.Architecture != name || len(reference.Logits) != len(reference.IDs)*c.Vocab || int(slices.Max(reference.IDs)) >= c.Vocab {
			t.Errorf("%s: %d logits for %d tokens of %+v", name, len(reference.Logits), len(reference.IDs), c)
		}
		if err := checkpoint.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestRealReferenceIsLongEnough(t *testing.T) {
	r, err := LoadReal()
	if err != nil {
		t.Fatal(err)
	}
	long := func(p Prompt) bool { return p.Raw && len(p.IDs) >= 600 && len(p.Greedy) == 48 }
	if !slices.ContainsFunc(r.Prompts, long) || len(r.Passage.IDs) < r.Passage.Window || r.Passage.Perplexity <= 1 {
		t.Errorf("got %+v", r)
	}
}
