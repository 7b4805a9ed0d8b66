package linkfaults

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"
)

func TestAQuickSetOfSeeds(t *testing.T) {
	var total Counts
	for seed := range uint64(100) { // Those of `simnet faults`.
		report, err := Run(seed+1, Options{})
		if err != nil {
			t.Error(err)
		}
		total.Add(report.Counts)
	}
	for field, count := range reflect.ValueOf(total).Fields() {
		if count.IsZero() {
			t.Errorf("the seeds had no %s", field.Name)
		}
	}
}

// In this seed, two holders of a stage are left with one side each, on links that have never rotated.
func TestHoldersWithOneSideEachGiveEachOtherTheRest(t *testing.T) {
	if _, err := Run(8722, Options{}); err != nil {
		t.Error(err)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	hashes := map[uint64]bool{}
	for seed := range uint64(5) {
		var first, second bytes.Buffer
		a, _ := Run(seed, Options{Trace: &first})
		b, _ := Run(seed, Options{Trace: &second})
		untraced, _ := Run(seed, Options{})
		if a != b || a != untraced || first.Len() == 0 || !bytes.Equal(first.Bytes(), second.Bytes()) || hashes[a.TraceHash] {
			t.Errorf("seed %d gave %+v, %+v and %+v", seed, a, b, untraced)
		}
		hashes[a.TraceHash] = true
	}
}

func TestEachCheckCatchesAPlantedBug(t *testing.T) {
	for _, check := range []Check{Boundary, Replace, Custody, Shard, Erased, Clone, Copies, Answered} {
		if !slices.ContainsFunc(Bugs(), func(b Bug) bool { return b.Check == check }) {
			t.Errorf("no bug is planted for the %s check", check)
		}
	}
	for _, bug := range Bugs() {
		caught := false
		for seed := uint64(1); seed <= 100 && !caught; seed++ {
			_, err := Run(seed, Options{Bug: bug.Name})
			failure, failed := errors.AsType[*Failure](err)
			caught = failed && failure.Check == bug.Check && failure.Seed == seed
		}
		if !caught {
			t.Errorf("the %s check missed %s", bug.Check, bug.Name)
		}
	}
	if _, err := Run(1, Options{Bug: "gremlin"}); err == nil {
		t.Error("an unknown bug was accepted")
	}
}

func TestTheEntrysLoadDoesNotGrowWithTheSwarm(t *testing.T) {
	small, err := Scale(10)
	if err != nil {
		t.Fatal(err)
	}
	large, err := Scale(40)
	if err != nil {
		t.Fatal(err)
	}
	if large.OnCycle != 40 || large.Entry.Links != 39 || large.Entry.Rotations > 1.2*small.Entry.Rotations ||
		large.Holder.Messages > 1.5*small.Holder.Messages {
		t.Errorf("%+v\n%+v", small, large)
	}
}
