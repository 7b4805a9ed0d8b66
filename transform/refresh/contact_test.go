package refresh

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestAVerifiedShareIsUsedAtOnceAfterALineBreaks(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Share)
		used   bool
	}{
		"the same share": {func(*Share) {}, true},
		"another copy":   {func(s *Share) { s.Sum++ }, false},
	} {
		founders := []peer.ID{"1a", "2a", "3a"}
		b := newBench(PaceFor(1000, 0), founders...)
		for _, id := range founders {
			b.Lose(id)
		}
		b.run(time.Second, time.Second)
		if b.Expects(seated(founders[1:])) || !b.Expects(seated(founders)) {
			t.Errorf("%s: an epoch must be expected just when every seat has a holder that is connected", name)
		}
		c.change(&b.held["2a"].Shares[0])
		for _, id := range founders {
			b.arrive(id, b.held[id].Shares...)
		}
		check := b.Plan(b.now).Check
		if used := !b.View().Epoch.IsZero(); used != c.used || b.Expects(seated(founders)) == used || (check == nil) != used {
			t.Fatalf("%s: the view is %v, and the check %v", name, b.View(), check)
		}
		if c.used {
			continue
		}
		b.Checked([]Verdict{Right, Wrong, Right}, b.now)
		if b.Plan(b.now); !b.View().Epoch.IsZero() || b.Expects(seated(founders)) {
			t.Errorf("%s: it is still counted on after it failed its probes", name)
		}
	}
}

func TestAnEpochIsExpectedWhileAnotherEntrysCommitIsAheadOfTheProbes(t *testing.T) {
	for _, c := range []struct {
		verdicts []Verdict
		expected bool
	}{
		{[]Verdict{Right, Right, Silent}, true},
		{[]Verdict{Silent, Unsure, Silent}, true},
		{[]Verdict{Unsure, Unsure, Unsure}, false},
	} {
		founders := []peer.ID{"1a", "2a", "3a"}
		b := newBench(PaceFor(1000, 0), founders...)
		next := b.base
		next.From, next.Time = b.epoch, next.Time+1
		for _, id := range founders {
			b.arrive(id, Share{Record: next})
		}
		if b.Plan(b.now); !b.View().Epoch.IsZero() || !b.Expects(seated(founders)) {
			t.Fatal("no epoch is expected during the first probes")
		}
		b.Checked(c.verdicts, b.now)
		if b.Plan(b.now); b.Expects(seated(founders)) != c.expected {
			t.Errorf("after %v, expected is not %v", c.verdicts, c.expected)
		}
	}
}
