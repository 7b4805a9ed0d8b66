package pieces

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/versions"
)

func piece(n int) manifest.Content { return manifest.DescribeBytes([]byte{byte(n)}) }

func TestARunKeepsItsLastWholeCheckpointAndItsNewestPiece(t *testing.T) {
	run, now := Run{"ada", "one"}, time.Now()
	r := runs{}.with(Claim{Run: run}, piece(1), now)
	for n := 2; n <= 4; n++ { // Each of these checkpoints fails at another stage.
		r = r.with(Claim{run, piece(1).CID}, piece(n), now)
	}
	if len(r) != 1 || len(r[0].Pieces) != 2 || r[0].Pieces[0].CID != piece(4).CID || r[0].Pieces[1].CID != piece(1).CID {
		t.Errorf("got %+v", r)
	}
}

func TestOneTunersManyRunsDoNotPushOutAnothers(t *testing.T) {
	now := time.Now()
	r := runs{}.with(Claim{Run: Run{"ada", "only"}}, piece(0), now)
	for n := range 3 * maxRuns {
		r = r.with(Claim{Run: Run{"bob", fmt.Sprint(n)}}, piece(n), now)
	}
	if len(r) != maxRuns || r[0].Tuner != "ada" || r[maxRuns-1].ID != fmt.Sprint(3*maxRuns-1) {
		t.Errorf("got %+v", r)
	}
}

func TestARunGoesWhenItExpiresOrItsOwnTunerPublishesIt(t *testing.T) {
	now := time.Now()
	r := runs{{Run: Run{"ada", "old"}, Touched: now.Add(-runLife - time.Second)}, {Run: Run{"ada", "done"}, Touched: now}, {Run: Run{"bob", "done"}, Touched: now}}
	left := r.unfinished([]versions.Version{{Description: versions.Description{Run: "done"}, Tuner: custody.Member{ID: "ada"}}}, now)
	if !slices.EqualFunc(left, r[2:], func(a, b held) bool { return a.Run == b.Run }) {
		t.Errorf("got %+v", left)
	}
}
