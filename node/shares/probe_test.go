package shares

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/transform/refresh"
)

func TestASlowHolderDelaysACheckOnlyIfItsSeatNeedsIt(t *testing.T) {
	const sites, patience, delay = 120, 10 * time.Second, 4 * time.Second
	for _, spare := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			check := &refresh.Check{Subjects: []refresh.Subject{{ID: "slow", Seat: 1, Spare: spare}, {ID: "b", Seat: 2, Spare: true}, {ID: "c", Seat: 3}}}
			probe := siteProbe{passes: func([]byte, int, []byte, int) bool { return true }, ask: func(ctx context.Context, s refresh.Subject) []byte {
				if s.ID == "slow" && !backoff.Sleep(ctx, delay, nil) {
					return nil
				}
				return []byte{1}
			}}
			began, want, most := time.Now(), refresh.Right, sites/probesAtOnce*delay
			if spare {
				want, most = refresh.Silent, patience+delay
			}
			got := probeSites(t.Context(), check, sites, patience, func(int) siteProbe { return probe })
			if !slices.Equal(got, []refresh.Verdict{want, refresh.Right, refresh.Right}) || time.Since(began) > most {
				t.Errorf("with spare %v, the verdicts were %v after %v", spare, got, time.Since(began))
			}
		})
	}
}
