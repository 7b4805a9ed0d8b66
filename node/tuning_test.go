package node_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// newJob teaches a few short answers, of different lengths, in two or three batches a step.
func newJob(t testing.TB, c *client.Client, name string, steps int) client.TuningJob {
	var data []byte
	for i := range 20 {
		data = fmt.Appendf(data, `{"messages": [{"role": "user", "content": "%d?"}, {"role": "assistant", "content": "%s"}]}`+"\n", i, strings.Repeat("arr", 1+i%5))
	}
	job := client.TuningJob{Name: name, Settings: train.Settings{Rank: 4, Window: 64, Seed: 3}, Steps: steps, Batch: 6, Rate: 0.01, CheckpointEvery: 4}
	must(t, job.Load("data.jsonl", data, c.Codec))
	return job
}

// tune returns each step's last loss. watch may be nil.
func tune(t testing.TB, c *client.Client, job client.TuningJob, watch func(client.TuningEvent)) (client.TuningResult, []float64) {
	t.Helper()
	losses := make([]float64, job.Steps)
	result, err := c.Tune(t.Context(), job, func(e client.TuningEvent) {
		if e.Result != nil {
			losses[e.Step-1] = e.Result.Loss
		}
		if watch != nil {
			watch(e)
		}
	})
	must(t, err)
	return result, losses
}

// gap is the largest relative difference between two curves.
func gap(got, want []float64) (worst float64) {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	for i := range want {
		worst = max(worst, math.Abs(got[i]/want[i]-1))
	}
	return worst
}

func (r *ring) pieces(name string) (cids []string) {
	files, _ := os.ReadDir(folder.Dir(r.Dir(name)).Path(folder.Pieces))
	for _, file := range files {
		cids = append(cids, file.Name())
	}
	return cids
}

func (r *ring) waitPieces(all ...versions.Version) {
	r.t.Helper()
	for _, p := range r.Peers() {
		var want []string
		for _, v := range all {
			want = append(want, v.Pieces[p.Stage].CID.String())
		}
		slices.Sort(want)
		r.eventually(p.Name+" has its own stage's pieces, and no others", func() bool {
			return slices.Equal(r.pieces(p.Name), want) && len(p.Status().Versions) == len(all)
		})
	}
}

func TestAVersionIsServedBesideTheBaseModelUntilItIsRemoved(t *testing.T) {
	r := startRing(t, 2, nil)
	request := r.request(12)
	base := r.ask(request)
	job := newJob(t, r.client, "pirate", 8)
	result, _ := tune(t, r.client, job, func(e client.TuningEvent) {
		if len(e.Alone) > 0 {
			t.Errorf("stages %v have one copy of the checkpoint", e.Alone)
		}
	})
	if result.Last > 0.8*result.First || result.Dropped != 0 || result.Failovers != 0 {
		t.Errorf("got %+v", result)
	}
	v := result.Version
	r.waitPieces(v)

	tuned := request
	tuned.Version = v.CID
	first := r.ask(tuned)
	if first.Cached != 0 || slices.Equal(first.Tokens, base.Tokens) {
		t.Errorf("the version gave %v after %d cached tokens, and the base model %v", first.Tokens, first.Cached, base.Tokens)
	}
	r.eventually("the version's own prefix is cached", func() bool {
		again := r.ask(tuned)
		return again.Cached > 0 && slices.Equal(again.Tokens, first.Tokens)
	})
	if again := r.ask(request); !slices.Equal(again.Tokens, base.Tokens) {
		t.Errorf("the base model now gives %v, not %v", again.Tokens, base.Tokens)
	}

	tuned.NoSpeculation, tuned.CacheScope = true, "cold" // Or the loss could move stage 1 to a holder that has the last turn.
	if moved, computed, _ := r.lose(tuned, loss{position: len(tuned.Prompt) + 5, stages: []int{2}}); !slices.Equal(moved.Tokens, first.Tokens) ||
		computed["stage-1"]+computed["stage-1-2"] > len(tuned.Prompt)+len(first.Tokens) {
		t.Errorf("after a loss the version gives %v, not %v, and the holders computed %v", moved.Tokens, first.Tokens, computed)
	}

	// A holder that joins later gets its piece, and so does without the holders that trained it.
	_, err := r.Join(t.Context(), "late", 1)
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	r.waitPieces(v)
	must(t, errors.Join(r.Stop("stage-1"), r.Stop("stage-1-2")))
	if late := r.ask(tuned); !slices.Equal(late.Tokens, first.Tokens) {
		t.Errorf("the new holder gives %v, not %v", late.Tokens, first.Tokens)
	}

	if _, err := r.client.Tune(t.Context(), job, func(client.TuningEvent) {}); err == nil || !strings.Contains(err.Error(), "--replace") {
		t.Errorf("a second run of the name gave %v", err)
	}
	_, err = r.client.Publish(t.Context(), versions.Description{Name: v.Name})
	must(t, err)
	r.waitPieces()
	if _, err := r.client.Resolve(t.Context(), " Pirate "); !errors.Is(err, client.ErrRemovedModel) {
		t.Errorf("the name gives %v", err)
	}
	if _, err := r.client.Generate(t.Context(), tuned, func(int32) {}); err == nil {
		t.Error("the removed version still answers")
	}
}

