package faults

import (
	"io"
	"strings"
	"testing"
)

func TestFaultsReplayFromTheirSeeds(t *testing.T) {
	run := func(first uint64) SeedReport {
		report, err := RunSeeds(t.Context(), SeedOptions{First: first, Seeds: 2})
		if err != nil || report.Seeds != 2 || report.Rotations == 0 || len(report.Failures) > 0 {
			t.Fatalf("got %+v, %v", report, err)
		}
		return report
	}
	if once, again, other := run(1), run(1), run(2); once.Digest != again.Digest || once.Digest == other.Digest {
		t.Errorf("seeds 1 and 2 give %s and then %s; seeds 2 and 3 give %s", once.Digest, again.Digest, other.Digest)
	}
}

func TestFaultsReportAPlantedBugWithItsSeed(t *testing.T) {
	var trace strings.Builder
	report, err := RunSeeds(t.Context(), SeedOptions{First: 7, Bug: "transposed-port", Trace: &trace})
	if err != nil || len(report.Failures) != 1 || report.Failures[0].Seed != 7 || report.Failures[0].Check != "answered" || trace.Len() == 0 {
		t.Errorf("got %+v, %v, and a trace of %d bytes", report, err, trace.Len())
	}
}

func TestFaultsRefuseBadOptions(t *testing.T) {
	_, bug := RunSeeds(t.Context(), SeedOptions{Bug: "typo"})
	_, trace := RunSeeds(t.Context(), SeedOptions{Seeds: 2, Trace: io.Discard})
	_, swarm := RunChurn(t.Context(), ChurnOptions{Peers: 2})
	_, scale := MeasureScale(t.Context(), ScaleOptions{Peers: 1 << 20})
	for want, err := range map[string]error{"kept-port": bug, "--seed": trace, "from 6 to": swarm, "from 3 to": scale} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
}
