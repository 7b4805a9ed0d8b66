package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/node"
)

func uses(route []peer.ID, p *swarm.Peer) bool {
	return slices.ContainsFunc(route, func(id peer.ID) bool { return id.String() == p.ID })
}

func TestAnAnswerOutlivesAnyPeerOnItsRoute(t *testing.T) {
	t.Parallel()
	for stage := range 3 {
		for _, fate := range []string{"closed", "silent"} {
			t.Run(fmt.Sprintf("stage %d %s", stage, fate), func(t *testing.T) {
				r := startRing(t, 2, nil)
				request := r.request(60)
				want := r.ask(request)
				var victim *swarm.Peer
				got, err := r.interrupt(request, func() {
					if victim = r.busy(stage); fate == "silent" {
						r.delay(victim, silent)
					} else if err := r.Stop(victim.Name); err != nil {
						t.Error(err)
					}
				})
				must(t, err)
				if !slices.Equal(got.Tokens, want.Tokens) || got.Failovers == 0 || uses(got.Route, victim) {
					t.Errorf("after %d failovers, on %v without %s:\n got %v\nwant %v", got.Failovers, got.Route, victim.ID, got.Tokens, want.Tokens)
				}
			})
		}
	}
}

func TestWithNoRouteLeftTheErrorNamesTheStageAndTheRingComesBack(t *testing.T) {
	r := startRing(t, 1, nil)
	request := r.request(40)
	want := r.ask(request)
	got, err := r.interrupt(request, func() { _ = r.Stop("stage-2") })
	if err == nil || !strings.Contains(err.Error(), "no holder of stage 2") || !slices.Equal(got.Tokens, want.Tokens[:len(got.Tokens)]) {
		t.Fatalf("got %v after %v", err, got.Tokens)
	}
	if why := r.Peer("stage-0").Status().Why; !strings.Contains(why, "stage 2") {
		t.Errorf("the entry's status says %q", why)
	}
	_, err = r.Run(t.Context(), "stage-2", "")
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	if got := r.ask(request); !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("got %v, want %v", got.Tokens, want.Tokens)
	}
}

func TestAnEntryThatHasNoRouteIsPassedOverAndThenAskedAgain(t *testing.T) {
	r := startRing(t, 2, nil)
	request := r.request(5)
	r.eventually("the client knows both entries", func() bool {
		r.ask(request)
		must(t, r.client.Close())
		book, err := p2p.OpenBook(folder.Dir(r.Dir("client")))
		must(t, err)
		r.client, err = r.Client(t.Context(), "client")
		must(t, err)
		return len(book.Entries()) == 2
	})
	must(t, errors.Join(r.Stop("stage-2"), r.Stop("stage-2-2")))
	if _, err := r.client.Generate(t.Context(), request, func(int32) {}); err == nil || !strings.Contains(err.Error(), "no holder of stage 2") {
		t.Errorf("got %v", err)
	}
}

func TestAHolderThatFailsToComputeIsRoutedRound(t *testing.T) {
	r := startRing(t, 1, nil).replicate(2)
	request := r.request(30)
	want := r.ask(request)
	var once sync.Once
	r.onLayers(func(_ string, position int, x []float32, run func() error) (err error) {
		if r.covers(position, x, len(request.Prompt)+5) {
			once.Do(func() { err = fmt.Errorf("the device is lost") })
		}
		if err != nil {
			return err
		}
		return run()
	})
	if got := r.ask(request); !slices.Equal(got.Tokens, want.Tokens) || got.Failovers != 1 {
		t.Errorf("got %v after %d failovers, want %v", got.Tokens, got.Failovers, want.Tokens)
	}
}

