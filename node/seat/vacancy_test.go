package seat

import (
	"testing"
	"time"
)

func TestAVacancyEndsSoonUnlessTheStageIsMending(t *testing.T) {
	layout := testLayout(t)
	for name, c := range map[string]struct {
		mending func(since time.Duration) bool
		want    time.Duration
	}{
		"no holder":             {func(time.Duration) bool { return false }, 3 * time.Second},
		"probes that never end": {func(time.Duration) bool { return true }, time.Minute},
		"a holder dies in them": {func(d time.Duration) bool { return d < 20*time.Second }, 23 * time.Second},
		"a holder that flaps":   {func(d time.Duration) bool { return d/time.Second%2 == 0 }, 7 * time.Second},
	} {
		var v vacancy
		var waited time.Duration
		for start := time.Now(); waited < time.Hour; waited += vacancyRetry {
			v.advance(start.Add(waited), c.mending(waited))
			if v.begun = true; v.isOver(layout) {
				break
			}
		}
		if waited < c.want || waited > c.want+time.Second {
			t.Errorf("%s: it ended after %v, want %v", name, waited, c.want)
		}
	}
}
