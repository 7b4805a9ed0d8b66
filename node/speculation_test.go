package node_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/node"
)

// compare asks with and without guesses, under one seed after another, until enough says so. A draw depends only on
// the logits, the seed and the position, so if every seed gives the same answer, the two distributions are the same.
func (r *ring) compare(enough func(right, wrong, best int) bool) {
	r.delay(r.Peer("stage-1"), time.Millisecond)
	right, wrong, best, seed := 0, 0, 0, uint64(0)
	r.eventually("enough guesses were made", func() bool {
		request := r.request(24)
		request.Sampling.Seed, request.Sampling.TopK = seed, []int{1, 2, 0}[seed%3]
		guessed := r.ask(request)
		request.NoSpeculation = true
		if plain := r.ask(request); !slices.Equal(guessed.Tokens, plain.Tokens) || plain.Drafted > 0 {
			r.t.Fatalf("seed %d: %v with guesses, and %v with %d", seed, guessed.Tokens, plain.Tokens, plain.Drafted)
		}
		if request.Sampling.TopK == 0 { // No echo could guess such an answer.
			best = max(best, guessed.Guessed)
		}
		right, wrong, seed = right+guessed.Guessed, wrong+guessed.Drafted-guessed.Guessed, seed+1
		return seed >= 6 && enough(right, wrong, best)
	})
	r.t.Logf("%d seeds: %d guesses were right, and %d wrong; %d in the best random answer", seed, right, wrong, best)
}

func TestEchoesNeverChangeADraw(t *testing.T) {
	startRing(t, 1, nil).compare(func(right, wrong, _ int) bool { return right > 0 && wrong > 0 })
}

func TestADraftModelNeverChangesADraw(t *testing.T) {
	startRing(t, 1, func(o *swarm.Options) {
		prepare, model := o.Prepare, o.Publish.Model
		o.Prepare = func(name string, config *node.Config) {
			if name == "stage-0" {
				config.Draft = model
			}
			prepare(name, config)
		}
	}).compare(func(_, _, best int) bool { return best >= 10 })
}

func TestADraftModelIsOnlyForAnEntryAndMustExist(t *testing.T) {
	r := startRing(t, 1, nil)
	for name, want := range map[string]string{"stage-0": "--draft: ", "stage-1": "is for an entry"} {
		must(t, r.Stop(name))
		_, err := node.Start(t.Context(), node.Config{Dir: r.Dir(name), Listen: []string{"127.0.0.1:0"}, Draft: filepath.Join(t.TempDir(), "none")})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTheNextTurnResumesOnlyItsOwnClientsCache(t *testing.T) {
	r := startRing(t, 2, nil)
	first := r.request(10)
	next := first
	next.Prompt = slices.Concat(first.Prompt, r.ask(first).Tokens, first.Prompt[:7])

	stranger, err := r.Client(t.Context(), "stranger")
	must(t, err)
	defer func() { must(t, stranger.Close()) }()
	cold, err := stranger.Generate(t.Context(), next, func(int32) {})
	must(t, err)
	if cold.Cached != 0 {
		t.Errorf("a stranger was given %d cached tokens", cold.Cached)
	}
	scoped := next
	scoped.CacheScope = "another user"
	if cached := r.ask(scoped).Cached; cached != 0 {
		t.Errorf("another user of the client was given %d cached tokens", cached)
	}
	// A client may go to either entry, and routes may change with load, so a cache is not always there.
	r.eventually("a turn is resumed", func() bool {
		r.ask(first)
		warm := r.ask(next)
		if !slices.Equal(warm.Tokens, cold.Tokens) {
			t.Fatalf("%v after %d cached tokens, and %v after none", warm.Tokens, warm.Cached, cold.Tokens)
		}
		return warm.Cached >= len(first.Prompt)+9
	})
}

func TestNoCacheOutlivesARevokedCheat(t *testing.T) {
	r := startRing(t, 1, unaudited)
	request := r.request(10)
	want := r.ask(request).Tokens
	r.spoil("stage-1")
	request.CacheScope = "spoilt"
	r.ask(request)
	r.onLayers(func(_ string, _ int, _ []float32, run func() error) error { return run() })
	_, err := r.Join(t.Context(), "stage-1-2", 1)
	must(t, err)
	r.linked()
	r.revoke("stage-1", false)
	if got := r.ask(request); got.Cached > 0 || !slices.Equal(got.Tokens, want) {
		t.Errorf("got %v after %d cached tokens, and wanted %v", got.Tokens, got.Cached, want)
	}
}

func TestAnEditedTurnAndALostCacheGiveTheColdAnswer(t *testing.T) {
	r := startRing(t, 1, nil)
	request := r.request(10)
	want := r.ask(request).Tokens
	edited := request
	edited.Prompt = slices.Clone(request.Prompt)
	at := len(edited.Prompt) - 5
	edited.Prompt[at]++
	if cached := r.ask(edited).Cached; cached != at {
		t.Errorf("%d tokens were cached, and the edit is at %d", cached, at)
	}
	if back := r.ask(request); back.Cached != at || !slices.Equal(back.Tokens, want) {
		t.Errorf("got %v after %d cached tokens, and wanted %v", back.Tokens, back.Cached, want)
	}
	must(t, r.Stop("stage-2"))
	_, err := r.Run(t.Context(), "stage-2", "")
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	if lost := r.ask(request); lost.Cached != 0 || !slices.Equal(lost.Tokens, want) {
		t.Errorf("got %v after %d cached tokens, and wanted %v", lost.Tokens, lost.Cached, want)
	}
}
