package rounds_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/internal/train/diloco"
	"github.com/gimbal/gimbal/internal/train/replica"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/rounds"
)

// A ring has real peers. In place of training, the tests move their replicas by hand.
type ring struct {
	*swarm.Swarm
	t *testing.T
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startRing(t *testing.T, untrained bool, prepare func(string, *node.Config)) ring {
	t.Helper()
	t.Parallel()
	dir := t.TempDir()
	must(t, testmodel.Write(filepath.Join(dir, "model"), 1))
	s, err := swarm.Start(t.Context(), swarm.Options{
		Publish:  publish.Options{Model: filepath.Join(dir, "model"), Out: filepath.Join(dir, "out"), Quant: model.F32, Stages: 2, Untrained: untrained},
		Replicas: 1, Peer: node.Config{Threads: 1}, Prepare: prepare,
	})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return ring{s, t}
}

func (r ring) entry() *rounds.Coordinator { return r.Peer("stage-0").Coordinator() }

func (r ring) awaitCurrent(holders int) {
	r.t.Helper()
	for began := time.Now(); len(r.entry().Current(1)) != holders; time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			r.t.Fatalf("%d of %d holders have the checkpoint", len(r.entry().Current(1)), holders)
		}
	}
}

func (r ring) join(names ...string) {
	r.t.Helper()
	for _, name := range names {
		_, err := r.Join(r.t.Context(), name, 1)
		must(r.t, err)
	}
}

func (r ring) resume() diloco.Record {
	r.t.Helper()
	record, err := r.entry().Resume(r.t.Context())
	must(r.t, err)
	return record
}

func (r ring) borrow(name string) *rounds.Loan {
	r.t.Helper()
	last, _ := r.entry().Last()
	loan, err := r.Peer(name).Rounds().Borrow(r.t.Context(), last.Round+1, replica.AdamW, 64)
	must(r.t, err)
	return loan
}

func (r ring) live(name string) []float32 {
	r.t.Helper()
	loan := r.borrow(name)
	defer loan.Return()
	return loan.Replica.Values(nil)
}

func (r ring) checkpoint(name string) []float32 {
	r.t.Helper()
	last, _ := r.entry().Last()
	weights, err := r.Peer(name).Rounds().Checkpoint(last.Round)
	must(r.t, err)
	return weights
}

func (r ring) train() map[peer.ID]int {
	r.t.Helper()
	tokens := map[peer.ID]int{}
	for n, id := range slices.Concat(r.entry().Current(0), r.entry().Current(1)) {
		loan := r.borrow(id.String())
		values := loan.Replica.Values(nil)
		for i := range values {
			values[i] += float32(0.01*math.Sin(float64(i)) + 0.005*math.Sin(float64(i*(n+2))))
		}
		must(r.t, loan.Replica.Set(values))
		loan.Return()
		tokens[id] = 100
	}
	return tokens
}

func (r ring) close(tokens map[peer.ID]int) diloco.Outcome {
	r.t.Helper()
	last, _ := r.entry().Last()
	outcome, err := r.entry().Close(r.t.Context(), tokens, fmt.Appendf(nil, "%d", last.Round+1))
	must(r.t, err)
	return outcome
}

func TestHoldersJoinAverageAndComeBackAfterAllHaveStopped(t *testing.T) {
	var cheats atomic.Bool
	r := startRing(t, true, func(name string, config *node.Config) {
		if name == "third" {
			config.Hooks.Rounds.AlterChange = func(_ int, _ peer.ID, change []float32) {
				if cheats.Load() {
					change[0] = float32(math.NaN())
				}
			}
		}
	})
	r.resume()
	tokens := r.train()
	alone := r.live("stage-1")
	if r.close(tokens); !slices.Equal(r.live("stage-1"), alone) {
		t.Error("a round changed a lone holder's weights")
	}

	r.join("second", "third")
	r.awaitCurrent(3)
	var outcome diloco.Outcome
	for range 9 { // so that a checkpoint is written whole again
		outcome = r.close(r.train())
		r.awaitCurrent(3) // A round does not wait for a slow holder to settle.
	}
	if accepted := slices.DeleteFunc(outcome.Verdicts, func(v diloco.Verdict) bool { return !v.Accepted }); len(accepted) != 4 || outcome.Bytes < int64(6*len(alone)) {
		t.Errorf("%d bytes moved, and it accepted %v", outcome.Bytes, accepted)
	}
	if s := r.Peer("second").Status().Rounds; s.Round != 10 || s.Sent == 0 || s.Received < int64(8*len(alone)) {
		t.Errorf("a joiner's status is %+v", s)
	}
	cheats.Store(true)
	outcome = r.close(r.train())
	if len(outcome.Evidence) != 1 || outcome.Evidence[0].Holder.String() != r.Peer("third").ID {
		t.Errorf("the evidence is %v", outcome.Evidence)
	}
	cheats.Store(false)
	r.awaitCurrent(3)

	want, peers := r.checkpoint("stage-1"), r.Peers()
	r.train()
	for _, p := range peers {
		must(t, r.Stop(p.Name))
	}
	for _, p := range peers {
		_, err := r.Run(t.Context(), p.Name, "")
		must(t, err)
	}
	if record := r.resume(); record.Round != 11 || string(record.Progress) != "11" {
		t.Fatalf("it resumed at %+v", record)
	}
	r.awaitCurrent(3)
	for _, name := range []string{"stage-1", "second", "third"} {
		if !slices.Equal(r.live(name), want) {
			t.Errorf("%s came back with other weights", name)
		}
	}

	tokens = r.train()
	must(t, r.Stop("third"))
	r.close(tokens)
	if r.awaitCurrent(2); !slices.Equal(r.checkpoint("stage-1"), r.checkpoint("second")) {
		t.Error("the two that are left differ")
	}
	dir := folder.Dir(r.Dir("third"))
	if !dir.Has(folder.Rounds) {
		t.Fatal("it has no checkpoint")
	}
	if must(t, node.Leave(t.Context(), string(dir), true)); dir.Has(folder.Rounds) {
		t.Error("leaving did not erase the checkpoint")
	}
}

