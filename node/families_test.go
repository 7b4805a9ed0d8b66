package node_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

// startFamily starts an entry of a fixture, and two holders of its other stage. The entry guesses with the model itself in q8_0, which is often right and often wrong.
func startFamily(t *testing.T, name string, quant model.Quant) *ring {
	return startRing(t, 1, func(o *swarm.Options) {
		dir, prepare := filepath.Join(t.TempDir(), name), o.Prepare
		must(t, testmodel.WriteFamily(name, dir))
		o.Publish.Model, o.Publish.Quant, o.Publish.Stages = dir, quant, 2
		o.Prepare = func(peer string, config *node.Config) {
			if peer == "stage-0" {
				config.Draft = dir
			}
			prepare(peer, config)
			config.Hooks.ManualAudits = true
		}
	}).replicate(2)
}

func (r *ring) auditsAgree(count int) {
	r.eventually("the audits have run", func() bool {
		if finding, _ := r.Peer("stage-0").Entry().Audit(r.t.Context()); finding.Compared {
			if count--; !finding.Agreed {
				r.t.Errorf("an audit found %+v", finding)
			}
		}
		return count == 0
	})
}

func TestEveryFamilyServesInARing(t *testing.T) {
	t.Parallel()
	for _, name := range slices.Concat(testmodel.Variants(), testmodel.Mixtures()) {
		t.Run(name, func(t *testing.T) {
			r := startFamily(t, name, model.F32)
			reference, err := testmodel.LoadReference(name)
			must(t, err)
			vocab := len(reference.Logits) / len(reference.IDs)
			last := reference.Logits[len(reference.Logits)-vocab:]
			prompt, want := reference.IDs, []int32{int32(slices.Index(last, slices.Max(last)))}
			if reference.Greedy != nil {
				prompt, want = reference.Greedy[:testmodel.GreedyPrompt], reference.Greedy[testmodel.GreedyPrompt:]
			}
			if got := r.ask(query.Request{Prompt: prompt, MaxTokens: len(want)}); !slices.Equal(got.Tokens, want) || got.Failovers > 0 {
				t.Fatalf("got %v after %d failovers, and transformers gave %v", got.Tokens, got.Failovers, want)
			}

			// The answer is long enough for windows and recurrent layers to let go of the prompt's end, were it not marked.
			first := r.request(150)
			plain := first
			plain.NoSpeculation, plain.CacheScope = true, "plain"
			want = r.ask(plain).Tokens
			next := plain
			next.Prompt, next.MaxTokens, next.CacheScope = slices.Concat(first.Prompt[:len(first.Prompt)-3], reference.IDs[:9]), 30, "cold"
			cold := r.ask(next)
			next.CacheScope = plain.CacheScope
			r.eventually("a turn is resumed", func() bool { // Routes may change with load.
				warm := r.ask(next)
				if !slices.Equal(warm.Tokens, cold.Tokens) || cold.Cached > 0 {
					t.Fatalf("%v after %d cached tokens, and %v after %d", warm.Tokens, warm.Cached, cold.Tokens, cold.Cached)
				}
				if warm.Cached < len(first.Prompt)-16 {
					r.ask(plain)
				}
				return warm.Cached >= len(first.Prompt)-16
			})
			r.auditsAgree(2)

			r.delay(r.Peer("stage-1"), time.Millisecond) // Guesses pay on slow links.
			r.delay(r.Peer("stage-1-2"), time.Millisecond)
			got, err := r.interrupt(first, func() {
				if err := r.Stop(r.busy(1).Name); err != nil {
					t.Error(err)
				}
			})
			must(t, err)
			if !slices.Equal(got.Tokens, want) || got.Failovers == 0 {
				t.Errorf("after %d failovers:\n got %v\nwant %v", got.Failovers, got.Tokens, want)
			}
			if right, wrong := got.Guessed, got.Drafted-got.Guessed; right == 0 || wrong == 0 {
				r.compare(func(moreRight, moreWrong, _ int) bool { return right+moreRight > 0 && wrong+moreWrong > 0 })
			}
		})
	}
}

// Publishing runs the canary, and q4_0's calibration takes a text through every kind of layer.
func TestNewKindsOfLayerServeInEveryFormat(t *testing.T) {
	t.Parallel()
	for name, quant := range map[string]model.Quant{"phi3": model.F16, "qwen3_5_moe": model.Q8_0, "qwen3_5": model.Q4_0, "gpt_oss": model.Q4_0} {
		t.Run(name, func(t *testing.T) {
			r := startFamily(t, name, quant)
			r.ask(r.request(20))
			r.auditsAgree(3)
		})
	}
}

// The entry keeps the recurrent states and the windows, and seats do only the products.
func TestAHybridTunesAlikeInOrdinaryAndBlindStages(t *testing.T) {
	t.Parallel()
	var curves [2][]float64
	t.Cleanup(func() {
		if !(gap(curves[1], curves[0]) < 0.05) {
			t.Errorf("the losses are %v in ordinary stages, and %v in blind ones", curves[0], curves[1])
		}
	})
	for i, blind := range []string{publish.BlindNone, publish.BlindAll} {
		t.Run(blind, func(t *testing.T) {
			r := startRing(t, 1, func(o *swarm.Options) {
				o.Publish.Model = filepath.Join(t.TempDir(), "model")
				must(t, testmodel.WriteFamily("qwen3_5", o.Publish.Model))
				if blind == publish.BlindAll {
					allBlind(o)
				}
			})
			job := newJob(t, r.client, "arr", 6) // Its chats have markers, which this model has no embeddings for.
			must(t, job.Load("data.txt", []byte(strings.Repeat("A ring of peers. ", 80)), r.client.Codec))
			if _, curves[i] = tune(t, r.client, job, nil); !(curves[i][5] < 0.9*curves[i][0]) {
				t.Errorf("the losses are %v", curves[i])
			}
		})
	}
}
