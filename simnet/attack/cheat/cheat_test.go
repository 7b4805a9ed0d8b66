package cheat

import (
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func TestAuditsIsolateSteadyCheatsAndNobodyHonest(t *testing.T) {
	t.Parallel()
	model := t.TempDir()
	if err := testmodel.Write(model, 1); err != nil {
		t.Fatal(err)
	}
	options := Options{Seed: 1, HonestAudits: 10, MaxAudits: 15, Model: model}
	r, err := Run(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	if r.HonestBlamed > 0 || r.HonestDisagreements > 0 || len(r.Cheats) != 6 {
		t.Errorf("got %+v", r)
	}
	for _, c := range r.Cheats {
		if c.Name == "frame" && c.Isolated != "its link" { // The swarm has 15 links.
			t.Errorf("got %+v", c)
		}
		if steady := c.Name != "one-in-ten" && c.Name != "frame"; steady && (c.Isolated != "the cheat" || c.Audits > 5) {
			t.Errorf("got %+v", c)
		}
	}
}
