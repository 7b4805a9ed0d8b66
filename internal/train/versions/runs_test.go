package versions

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

func piece(n int) manifest.Content { return manifest.DescribeBytes([]byte{byte(n)}) }

func with(t *testing.T, r runs, claim Claim, n int) runs {
	t.Helper()
	next, err := r.with(claim, piece(n), time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func TestARunKeepsItsLastWholeCheckpointAndItsNewestPiece(t *testing.T) {
	run := Run{"ada", "one"}
	r := with(t, nil, Claim{Run: run}, 1)
	for n := 2; n <= 4; n++ { // Each of these checkpoints fails at another stage.
		r = with(t, r, Claim{run, piece(1).CID}, n)
	}
	if len(r) != 1 || len(r[0].Pieces) != 2 || r[0].Pieces[0].CID != piece(4).CID || r[0].Pieces[1].CID != piece(1).CID {
		t.Errorf("got %+v", r)
	}
}

func TestNoTunerPushesOutAnothersRun(t *testing.T) {
	r := with(t, nil, Claim{Run: Run{"ada", "only"}}, 0)
	for n := range 3 * maxOwnRuns {
		r = with(t, r, Claim{Run: Run{"bob", fmt.Sprint(n)}}, n)
	}
	if len(r) != 1+maxOwnRuns || r[0].Tuner != "ada" || r[maxOwnRuns].ID != fmt.Sprint(3*maxOwnRuns-1) {
		t.Errorf("got %+v", r)
	}
	for len(r) < maxRuns {
		r = with(t, r, Claim{Run: Run{peer.ID(fmt.Sprint(len(r))), "only"}}, 0)
	}
	if _, err := r.with(Claim{Run: Run{"late", "only"}}, piece(0), time.Now()); err == nil {
		t.Error("a full holder took another tuner's run")
	}
	if r = with(t, r, Claim{Run: Run{"bob", "more"}}, 0); len(r) != maxRuns || r[0].Tuner != "ada" {
		t.Errorf("got %+v", r)
	}
}

func TestARunGoesWhenItExpiresOrItsOwnTunerPublishesIt(t *testing.T) {
	now := time.Now()
	r := runs{{Run: Run{"ada", "old"}, Touched: now.Add(-runLife - time.Second)}, {Run: Run{"ada", "done"}, Touched: now}, {Run: Run{"bob", "done"}, Touched: now}}
	left := r.unfinished([]Version{{Description: Description{Run: "done"}, Tuner: custody.Member{ID: "ada"}}}, now)
	if !slices.EqualFunc(left, r[2:], func(a, b held) bool { return a.Run == b.Run }) {
		t.Errorf("got %+v", left)
	}
}