func TestAJoinerDoesNotDisturbAnAnswer(t *testing.T) {
	r := startRing(t, 1, nil)
	request := r.request(60)
	want := r.ask(request)
	held, release := context.WithTimeout(t.Context(), 25*time.Second) // Any longer, and the route would time out.
	defer release()
	r.onLayers(func(_ string, position int, x []float32, run func() error) error {
		if r.covers(position, x, len(request.Prompt)+20) {
			<-held.Done()
		}
		return run()
	})
	var joining sync.WaitGroup
	defer joining.Wait()
	first := sync.OnceFunc(func() {
		joining.Go(func() {
			defer release()
			if _, err := r.Join(t.Context(), "joiner", 1); err != nil || r.WaitServing(t.Context()) != nil {
				t.Errorf("the joiner does not serve (%v)", err)
			}
		})
	})
	got, err := r.client.Generate(t.Context(), request, func(int32) { first() })
	must(t, err)
	if !slices.Equal(got.Tokens, want.Tokens) || got.Failovers != 0 || !slices.Equal(got.Route, want.Route) {
		t.Errorf("got %v on %v, want %v on %v", got.Tokens, got.Route, want.Tokens, want.Route)
	}
}

func TestASlowPrefillIsNotTakenForADeadPeerAndLinksRotateMeanwhile(t *testing.T) {
	r := startRing(t, 1, nil)
	request := r.request(10)
	want := r.ask(request)
	r.onLayers(func(name string, position int, _ []float32, run func() error) error {
		if name == "stage-1" && position < len(request.Prompt) {
			time.Sleep(7 * time.Second)
		}
		return run()
	})
	if got := r.ask(request); !slices.Equal(got.Tokens, want.Tokens) || got.Failovers != 0 || got.Rotations == 0 {
		t.Errorf("got %+v, want %v with rotations and no failover", got, want.Tokens)
	}
}

func TestDrainingLetsTheAnswerFinishWhereItIs(t *testing.T) {
	t.Parallel()
	for stage := range 2 {
		t.Run(fmt.Sprint("stage ", stage), func(t *testing.T) {
			r := startRing(t, 2, nil)
			request := r.request(60)
			var leaver *swarm.Peer
			got, err := r.interrupt(request, func() {
				leaver = r.busy(stage)
				leaver.Drain(t.Context())
			})
			must(t, err)
			if got.Failovers != 0 || !uses(got.Route, leaver) {
				t.Errorf("the answer moved: %+v", got)
			}
			if s := leaver.Status(); s.Serving || !s.Passing {
				t.Errorf("a peer that is leaving reports %+v", s)
			}
			if next := r.ask(request); uses(next.Route, leaver) || !slices.Equal(next.Tokens, got.Tokens) {
				t.Errorf("the next answer is %+v", next)
			}
		})
	}
}

func TestAClientThatHangsUpFreesEveryStage(t *testing.T) {
	r := startRing(t, 1, nil)
	r.onLayers(func(_ string, _ int, _ []float32, run func() error) error {
		time.Sleep(100 * time.Millisecond) // The whole answer would take longer than idle waits.
		return run()
	})
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := r.client.Generate(ctx, r.request(1800), func(int32) { cancel() }); err == nil {
		t.Fatal("the answer was not cancelled")
	}
	r.idle()
}

func TestRoutesFollowLatency(t *testing.T) {
	r := startRing(t, 1, nil).replicate(2)
	request := r.request(5)
	far := r.Peer(r.ask(request).Route[1].String())
	r.delay(far, 100*time.Millisecond)
	r.eventually("routes avoid the distant holder", func() bool { return !uses(r.ask(request).Route, far) })
}

func TestMoreAnswersThanAnEntryTakesWaitTheirTurn(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Peer = node.Config{Threads: 1} })
	const asked, active = 60, 32
	request := r.request(4)
	request.Prompt = request.Prompt[:8]
	want := r.ask(request)
	r.idle()
	release := make(chan struct{})
	free := sync.OnceFunc(func() { close(release) })
	defer free()
	r.onLayers(func(_ string, _ int, _ []float32, run func() error) error {
		<-release
		return run()
	})
	results := make(chan error, asked)
	for range asked {
		go func() {
			got, err := r.client.Generate(t.Context(), request, func(int32) {})
			if err == nil && !slices.Equal(got.Tokens, want.Tokens) {
				err = fmt.Errorf("a batched answer is %v, want %v", got.Tokens, want.Tokens)
			}
			results <- err
		}()
	}
	r.eventually("the entry routes by the holders' load", func() bool { return r.Peer("stage-0").Status().Holders[0].Sessions == active })
	if sessions := r.Peer("stage-1").Status().Sessions; sessions > active {
		t.Errorf("a holder has %d sessions", sessions)
	}
	free()
	for range asked {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
}
