package node_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/seat"
	"github.com/gimbal/gimbal/transform/refresh"
)

// A blindRing remembers one answer, which nothing that happens to its seats may change.
type blindRing struct {
	*ring
	want []int32
}

func startBlindRing(t *testing.T, rotate time.Duration) *blindRing {
	r := &blindRing{ring: startRing(t, 1, func(o *swarm.Options) { o.Publish.Blind, o.Peer.Rotate = publish.BlindAll, rotate })}
	r.want = r.answer()
	return r
}

func (r *blindRing) answer() []int32 {
	request := r.request(6)
	request.Prompt, request.NoSpeculation = request.Prompt[:5], true
	return r.ask(request).Tokens
}

func (r *blindRing) checkAnswer(when string) {
	r.t.Helper()
	if got := r.answer(); !slices.Equal(got, r.want) {
		r.t.Fatalf("%s, got %v, want %v", when, got, r.want)
	}
}

func (r *blindRing) refreshes() uint64 { return r.Peer("stage-0").Status().Refreshes[0].Refreshes }

func (r *blindRing) shareFiles(name string) []string {
	paths, err := filepath.Glob(filepath.Join(folder.Dir(r.Dir(name)).Path(folder.Shares), "*"))
	must(r.t, err)
	return paths
}

// settle waits until every peer serves in one epoch, and no disk has a seed or an older share.
func (r *blindRing) settle(leastRefreshes uint64, when string) {
	r.t.Helper()
	r.eventually("the seats settle "+when, func() bool {
		entry := r.Peer("stage-0").Status()
		return len(entry.Refreshes) == 1 && entry.Refreshes[0].Refreshes >= leastRefreshes && !slices.ContainsFunc(r.Peers(), func(p *swarm.Peer) bool {
			s := p.Status()
			return !s.Serving || s.Refreshes[0].Epoch != entry.Refreshes[0].Epoch || p.Stage > 0 && len(r.shareFiles(p.Name)) != 1
		})
	})
	r.checkAnswer(when)
}

func (r *blindRing) join(name string, stage int) {
	_, err := r.Join(r.t.Context(), name, stage)
	must(r.t, err)
}

func (r *blindRing) restart(name string) {
	_, err := r.Run(r.t.Context(), name, "")
	must(r.t, err)
}

func (r *ring) revoke(name string, force bool) {
	id, err := peer.Decode(r.Peer(name).ID)
	must(r.t, err)
	r.eventually("the publisher finds another holder", func() bool { // A joiner advertises in the background.
		err = r.WithPublisher(r.t.Context(), func(p *publish.Publisher) error {
			_, err := p.Revoke(r.t.Context(), []peer.ID{id}, force)
			return err
		})
		return err == nil || !strings.Contains(err.Error(), "last running holder")
	})
	must(r.t, err)
}

// watchEpochs returns the epochs in which a holder has multiplied from now on.
func (r *blindRing) watchEpochs() func(name string) []refresh.Epoch {
	var mu sync.Mutex
	seen := map[string][]refresh.Epoch{}
	r.onProduct(func(name string, p seat.Product, run func() error) error {
		mu.Lock()
		if !slices.Contains(seen[name], p.Epoch) {
			seen[name] = append(seen[name], p.Epoch)
		}
		mu.Unlock()
		return run()
	})
	return func(name string) []refresh.Epoch {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen[name])
	}
}