func TestKillingAnyPeerLosesOnlyTheStepsSinceTheCheckpoint(t *testing.T) {
	r := startRing(t, 2, nil)
	const steps = 16
	_, want := tune(t, r.client, newJob(t, r.client, "calm", steps), nil)

	var victim atomic.Pointer[swarm.Peer]
	var killing sync.WaitGroup
	defer killing.Wait()
	r.onMinibatch(func(name string, back bool, _ []float32, run func() error) error {
		if p := victim.Load(); back && p != nil && p.Name == name && victim.CompareAndSwap(p, nil) {
			killing.Go(func() { _ = r.Stop(name) })
			<-p.Done()
		}
		return run()
	})
	doomed, reached, saved := map[int]int{6: 1, 10: 0, 14: 2}, 0, 0
	result, got := tune(t, r.client, newJob(t, r.client, "stormy", steps), func(e client.TuningEvent) {
		if e.Result != nil {
			killing.Wait() // A victim that has outlived its step is gone before the next one.
		}
		if stage, due := doomed[e.Step]; due && e.Result != nil {
			delete(doomed, e.Step)
			victim.Store(r.busy(stage))
		}
		if e.HeldOut != nil {
			saved = e.Step
		}
		// A peer takes a moment to close, so it may die between a fourth step and that step's checkpoint.
		if reached = max(reached, e.Step); e.Failure != nil && (e.Step != saved || reached-saved > 4) {
			t.Errorf("went back from step %d to %d: %v", reached, e.Step, e.Failure)
		}
	})
	if result.Failovers < 3 || len(r.Peers()) != 3 || gap(got, want) > 1e-3 {
		t.Errorf("after %d failovers, with %d peers left, the losses are\n%v, not\n%v", result.Failovers, len(r.Peers()), got, want)
	}
}

func TestACheckpointWhoseOnlyCopyDiesDoesNotReplaceTheLast(t *testing.T) {
	r := startRing(t, 1, nil).replicate(2)
	var killing sync.WaitGroup
	defer killing.Wait()
	var back []int
	result, _ := tune(t, r.client, newJob(t, r.client, "wary", 12), func(e client.TuningEvent) {
		if e.Failure != nil {
			back = append(back, e.Step)
		}
		if e.Result == nil || e.Step != 8 || back != nil {
			return
		}
		// The spare is held up until the route's holder has saved its piece, answered, and died.
		source, spare := r.busy(1), r.Peer("stage-1")
		if spare == source {
			spare = r.Peer("stage-1-2")
		}
		before := r.pieces(source.Name)
		r.delay(spare, 300*time.Millisecond)
		killing.Go(func() {
			for slices.Equal(r.pieces(source.Name), before) && t.Context().Err() == nil {
				time.Sleep(5 * time.Millisecond)
			}
			time.Sleep(150 * time.Millisecond)
			_ = r.Stop(source.Name)
			r.delays.Clear()
		})
	})
	if result.Failovers == 0 || back[0] != 4 && back[0] != 8 {
		t.Errorf("went back to %v, and got %+v", back, result)
	}
}

func TestAnEntryRelearnsTheVersionsFromItsHolders(t *testing.T) {
	r := startRing(t, 1, nil)
	result, _ := tune(t, r.client, newJob(t, r.client, "lasting", 1), nil)
	r.waitPieces(result.Version)
	must(t, errors.Join(r.Stop("stage-0"), os.Remove(folder.Dir(r.Dir("stage-0")).Path(folder.Versions))))
	_, err := r.Run(t.Context(), "stage-0", "")
	must(t, err)
	r.waitPieces(result.Version)
}

