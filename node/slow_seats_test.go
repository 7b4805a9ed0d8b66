package node_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/seat"
)

const (
	// No product of a blindRing's answer has as many tokens as a probe.
	probeTokens = 8
	// slowProbe is longer than an empty seat is waited for, even by an entry that has just started.
	slowProbe = 9 * time.Second
)

func TestAnAnswerOutlastsAStallThatBreaksAHoldersConnection(t *testing.T) {
	r := startBlindRing(t, 0)
	var seen, probes atomic.Int64
	r.onProduct(func(name string, p seat.Product, run func() error) error {
		switch {
		case name != "seat-a2":
		case p.Tokens == probeTokens && probes.Add(1) == 1:
			backoff.Sleep(t.Context(), slowProbe, nil)
		case p.Tokens == 1 && seen.Add(1) == 20:
			r.delay(r.Peer(name), silent)
			for r.Peer("stage-0").Status().Serving && backoff.Sleep(t.Context(), 10*time.Millisecond, nil) {
				continue
			}
			r.delays.Clear()
		}
		return run()
	})
	r.checkAnswer("after a stall")
	if seen.Load() < 20 || probes.Load() > 0 {
		t.Errorf("the holder had %d products, and %d new probes", seen.Load(), probes.Load())
	}
}

func TestAnAnswerWaitsForSlowProbesButNotForAnEmptySeat(t *testing.T) {
	r := startBlindRing(t, 0)
	r.join("spare", 1)
	r.settle(1, "after a join")
	r.onProduct(func(name string, _ seat.Product, run func() error) error {
		if name == "spare" {
			return errors.New("dropped")
		}
		return run()
	})
	r.Peer("stage-0").Entry().HurryRefreshes()
	r.eventually("an epoch is in use in which the spare is not verified", func() bool { return r.refreshes() == 2 })

	var stopping, asking sync.WaitGroup
	defer asking.Wait()
	defer stopping.Wait()
	var seen, probes atomic.Int64
	r.onProduct(func(name string, p seat.Product, run func() error) error {
		switch {
		case name == "seat-a1" && p.Tokens == 1 && seen.Add(1) == 20:
			return r.kill(name, &stopping)
		case name == "spare" && seen.Load() < 20:
			return errors.New("dropped")
		case name == "spare" && probes.Add(1) == 1:
			asking.Go(func() {
				r.eventually("the seat is out of use", func() bool { return !r.Peer("stage-0").Status().Serving })
				if _, err := r.client.Generate(t.Context(), r.request(2), func(int32) {}); err != nil {
					t.Errorf("a new request did not wait: %v", err)
				}
			})
			backoff.Sleep(t.Context(), slowProbe, nil)
		}
		return run()
	})
	r.checkAnswer("while the only share of a seat was being verified")
	asking.Wait()
	if used := r.Peer("stage-0").Entry().SeatsInUse(); used[0].String() != r.Peer("spare").ID {
		t.Errorf("the answer ended with %v", used)
	}

	r.inMidAnswer("spare", func(name string, _ seat.Product, _ func() error) error { return r.kill(name, &stopping) })
	request := r.request(12)
	request.NoWait, request.NoSpeculation = true, true
	r.refusal(request, wire.Unavailable, "no holder of seat a1")
}