func TestASeatIsJoinedLeftRevokedAndRepaired(t *testing.T) {
	r := startBlindRing(t, 0) // The timer stays out of it.
	epochsOf := r.watchEpochs()
	if err := node.Leave(t.Context(), r.Dir("seat-a1"), false); err == nil || !strings.Contains(err.Error(), "invite --seat a1") {
		t.Fatalf("a seat's last holder left: %v", err)
	}
	r.join("joiner", 1)
	r.settle(1, "after a join")

	leaver := r.Peer("seat-a1")
	var closing sync.WaitGroup
	closing.Go(func() {
		<-leaver.Done()
		_ = r.Stop("seat-a1")
	})
	must(t, node.Leave(t.Context(), r.Dir("seat-a1"), false))
	closing.Wait()
	r.settle(2, "after a departure")
	if left := r.shareFiles("seat-a1"); len(left) > 0 {
		t.Errorf("the holder that left still has %v", left)
	}

	r.revoke("seat-a2", true)
	_ = r.Stop("seat-a2") // It may have stopped itself.
	r.eventually("the entry says that a refresh is owed", func() bool {
		s := r.Peer("stage-0").Status()
		return strings.Contains(s.Why, "seat a2") && s.Refreshes[0].Owed == string(refresh.Departure) && s.Refreshes[0].Waits != ""
	})
	r.join("repaired", 2)
	r.settle(3, "after a repair")

	r.join("last", 3)
	r.settle(4, "after a second join")
	r.revoke("seat-a3", false)
	_ = r.Stop("seat-a3")
	r.settle(5, "after a revocation")

	if r.refreshes() != 5 {
		t.Errorf("five changes took %d refreshes", r.refreshes())
	}
	for gone, later := range map[string]string{"seat-a1": "repaired", "seat-a2": "last"} {
		if len(epochsOf(gone)) == 0 || slices.ContainsFunc(epochsOf(later), func(e refresh.Epoch) bool { return slices.Contains(epochsOf(gone), e) }) {
			t.Errorf("%s had %v, and %s later had %v", gone, epochsOf(gone), later, epochsOf(later))
		}
	}
}

func TestADamagedShareIsReplacedWithNobodysHelp(t *testing.T) {
	r := startBlindRing(t, 0)
	damage := func(name string) {
		file, err := os.OpenFile(r.shareFiles(name)[0], os.O_RDWR, 0)
		must(t, err)
		value := make([]byte, 1)
		_, err = file.ReadAt(value, 100)
		must(t, err)
		alter(value, 0)
		_, err = file.WriteAt(value, 100)
		must(t, errors.Join(err, file.Close()))
	}
	must(t, r.Stop("seat-a3"))
	damage("seat-a3")
	r.restart("seat-a3")
	r.settle(0, "after damage at rest")

	damage("seat-a1")
	if _, err := r.client.Generate(t.Context(), r.request(3), func(int32) {}); err == nil {
		t.Fatal("a share that decayed in use gave an answer")
	}
	r.settle(1, "after decay in use")
}

func TestAHolderWithAWrongOrOldShareGetsAnotherAndIsNotBlamed(t *testing.T) {
	r := startBlindRing(t, 0)
	var probes atomic.Int64
	r.onProduct(func(name string, p seat.Product, run func() error) error {
		if name == "spare" && probes.Add(1) == 1 { // To the entry, its sponsor's share was wrong.
			defer alter(p.Reply, 3)
		}
		return run()
	})
	r.join("spare", 1)
	r.settle(1, "after a join")
	r.waitUsed(4)
	path := r.shareFiles("spare")[0]
	old, err := os.ReadFile(path)
	must(t, err)
	for count := range uint64(2) {
		r.Peer("stage-0").Entry().HurryRefreshes()
		r.settle(2+count, "after a refresh")
	}
	must(t, r.Stop("spare"))
	must(t, errors.Join(os.Remove(r.shareFiles("spare")[0]), os.WriteFile(path, old, 0o600)))
	r.restart("spare")
	r.settle(3, "after a holder came back with an old share")
	must(t, r.Stop("seat-a1"))
	r.checkAnswer("through that holder")
}

func TestTwoEntriesRefreshUnderAnswersAndThroughRestartsInAnyOrder(t *testing.T) {
	r := startBlindRing(t, 100*time.Millisecond)
	r.join("stage-0-2", 0)
	must(t, r.WaitServing(t.Context()))
	for until := r.refreshes() + 4; r.refreshes() < until; {
		r.checkAnswer("during refreshes")
	}
	for _, order := range [][]string{{"seat-a3", "stage-0-2", "seat-a1", "stage-0", "seat-a2"}, {"stage-0", "stage-0-2", "seat-a2", "seat-a3", "seat-a1"}} {
		r.Peer("stage-0").Entry().HurryRefreshes()
		for _, name := range order {
			must(t, r.Stop(name))
		}
		for _, name := range order {
			r.restart(name)
		}
		must(t, r.WaitServing(t.Context()))
		must(t, r.client.Close()) // These peers listen on new ports at each start.
		var err error
		r.client, err = r.Client(t.Context(), "client")
		must(t, err)
		r.checkAnswer("after a restart")
		before := r.refreshes()
		r.eventually("refreshes go on", func() bool { return r.refreshes() > before })
	}
}
