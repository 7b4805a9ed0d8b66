package node_test

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/holder"
	"github.com/gimbal/gimbal/node/seat"
)

// A loss stops the holders in use at some stages, when a holder of the first of them or of during is about to compute a token.
type loss struct {
	position int
	stages   []int
	during   int
}

// lose asks while the losses happen in turn. It returns how many tokens each holder computed, and the holders that were lost.
func (r *ring) lose(request query.Request, losses ...loss) (answer client.Generation, computed map[string]int, lost []string) {
	r.t.Helper()
	r.idle()
	var mu sync.Mutex
	var stopping sync.WaitGroup
	computed, stages, inUse := map[string]int{}, map[string]int{}, map[int]string{}
	for _, p := range r.Peers() {
		stages[p.Name] = p.Stage
	}
	r.onLayers(func(name string, position int, x []float32, run func() error) error {
		mu.Lock()
		computed[name] += len(x) / r.Manifest.Config.Width
		inUse[stages[name]] = name
		due := len(losses) > 0 && stages[name] == max(losses[0].during, losses[0].stages[0]) && r.covers(position, x, losses[0].position)
		var victims []string
		if due {
			for _, stage := range losses[0].stages {
				victim := inUse[stage]
				lost, victims = append(lost, victim), append(victims, r.Peer(victim).ID)
				stopping.Go(func() { _ = r.Stop(victim) })
			}
			losses = losses[1:]
		}
		mu.Unlock()
		if due {
			r.awaitUnlisted(func(id string) bool { return slices.Contains(victims, id) })
		}
		return run()
	})
	answer = r.ask(request)
	stopping.Wait()
	mu.Lock()
	defer mu.Unlock()
	if len(losses) > 0 {
		r.t.Fatalf("these never happened: %v", losses)
	}
	return answer, maps.Clone(computed), lost
}

// unaudited leaves the holders no work but the answers and the canaries.
func unaudited(o *swarm.Options) {
	prepare := o.Prepare
	o.Peer.Rotate, o.Prepare = 0, func(name string, config *node.Config) {
		prepare(name, config)
		config.Hooks.ManualAudits = true
	}
}

func TestOnlyALostStageIsComputedAgain(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) {
		unaudited(o)
		o.Publish.Stages, o.Peer.Rotate = 4, 2*time.Second
	}).replicate(2)
	for stage := 1; stage < 4; stage++ { // The tiny model's cache saves less time than two routes differ by chance.
		r.delay(r.Peer(r.Name(stage, 2)), 25*time.Millisecond)
	}
	request := r.request(30)
	request.Prompt, request.NoSpeculation = slices.Repeat(request.Prompt, 2), true
	want, prompt := r.ask(request).Tokens, len(request.Prompt)
	text := prompt + len(want) - 1
	resumed := 0
	r.eventually("routes have settled", func() bool { // A link's delay is learnt as it is used.
		if resumed++; r.ask(request).Cached != prompt-1 {
			resumed = 0
		}
		return resumed == 3
	})
	cases := []struct {
		name    string
		losses  []loss
		resumed bool
	}{
		{name: "the first, in a resumed turn", losses: []loss{{position: prompt + 20, stages: []int{1}}}, resumed: true},
		{name: "a middle one, in the prefill", losses: []loss{{position: prompt - 1, stages: []int{2}}}},
		{name: "two at once", losses: []loss{{position: prompt + 20, stages: []int{3, 1}}}},
		{name: "the last, and then the one that replays", losses: []loss{{position: prompt + 20, stages: []int{3}}, {position: 130, stages: []int{2}, during: 3}}},
	}
	for i, retries := 0, 0; i < len(cases); i++ {
		c := cases[i]
		if !c.resumed {
			r.delays.Clear()
			request.CacheScope = c.name
			// The entry forgets its suspects. A strike that ran out during the answer would move a stage that was not lost.
			r.restart("stage-0", func(folder.Dir) error { return nil })
			r.reopenClient()
		}
		got, computed, lost := r.lose(request, c.losses...)
		if !slices.Equal(got.Tokens, want) || got.Failovers == 0 {
			t.Errorf("%s: after %d failovers:\n got %v\nwant %v", c.name, got.Failovers, got.Tokens, want)
		}
		missed := c.resumed && got.Cached != prompt-1 // Another route seemed faster, so the session may yet move to the one with the cache.
		for stage := 1; stage < 4 && !missed; stage++ {
			tokens, most := computed[r.Name(stage, 1)]+computed[r.Name(stage, 2)], text-got.Cached+len(lost) // The token in hand is computed again for each.
			if slices.ContainsFunc(c.losses, func(l loss) bool { return slices.Contains(l.stages, stage) }) {
				most += text
			}
			if tokens > most {
				t.Errorf("%s: stage %d computed %d tokens of %d, with %d cached", c.name, stage, tokens, text, got.Cached)
			}
		}
		for _, name := range lost {
			_, err := r.Run(t.Context(), name, "")
			must(t, err)
		}
		must(t, r.WaitServing(t.Context()))
		r.linked()
		if missed {
			if i, retries = i-1, retries+1; retries > 5 {
				t.Fatalf("%s: %d tokens were cached", c.name, got.Cached)
			}
		}
	}
}

