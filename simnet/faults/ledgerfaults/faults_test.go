package ledgerfaults

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheSeedsOfTheFlaglessCommand(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		if err := Run(1 + seed); err != nil {
			t.Error(err)
		}
	}
}

// In the first three a greeting came too late, in 415 a stopped payer was served, and in 857 a stop's write was torn.
func TestSeedsThatOnceFailed(t *testing.T) {
	for _, seed := range []uint64{35, 313, 457, 415, 857} {
		if err := Run(seed); err != nil {
			t.Error(err)
		}
	}
}

func TestOneSeedGivesOneRun(t *testing.T) {
	first, second := run(1, addBillToOwnCount), run(1, addBillToOwnCount)
	if first == nil || fmt.Sprint(first) != fmt.Sprint(second) {
		t.Fatalf("first run: %v\nsecond run: %v", first, second)
	}
}

func TestEachCheckCatchesAPlantedBug(t *testing.T) {
	for check, planted := range map[string]bug{
		checkAcknowledgedKept: ackBeforeSaving,
		checkSavedBeforeSent:  sendBeforeSaving,
		checkCountedOnce:      addBillToOwnCount,
		checkPaddingBounded:   trustEveryBill,
		checkWindow:           forgiveOnRestart,
		checkGrace:            stopTheClock,
		checkCredit:           ignoreCredit,
		checkNeverStopped:     leaveNoRoomForBursts,
		checkResumes:          overlookCrashes,
		checkNoForgery:        mergeUnverified,
		checkConverged:        neverCatchUp,
	} {
		t.Run(check, func(t *testing.T) {
			for seed := range uint64(5) {
				if err := run(seed, planted); err != nil && strings.Contains(err.Error(), check) {
					return
				}
			}
			t.Error("five seeds missed the bug")
		})
	}
}
