package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitsGrowToTheirLimitWithJitter(t *testing.T) {
	b, waits := Backoff{Min: time.Second, Max: time.Minute}, map[time.Duration]bool{}
	for range 2 {
		for i := range 50 {
			wait := b.Next()
			if waits[wait] = true; wait < 750*time.Millisecond || wait > time.Minute || i == 0 && wait > time.Second || i > 11 && wait < 45*time.Second {
				t.Fatalf("wait %d is %s", i, wait)
			}
		}
		b.Reset()
	}
	if len(waits) < 90 {
		t.Errorf("only %d of 100 waits differ", len(waits))
	}
}

func TestSleepEndsOnceForManyNudgesAndWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		nudge, began := NewNudge(), time.Now()
		nudge.Send()
		nudge.Send()
		for i, want := range []time.Duration{0, time.Minute, 90 * time.Second} {
			if ok := Sleep(ctx, time.Minute, nudge); ok != (i < 2) || time.Since(began) != want {
				t.Errorf("sleep %d returned %t at %s", i, ok, time.Since(began))
			}
		}
	})
}