func TestAReplayIsNotPaidForAndRunsNoBlindLayer(t *testing.T) {
	var work sync.Map // of each peer: the tokens in its frames or its products
	count := func(name string, tokens int) {
		sum, _ := work.LoadOrStore(name, new(atomic.Int64))
		sum.(*atomic.Int64).Add(int64(tokens))
	}
	done := func(name string) int64 {
		count(name, 0)
		sum, _ := work.Load(name)
		return sum.(*atomic.Int64).Load()
	}
	r := startRing(t, 1, func(o *swarm.Options) {
		o.Publish.Blind, o.Publish.Stages, o.Peer.Rotate = "1-2", 3, 0
		prepare := o.Prepare
		o.Prepare = func(name string, config *node.Config) {
			prepare(name, config)
			inner := config.Hooks.WrapForward
			config.Hooks.ManualAudits, config.Hooks.WrapForward = true, func(f holder.Frame, run func() error) error {
				count(name, len(f.States)/testmodel.Config().Width)
				return inner(f, run)
			}
		}
	})
	_, err := r.Join(t.Context(), r.Name(1, 2), 1)
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	r.linked()
	r.onProduct(func(_ string, p seat.Product, run func() error) error {
		count("seats", p.Tokens)
		return run()
	})
	request := r.request(12)
	request.Prompt, request.NoSpeculation = request.Prompt[:40], true
	want, once := r.ask(request).Tokens, done("seats")
	request.CacheScope = "cold"
	got, _, _ := r.lose(request, loss{position: len(request.Prompt) + 5, stages: []int{1}})
	if again := done("seats") - once; !slices.Equal(got.Tokens, want) || got.Failovers == 0 || again > once*11/10 {
		t.Errorf("the seats multiplied %d rows in place of %d, for %+v, want %v", again, once, got, want)
	}
	for _, id := range got.Route[1:] {
		name := r.Peer(id.String()).Name
		r.eventually(name+" is paid for just what it computed", func() bool {
			return slices.ContainsFunc(r.report("stage-0").Contributions, func(c record.Contribution) bool { return c.Peer == id && int64(c.Tokens) == done(name) })
		})
	}
}

// A faultLog collects the faults that an entry logs.
type faultLog struct {
	slog.Handler
	faults chan *session.Fault
}

func (faultLog) Enabled(context.Context, slog.Level) bool { return true }
func (l faultLog) WithAttrs([]slog.Attr) slog.Handler     { return l }

func (l faultLog) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		if fault, ok := attr.Value.Any().(*session.Fault); ok && attr.Key == "cause" && len(l.faults) < cap(l.faults) {
			l.faults <- fault
		}
	}
	return nil
}

func TestAQuietHolderIsLeftOnlyForASpareAndIsNotBlamed(t *testing.T) {
	log := faultLog{slog.DiscardHandler, make(chan *session.Fault, 64)}
	r := startRing(t, 1, func(o *swarm.Options) {
		unaudited(o)
		o.Publish.Stages, o.Peer.Log = 2, slog.New(log)
	}).replicate(2)
	request := r.request(40)
	want := r.ask(request).Tokens
	check := func(what string, got client.Generation, quiet *swarm.Peer, used bool) {
		t.Helper()
		if !slices.Equal(got.Tokens, want) || uses(got.Route, quiet) != used || used && len(log.faults) > 0 {
			t.Fatalf("%s: got %v on %v after %d faults, want %v", what, got.Tokens, got.Route, len(log.faults), want)
		}
		for len(log.faults) > 0 {
			if fault := <-log.faults; len(fault.Suspects) > 0 {
				t.Errorf("%s: a holder was blamed %v", what, fault)
			}
		}
	}
	var quiet *swarm.Peer
	got, err := r.interrupt(request, func() {
		quiet = r.busy(1)
		r.delay(quiet, silent)
	})
	must(t, err)
	check("in an answer", got, quiet, false)

	r.delays.Clear()
	spare := r.Peer(got.Route[1].String())
	r.idle()
	must(t, r.WaitServing(t.Context())) // A long silence has cost the other its connection.
	r.delay(spare, silent)              // It has the cache, so the next turn tries it first.
	check("between answers", r.ask(request), spare, false)

	r.delays.Clear()
	must(t, r.Stop(spare.Name))
	got, err = r.interrupt(request, func() {
		r.delay(quiet, silent)
		time.Sleep(1200 * time.Millisecond)
		r.delays.Clear()
	})
	must(t, err)
	check("with no spare", got, quiet, true)
}