func TestAPublishedModelGoesOnFromItsShardsAndLoansKeepToTheirRound(t *testing.T) {
	r := startRing(t, false, nil)
	if r.Peer("stage-1").Dir().Has(folder.Rounds) {
		t.Error("it has a checkpoint before any training")
	}
	r.resume()
	first, holder := r.live("stage-1"), r.Peer("stage-1").Rounds()
	r.train()
	if r.resume(); !slices.Equal(r.live("stage-1"), first) {
		t.Error("a new run kept the steps of the last")
	}
	tokens := r.train()

	straggler := r.borrow("stage-1")
	context.AfterFunc(straggler.Ctx, straggler.Return)
	r.close(tokens)
	if _, err := holder.Borrow(t.Context(), 1, replica.AdamW, 64); err == nil {
		t.Error("the replica was lent for a round that has closed")
	}

	tokens = r.train()
	must(t, r.Stop("stage-1"))
	r.awaitCurrent(0)
	_, err := r.Run(t.Context(), "stage-1", "")
	must(t, err)
	r.awaitCurrent(1)
	if _, err := r.entry().Close(t.Context(), tokens, nil); !errors.Is(err, diloco.ErrWorkLost) {
		t.Errorf("after the only holder's restart, the round closed with %v", err)
	}
}

func TestTrainingCountsAgainstMemory(t *testing.T) {
	r := startRing(t, false, func(_ string, config *node.Config) { config.Memory = 130 << 20 })
	holder := r.Peer("stage-1")
	r.resume()
	if loan, err := holder.Rounds().Borrow(t.Context(), 1, replica.AdamW, 1<<16); err == nil {
		loan.Return()
		t.Error("it took on batches that cannot fit")
	} else if !strings.Contains(err.Error(), "--memory") {
		t.Errorf("batches that cannot fit met %v", err)
	}
	before := holder.Status().CacheTokensUsed
	if r.close(r.train()); before == 0 || holder.Status().CacheTokensUsed <= before {
		t.Errorf("the checkpoint took %d tokens of cache, and with the replica %d", before, holder.Status().CacheTokensUsed)
	}
}

func TestTheOnlyHolderOfACheckpointMayNotLeave(t *testing.T) {
	r := startRing(t, false, nil)
	r.resume()
	r.close(r.train())
	blocked := filepath.Join(r.Dir("second"), string(folder.Rounds))
	r.join("second")
	must(t, r.WaitServing(t.Context()))
	r.awaitCurrent(2)
	must(t, r.Stop("second"))
	must(t, os.RemoveAll(blocked))
	must(t, os.WriteFile(blocked, nil, 0o600)) // It serves again, but can save no checkpoint.
	_, err := r.Run(t.Context(), "second", "")
	must(t, err)
	must(t, r.WaitServing(t.Context()))
	r.awaitCurrent(1)
	if err := node.Leave(t.Context(), r.Dir("stage-1"), false); err == nil || !strings.Contains(err.Error(), "checkpoint") {
		t.Fatalf("it left with %v", err)
	}
	must(t, os.Remove(blocked))
	r.awaitCurrent(2)
	must(t, r.Stop("stage-1"))
	must(t, node.Leave(t.Context(), r.Dir("stage-1"), false))
}
