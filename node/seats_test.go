package node_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/seat"
	"github.com/gimbal/gimbal/transform/refresh"
)

// startSeats has one entry, and two holders for each seat.
func startSeats(t *testing.T) (r *ring, request query.Request, want []int32) {
	r = startRing(t, 1, allBlind)
	for stage := 1; stage <= 3; stage++ {
		_, err := r.Join(t.Context(), r.Name(stage, 2), stage)
		must(t, err)
	}
	r.waitUsed(6)
	request = r.request(12)
	request.Prompt, request.NoSpeculation = request.Prompt[:5], true
	return r, request, r.ask(request).Tokens
}

func (r *ring) waitUsed(holders int) {
	r.t.Helper()
	r.eventually("the entry uses every holder", func() bool {
		return len(slices.DeleteFunc(r.Peer("stage-0").Status().Holders, func(h node.HolderStatus) bool { return h.Unused != "" })) == holders
	})
}

// inMidAnswer has act run in place of the fiftieth product that a seat's holders get for a lone token. It returns that holder's name.
func (r *ring) inMidAnswer(seatName string, act func(name string, p seat.Product, run func() error) error) *atomic.Value {
	var seen atomic.Int64
	var who atomic.Value
	r.onProduct(func(name string, p seat.Product, run func() error) error {
		if strings.HasPrefix(name, seatName) && p.Tokens == 1 && seen.Add(1) == 50 {
			who.Store(name)
			return act(name, p, run)
		}
		return run()
	})
	return &who
}

func TestASeatsHolderIsReplacedInMidAnswer(t *testing.T) {
	r, request, want := startSeats(t)
	check := func(what string) {
		t.Helper()
		if got := r.ask(request); !slices.Equal(got.Tokens, want) || got.Failovers == 0 {
			t.Errorf("with a holder %s, got %v after %d failovers, want %v", what, got.Tokens, got.Failovers, want)
		}
	}

	over := make(chan struct{})
	r.inMidAnswer("seat-a1", func(_ string, _ seat.Product, run func() error) error {
		select { // It still answers pings.
		case <-over:
		case <-t.Context().Done():
		}
		return run()
	})
	check("stalled")
	close(over)

	var stopping sync.WaitGroup
	r.inMidAnswer("seat-a2", func(name string, _ seat.Product, _ func() error) error { return r.kill(name, &stopping) })
	check("killed")
	stopping.Wait()

	entry := r.Peer("stage-0")
	var liar *atomic.Value
	r.eventually("a liar is isolated", func() bool { // A lie that comes late is never judged.
		liar = r.inMidAnswer("seat-a3", func(_ string, p seat.Product, run func() error) error {
			defer alter(p.Reply, 11)
			var second atomic.Bool
			r.onProduct(func(name string, _ seat.Product, run func() error) error {
				if strings.HasPrefix(name, "seat-a3") && !second.Swap(true) { // The honest reply is late.
					time.Sleep(1500 * time.Millisecond)
				}
				return run()
			})
			return run()
		})
		if got := r.ask(request); !slices.Equal(got.Tokens, want) {
			t.Fatalf("with a liar, got %v, want %v", got.Tokens, want)
		}
		return entry.Status().Audits.IsolatedHolders > 0
	})
	for _, h := range entry.Status().Holders {
		if name := r.Peer(h.Peer).Name; strings.Contains(h.Unused, "wrong product") != (name == liar.Load()) {
			t.Errorf("%v lied, and %s is %+v", liar.Load(), name, h)
		}
	}
	for _, c := range entry.Ledger().Report().Contributions {
		if p := r.Peer(c.Peer.String()); p != nil && (len(c.Flags) > 0) != (p.Name == liar.Load()) {
			t.Errorf("%v lied, and the ledger has %+v for %s", liar.Load(), c.Flags, p.Name)
		}
	}
}

func TestAnAnswerRunsOnThroughRefreshesAndNoMaskCrossesOne(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Blind = publish.BlindAll })
	request := r.request(12)
	request.Prompt, request.NoSpeculation = request.Prompt[:5], true
	want, entry := r.ask(request).Tokens, r.Peer("stage-0").Entry()
	var mu sync.Mutex
	var epochs []refresh.Epoch
	var masked [][]byte
	var seen atomic.Int64
	r.onProduct(func(name string, p seat.Product, run func() error) error {
		if name == "seat-a1" && p.Tokens == 1 {
			mu.Lock()
			epochs, masked = append(epochs, p.Epoch), append(masked, slices.Clone(p.Masked))
			mu.Unlock()
		}
		// The seat drops its line at this product until the epoch has changed, so the product must cross a refresh.
		if name == "seat-a2" && p.Tokens == 1 && seen.Add(1) >= 50 {
			mu.Lock()
			stuck := len(epochs) < 50 || p.Epoch == epochs[49]
			mu.Unlock()
			if stuck {
				entry.HurryRefreshes()
				return errors.New("dropped")
			}
		}
		return run()
	})
	if got := r.ask(request); !slices.Equal(got.Tokens, want) {
		t.Fatalf("got %v, want %v", got.Tokens, want)
	}
	mu.Lock()
	defer mu.Unlock()
	if epochs[49] == epochs[len(epochs)-1] {
		t.Error("the epoch never changed")
	}
	for i := 1; i < len(masked); i++ {
		if slices.Equal(masked[i], masked[i-1]) {
			t.Errorf("seat a1 got the same bytes in epochs %s and %s", epochs[i-1], epochs[i])
		}
	}
}

func TestASeatDrainsAndRefusesAnEntryThatDoesNotPay(t *testing.T) {
	r := startRing(t, 1, allBlind)
	request := r.request(12)
	request.Prompt, request.NoSpeculation = request.Prompt[:5], true
	want := r.ask(request).Tokens

	var draining sync.WaitGroup
	holder := r.Peer("seat-a1")
	r.inMidAnswer("seat-a2", func(_ string, _ seat.Product, run func() error) error {
		draining.Go(func() { holder.Drain(context.WithoutCancel(t.Context())) })
		r.eventually("the entry has heard", func() bool { return !r.Peer("stage-0").Status().Serving })
		return run()
	})
	if got := r.ask(request); !slices.Equal(got.Tokens, want) {
		t.Errorf("while the only holder drained, got %v, want %v", got.Tokens, want)
	}
	draining.Wait()
	request.NoWait = true
	r.refusal(request, wire.Unavailable, "no holder of seat a1")
	must(t, r.Stop("seat-a1"))
	holder, err := r.Run(t.Context(), "seat-a1", "")
	must(t, errors.Join(err, r.WaitServing(t.Context())))

	// The holder counts work that the entry knows nothing of, and so never signs for.
	entry, err := peer.Decode(r.Peer("stage-0").ID)
	must(t, err)
	must(t, r.Peer("stage-0").Ledger().Flush(t.Context()))
	for tokens := int(ledger.DefaultTerms(r.Manifest).Window); tokens > 0; tokens /= 2 {
		_ = holder.Ledger().Earn(entry, tokens, r.Manifest.Config.Layers) // It takes those that fit.
	}
	r.refusal(request, wire.Unavailable, "seat a1 is available (the last one asked: unpaid")
}
