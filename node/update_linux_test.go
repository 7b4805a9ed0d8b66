package node_test

import (
	"errors"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/attesttest"
)

func TestVMsTakeAnUpdateFromThePublisherOnceTheFoundersHaveGone(t *testing.T) {
	a := startAttestedRing(t, time.Hour)
	entry, last := a.run("vm-entry", a.invite(0)), a.run("vm-last", a.invite(2))
	a.awaitLink(entry, last)
	a.awaitLink(entry, a.Peer("stage-1"))
	a.awaitLink(last, a.Peer("stage-1"))
	must(t, a.WaitServing(t.Context()))
	must(t, errors.Join(a.Stop("stage-0"), a.Stop("stage-2")))
	newer := a.newer("newer", 2)

	a.update(publish.Update{Model: newer, Recovery: a.recovery})
	a.reopenClient()
	a.wantAnswer(1, alone(t, newer, 8))

	// A VM whose image has changed since its lease gets nothing.
	a.guests.Store("vm-last", attesttest.Guest{OtherImage: true})
	_, err := a.tryUpdate(t.Context(), publish.Update{Rollback: new(0), Recovery: a.recovery})
	wantError(t, err, "no holder of stage 2 can be reached")
}
