package sharefaults

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
)

func TestAQuickSetOfSeeds(t *testing.T) {
	var total Counts
	for seed := range uint64(60) {
		report, failure := Run(seed+1, Options{})
		if failure != nil {
			t.Errorf("seed %d: %v", seed+1, failure)
		}
		total.Add(report.Counts)
	}
	for field, count := range reflect.ValueOf(total).Fields() {
		if count.IsZero() {
			t.Errorf("the seeds had no %s", field.Name)
		}
	}
}

// Each of these once left a stage waiting for ever: on a wrong share that took every probe, and on one that nothing could be compared with.
func TestAWrongShareBesideAnEmptySeatIsMended(t *testing.T) {
	for _, seed := range []uint64{269, 919} {
		if _, failure := Run(seed, Options{}); failure != nil {
			t.Errorf("seed %d: %v", seed, failure)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	hashes := map[uint64]bool{}
	for seed := range uint64(4) {
		var first, second bytes.Buffer
		a, _ := Run(seed, Options{Trace: &first})
		b, _ := Run(seed, Options{Trace: &second})
		if a != b || first.Len() == 0 || !bytes.Equal(first.Bytes(), second.Bytes()) || hashes[a.TraceHash] {
			t.Errorf("seed %d gave %+v and %+v", seed, a, b)
		}
		hashes[a.TraceHash] = true
	}
}

func TestEachCheckCatchesAPlantedBug(t *testing.T) {
	for _, check := range []Check{Kept, Secrecy, Verified, Mended, Forgotten, Served} {
		if !slices.ContainsFunc(Bugs(), func(b Bug) bool { return b.Check == check }) {
			t.Errorf("no bug is planted for the %s check", check)
		}
	}
	for _, bug := range Bugs() {
		caught := false
		for seed := uint64(1); seed <= 100 && !caught; seed++ {
			_, failure := Run(seed, Options{Bug: bug.Name})
			caught = failure != nil && failure.Check == bug.Check
		}
		if !caught {
			t.Errorf("the %s check missed %s", bug.Check, bug.Name)
		}
	}
}
