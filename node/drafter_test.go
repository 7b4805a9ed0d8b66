package node_test

import (
	"bytes"
	"encoding/binary"
	"log/slog"
	"math"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
)

// learnTime allows 7,500 tokens.
const learnTime = 45 * time.Second

// startLearner returns a ring whose entry does not learn until it is restarted with a budget.
func startLearner(t *testing.T) (r *ring, restart func(budget time.Duration)) {
	var learn time.Duration
	r = startRing(t, 1, func(o *swarm.Options) {
		prepare := o.Prepare
		o.Publish.Recovery = publish.RecoveryPath(o.Publish.Out)
		o.Publish.Stages, o.Prepare = 2, func(name string, config *node.Config) {
			if prepare(name, config); name == "stage-0" {
				config.Learn, config.Hooks.IdleWait = learn, 100*time.Millisecond
			}
			config.Hooks.ManualAudits = true
		}
	})
	return r, func(budget time.Duration) {
		learn = budget
		r.restart("stage-0", func(folder.Dir) error { return nil })
		r.reopenClient()
	}
}

func (r *ring) drafter() node.DrafterStatus { return *r.Peer("stage-0").Status().Drafter }

func (r *ring) learnt() node.DrafterStatus {
	r.t.Helper()
	r.eventually("the drafter has finished", func() bool { return r.drafter().Finished })
	d := r.drafter()
	if !d.Ready || d.Tokens > d.MaxTokens {
		r.t.Fatalf("it finished with %+v", d)
	}
	return d
}

// displace asks while an entry is learning, slowly, and holds the prompt at the holder until no other session is left there.
func (r *ring) displace(request query.Request, startLearning func()) {
	sessions := func() int { return r.Peer("stage-1").Status().Sessions }
	var alone atomic.Bool
	r.onLayers(func(_ string, _ int, x []float32, run func() error) error {
		for isPrompt := len(x) >= 128*r.Manifest.Config.Width; !alone.Load() && r.t.Context().Err() == nil; {
			if time.Sleep(100 * time.Millisecond); !isPrompt {
				break
			}
			alone.Store(sessions() == 1)
		}
		return run()
	})
	startLearning()
	r.eventually("it is learning", func() bool { return sessions() > 8 })
	if request.NoWait, request.CacheScope = true, "new"; r.ask(request).Failovers > 0 || !alone.Load() {
		r.t.Error("the client did not get the holder at once, and to itself")
	}
}

// asPhrase is how the drafter's file would hold some tokens.
func asPhrase(tokens []int32) []byte {
	tokens = slices.Clone(tokens)
	slices.Reverse(tokens)
	data, _ := binary.Append(nil, binary.LittleEndian, tokens)
	return data
}

func TestAnIdleEntryLearnsWithinItsBudgetFromNoClientAndKeepsTheHead(t *testing.T) {
	r, restart := startLearner(t)
	request := r.request(24)
	plain := r.ask(request)
	r.displace(request, func() { restart(learnTime) })
	learnt, path := r.learnt(), folder.Dir(r.Dir("stage-0")).Path(folder.Drafter)
	r.idle()
	saved, err := os.ReadFile(path)
	must(t, err)
	before, err := os.Stat(path)
	must(t, err)
	if before.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the file's mode is %v", before.Mode())
	}
	own, err := r.client.Codec.Encode("stant\n")
	must(t, err)
	if !bytes.Contains(saved, asPhrase(own)) {
		t.Error("the file lacks the end of the template")
	}
	for phrase := range slices.Chunk(request.Prompt[:60], 6) {
		if bytes.Contains(saved, asPhrase(phrase)) {
			t.Error("the file has a client's words")
		}
	}

	restart(learnTime)
	if got := r.drafter(); got.Seconds > learnt.Seconds || !got.Ready || !got.Finished || got.Tokens != learnt.Tokens || got.Accuracy != learnt.Accuracy {
		t.Errorf("a restart changed %+v to %+v", learnt, got)
	}
	if got := r.ask(request); !slices.Equal(got.Tokens, plain.Tokens) {
		t.Errorf("the head changed %v to %v", plain.Tokens, got.Tokens)
	}
	restart(0)
	if after, err := os.Stat(path); err != nil || !after.ModTime().Equal(before.ModTime()) || !r.drafter().Ready {
		t.Errorf("a finished head was written again, or is not used without a budget: %v", err)
	}
	r.update(publish.Update{Model: r.newer("newer", 2)})
	if r.settled(1); r.drafter().Ready {
		t.Error("the head is used for other weights")
	}
}

func TestADrafterLearnsAgainAfterDamageAndOutlastsABadHolder(t *testing.T) {
	r, restart := startLearner(t)
	must(t, os.WriteFile(folder.Dir(r.Dir("stage-0")).Path(folder.Drafter), []byte("damaged"), 0o600))
	var frames atomic.Int64
	r.onLayers(func(_ string, position int, x []float32, run func() error) error {
		err := run()
		if position > 0 { // It passes the canary.
			switch frames.Add(1) {
			case 100:
				x[len(x)-1] = float32(math.NaN())
			case 300, 301, 302:
				x[len(x)-1] = 1e15
			}
		}
		return err
	})
	restart(learnTime)
	if r.learnt(); frames.Load() < 302 {
		t.Errorf("only %d frames went round", frames.Load())
	}
}

func TestLearningGivesWayToAnotherEntrysClientAndGoesOnAfterARestart(t *testing.T) {
	told := &counter{words: "--learn 0"}
	r := startRing(t, 1, func(o *swarm.Options) {
		prepare := o.Prepare
		o.Publish.Stages, o.Prepare = 2, func(name string, config *node.Config) {
			if prepare(name, config); name == "learner" {
				config.Learn, config.Hooks.IdleWait = node.DefaultLearn, 100*time.Millisecond
				config.Log = slog.New(slog.NewTextHandler(told, nil))
			}
		}
	})
	request := r.request(24)
	r.ask(request) // The client keeps to this entry.
	r.displace(request, func() {
		_, err := r.Join(t.Context(), "learner", 0)
		must(t, err)
	})
	spent := r.Peer("learner").Status().Drafter.Tokens
	if must(t, r.Stop("learner")); spent == 0 || spent >= 8<<10 {
		t.Errorf("its first round was not cut short: it has spent %d tokens", spent)
	}
	if told.Load() != 1 {
		t.Errorf("it said %d times why it is busy", told.Load())
	}
	r.rerun("learner")
	r.eventually("it has loaded its stage", func() bool { return r.Peer("learner").Status().Drafter != nil })
	if got := r.Peer("learner").Status().Drafter.Tokens; got < spent {
		t.Errorf("it had spent %d tokens, and after a restart %d", spent, got)
	}
}
