package entry

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
)

func TestTheGateQueuesInOrderAndThenRefusesWithAHint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, results := newGate(1, 2, 2), make(chan error)
		leave, err := g.enter(t.Context(), "a")
		if err != nil {
			t.Fatal(err)
		}
		var admitted []peer.ID
		for _, client := range []peer.ID{"a", "b"} {
			go func() {
				if _, err := g.enter(t.Context(), client); err != nil {
					results <- err
				} else {
					admitted = append(admitted, client)
				}
			}()
			synctest.Wait()
			if client == "a" {
				if _, err := g.enter(t.Context(), "a"); wire.CodeOf(err) != wire.Busy {
					t.Errorf("one client over its share got %v", err)
				}
			}
		}
		if _, err := g.enter(t.Context(), "c"); wire.CodeOf(err) != wire.Busy || wire.AsRefusal(err).Retry() == 0 {
			t.Errorf("a full queue gave %v", err)
		}
		leave()
		began := time.Now()
		if err := <-results; wire.CodeOf(err) != wire.Busy || time.Since(began) != maxQueueWait {
			t.Errorf("the last in the queue got %v after %s", err, time.Since(began))
		}
		synctest.Wait()
		if len(admitted) != 1 || admitted[0] != "a" || g.busy() != 1 {
			t.Errorf("admitted %q, with %d present", admitted, g.busy())
		}
		draining, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		g.drain(draining)
		if _, err := g.enter(t.Context(), "d"); wire.CodeOf(err) != wire.Unavailable {
			t.Errorf("a draining gate gave %v", err)
		}
	})
}

func TestADrainEndsTheMomentThatTheLastSessionDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const left = 1234 * time.Microsecond
		g, began := newGate(1, 1, 1), time.Now()
		leave, err := g.enter(t.Context(), "a")
		if err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(left, leave)
		for range 2 {
			if g.drain(t.Context()); time.Since(began) != left {
				t.Errorf("it ended after %s", time.Since(began))
			}
		}
		newGate(1, 1, 1).drain(t.Context()) // An empty one does not block.
	})
}
