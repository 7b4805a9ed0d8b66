package ratchet

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

func TestNoCrashLocksTheHolderOutAndEveryOlderCopyIsRefused(t *testing.T) {
	holder, entry := New(folder.Dir(t.TempDir())), New(folder.Dir(t.TempDir()))
	member := custody.Member{ID: "holder", Invite: "invite"}
	random := rand.New(rand.NewPCG(1, 1))
	var copies []Codes // taken between steps
	for range 20 {
		before := holder.Codes("entry")
		if before.Next == nil {
			copies = append(copies, before)
		}
		codes, err := holder.Begin("entry")
		reached := random.IntN(3) // how far the step gets before a crash
		if err == nil && reached >= 1 {
			err = entry.Step(member, codes)
		}
		if err == nil && reached == 2 {
			err = holder.Finish("entry", codes.Next)
		}
		after := holder.Codes("entry")
		if err != nil || !entry.Matches(member, after) {
			t.Fatalf("the holder is locked out (%v)", err)
		}
		for _, old := range copies {
			if reached >= 1 && entry.Matches(member, old) {
				t.Fatal("an older copy passed")
			}
		}
	}
	if len(copies) < 3 {
		t.Fatalf("only %d steps finished", len(copies))
	}
	if member.Invite = "another"; !entry.Matches(member, Codes{}) {
		t.Error("a new invite does not start afresh")
	}
}

func TestALostRecordMatchesNoCodeUntilTheNextStep(t *testing.T) {
	member, codes := custody.Member{ID: "holder", Invite: "invite"}, Codes{Next: []byte("next")}
	for _, damage := range []string{"missing", "", "{", "{}", `{"hash":""}`} {
		dir := folder.Dir(t.TempDir())
		entry, path := New(dir), dir.Path(fileOf(partyOf(member)))
		err := entry.Step(member, codes)
		if err == nil && damage == "missing" {
			err = os.RemoveAll(dir.Path(folder.RollingCodes))
		} else if err == nil {
			err = os.WriteFile(path, []byte(damage), 0o600)
		}
		if err != nil || entry.Matches(member, codes) || entry.Matches(member, Codes{}) {
			t.Errorf("a record of %q lets a holder in (%v)", damage, err)
		}
		if err := entry.Step(member, codes); err != nil || !entry.Matches(member, codes) {
			t.Errorf("a step does not mend a record of %q (%v)", damage, err)
		}
	}
}

func TestOnlyAChainOfPinsOnBothSidesVouches(t *testing.T) {
	ring := func() []Witness {
		all := []Witness{{ID: "entry", Trusted: true}, {ID: "a", Run: "a1", Stage: 1}, {ID: "b", Run: "b1", Stage: 2}, {ID: "c", Run: "c1", Stage: 3}}
		for i := range all {
			before, after := all[(i+3)%4], all[(i+1)%4]
			all[i].Pins = []mesh.Pin{{Side: transform.In, Neighbour: before.ID, Run: before.Run}, {Side: transform.Out, Neighbour: after.ID, Run: after.Run}}
		}
		return all
	}
	for name, c := range map[string]struct {
		change func(all []Witness)
		want   bool
	}{
		"every holder has lost its code":  {func([]Witness) {}, true},
		"admitted neighbours":             {func(all []Witness) { all[0].Pins, all[1].Trusted, all[3].Trusted = nil, true, true }, true},
		"another run of the same key":     {func(all []Witness) { all[2].Run = "b2" }, false},
		"old copies that name each other": {func(all []Witness) { all[0].Pins = nil }, false},
		"an old copy of one neighbour":    {func(all []Witness) { all[3].Run = "c2" }, false},
		"one neighbour, for both its sides": {func(all []Witness) {
			all[1].Trusted, all[1].Pins, all[3].Pins = true, append(all[1].Pins, all[3].Pins...), nil
		}, false},
	} {
		all := ring()
		if c.change(all); Vouched(all[2], all, 4) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}
