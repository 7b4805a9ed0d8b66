package node_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

func TestAHolderOfAnOpenBornStageLeavesOnlyOnceAnotherHasTheCheckpoint(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Untrained, o.Publish.Stages, o.Publish.Open = true, 3, []int{1} })
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	r.releaseScaled(8)
	want, err := r.chat(8, "", nil)
	must(t, err)
	_, err = node.Approve(r.Dir("stage-1"), node.Approval{Admit: []string{r.Peer("stage-0").ID}})
	wantRefusal(t, "approving for an open stage", err, "is open")

	// The joiner needs no vote. It serves the release, and a file is in the way of its checkpoint.
	blocked := folder.Dir(r.Dir("ada")).Path(folder.Rounds)
	invite, err := r.Invite(ctx, swarm.HolderOffer("ada", 1))
	must(t, err)
	must(t, r.Stop("stage-1"))
	ada, err := r.Run(ctx, "ada", invite)
	must(t, errors.Join(err, os.WriteFile(blocked, nil, 0o600)))
	r.rerun("stage-1")
	r.settled(1)
	if ada.Approvals().IsFounder() {
		t.Error("a stage has two founders")
	}
	r.eventually("only the checkpoint keeps the founder", func() bool {
		err := node.Leave(ctx, r.Dir("stage-1"), false)
		if err == nil {
			t.Fatal("the only copy of the checkpoint has left")
		}
		return strings.Contains(err.Error(), "last checkpoint")
	})

	must(t, os.Remove(blocked))
	r.eventually("the joiner has the checkpoint", func() bool { return len(r.Peer("stage-0").Coordinator().Current(1)) == 2 })
	must(t, errors.Join(r.Stop("stage-1"), node.Leave(ctx, r.Dir("stage-1"), false)))
	if left, _ := filepath.Glob(filepath.Join(folder.Dir(r.Dir("stage-1")).Path(folder.Rounds), "*")); len(left) > 0 {
		t.Errorf("it has left, and keeps %v", left)
	}
	r.wantChat(8, 1, want.Text)
	if released := r.releaseScaled(2); released.Release.Round != 2 || !slices.Contains(r.Peer("stage-0").Coordinator().Current(1), r.idOf("ada")) {
		t.Errorf("training went on with round %d", released.Release.Round)
	}
}