func TestAnInterruptedRunGoesOnAndIsPaidFor(t *testing.T) {
	r := startRing(t, 1, nil)
	job := newJob(t, r.client, "patient", 6)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err := r.client.Tune(ctx, job, func(e client.TuningEvent) {
		if e.Step == 4 && e.HeldOut != nil {
			interrupt()
			if len(e.Alone) != 3 {
				t.Errorf("only stages %v are said to have one copy", e.Alone)
			}
		}
	})
	if err == nil || !strings.Contains(err.Error(), "goes on from step 4") {
		t.Fatalf("got %v", err)
	}
	other := job
	other.Rate /= 2
	if _, err := r.client.Tune(t.Context(), other, nil); err == nil || !strings.Contains(err.Error(), "--restart") {
		t.Errorf("other settings gave %v", err)
	}
	must(t, r.Stop("stage-1"))
	_, err = r.Run(t.Context(), "stage-1", "")
	must(t, errors.Join(err, r.WaitServing(t.Context())))
	if _, losses := tune(t, r.client, job, nil); slices.Max(losses[:4]) > 0 || slices.Min(losses[4:]) == 0 {
		t.Errorf("the steps taken are %v", losses)
	}

	var price uint64
	for step := range job.Steps {
		price += uint64(job.Minibatch(step).Price())
	}
	r.eventually("the tuner has paid, and every stage is credited", func() bool {
		credited := 0
		for _, c := range r.report("stage-0").Contributions {
			if c.Tokens >= price {
				credited++
			}
		}
		return credited == 3 && r.report("client").Balance.Spent >= price*r.Manifest.Prices.Token
	})
}

func TestABadGradientIsDroppedAndItsSenderIsolated(t *testing.T) {
	t.Parallel()
	for cause, factor := range map[string]float32{"not finite": float32(math.NaN()), "outsized": 1000} {
		t.Run(cause, func(t *testing.T) {
			r := startRing(t, 1, func(o *swarm.Options) { o.Peer.Rotate = 0 }).replicate(2)
			var cheat *swarm.Peer
			var dropped []string
			result, _ := tune(t, r.client, newJob(t, r.client, "wary", 8), func(e client.TuningEvent) {
				if e.Result != nil && e.Result.Dropped != "" {
					dropped = append(dropped, e.Result.Dropped)
				}
				if e.Step != 2 || cheat != nil {
					return
				}
				cheat = r.busy(2)
				r.onMinibatch(func(name string, back bool, x []float32, run func() error) error {
					err := run()
					for i := range x {
						if back && name == cheat.Name {
							x[i] *= factor
						}
					}
					return err
				})
			})
			if len(dropped) == 0 || !strings.Contains(dropped[0], cause) || result.Dropped != len(dropped) || result.Dropped > 3 || !(result.Last < result.First) {
				t.Errorf("dropped %q, and got %+v", dropped, result)
			}
			if a := r.Peer("stage-0").Status().Audits; a.Audits == 0 || a.IsolatedHolders != 1 {
				t.Errorf("the audits are %+v", a)
			}
			r.eventually("the sender is the one", func() bool { return strings.Contains(cheat.Status().Why, "audits have isolated it") })
		})
	}
}

func TestOnlyATunerMayTrainOrChangeVersions(t *testing.T) {
	r := startRing(t, 1, nil)
	result, _ := tune(t, r.client, newJob(t, r.client, "theirs", 1), nil)
	invite, err := r.Invite(t.Context(), publish.Offer{Role: custody.Client})
	must(t, err)
	plain, err := client.Open(t.Context(), client.Config{Dir: r.Dir("plain"), Invite: invite})
	must(t, err)
	defer func() { must(t, plain.Close()) }()
	// These skip the client's own check, as a changed program would.
	if _, err := plain.OpenTuning(t.Context(), protocol.Begin{Run: "run", Settings: train.Settings{Rank: 1, Window: 8}}); wire.CodeOf(err) != wire.Denied || !strings.Contains(err.Error(), "--tune") {
		t.Errorf("training gave %v", err)
	}
	if v, err := plain.Resolve(t.Context(), "theirs"); err != nil || v.CID != result.Version.CID {
		t.Errorf("got %+v and %v", v, err)
	}
	if _, err := plain.Publish(t.Context(), versions.Description{Name: "theirs"}); err == nil || !strings.Contains(err.Error(), "--tune") {
		t.Errorf("removing gave %v", err)
	}
}
