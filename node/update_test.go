package node_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node"
)

// testLinger must outlast a client's move to another entry on a busy machine.
const testLinger = 4 * time.Second

// updatable gives a ring a recovery file, and has its peers drop a replaced revision soon.
func updatable(o *swarm.Options) {
	o.Publish.Recovery = publish.RecoveryPath(o.Publish.Out)
	prepare := o.Prepare
	o.Prepare = func(name string, config *node.Config) {
		prepare(name, config)
		config.Hooks.Linger = testLinger
	}
}

func (r *ring) model(name string) string { return filepath.Join(r.Dir(""), "..", name) }

// newer writes another checkpoint, whose chat template differs too.
func (r *ring) newer(name string, seed uint64) string {
	dir := r.model(name)
	must(r.t, testmodel.Write(dir, seed))
	path := filepath.Join(dir, "tokenizer_config.json")
	data, err := os.ReadFile(path)
	must(r.t, err)
	must(r.t, os.WriteFile(path, bytes.Replace(data, []byte("{% for"), []byte(name+"{% for"), 1), 0o644))
	return dir
}

func (r *ring) tryUpdate(ctx context.Context, u publish.Update) (outcome publish.Outcome, err error) {
	err = r.WithPublisher(r.t.Context(), func(p *publish.Publisher) error {
		outcome, err = p.Update(ctx, u)
		return err
	})
	return outcome, err
}

func (r *ring) update(u publish.Update) publish.Outcome {
	r.t.Helper()
	outcome, err := r.tryUpdate(r.t.Context(), u)
	must(r.t, err)
	return outcome
}

func (r *ring) settled(revision int) {
	r.t.Helper()
	r.eventually(fmt.Sprintf("every peer serves revision %d", revision), func() bool {
		return !slices.ContainsFunc(r.Peers(), func(p *swarm.Peer) bool { s := p.Status(); return !s.Serving || s.Revision != revision })
	})
}

func (r *ring) rerun(name string) {
	r.t.Helper()
	_, err := r.Run(r.t.Context(), name, "")
	must(r.t, err)
}

// reopenClient gives it the ring's addresses, which change at each start here.
func (r *ring) reopenClient() {
	must(r.t, r.client.Close())
	var err error
	r.client, err = r.Client(r.t.Context(), "client")
	must(r.t, err)
}

const question = "Which checkpoint is this, and which template?"

// alone is what a whole model answers to the question, with no ring.
func alone(t *testing.T, dir string, tokens int) string {
	t.Helper()
	codec, err := text.Open(dir)
	must(t, err)
	fresh, err := codec.EncodeChat([]text.Message{{Role: "user", Content: question}})
	must(t, err)
	pool, c := engine.NewPool(1), testmodel.Config()
	defer pool.Close()
	whole, err := swarm.OpenWhole(t.Context(), dir, model.F32, pool, func(int64, int64) {})
	must(t, err)
	defer whole.Close()
	var answer []int32
	for cache, logits := whole.NewCache(), make([]float32, c.Vocab); len(answer) < tokens; {
		x := make([]float32, len(fresh)*c.Width)
		must(t, errors.Join(whole.Embed(fresh, x), whole.Forward([]engine.Span{{Cache: cache, Position: cache.Len(), Count: len(fresh)}}, x), whole.Logits(x[len(x)-c.Width:], logits)))
		fresh = []int32{int32(slices.Index(logits, slices.Max(logits)))}
		answer = append(answer, fresh[0])
	}
	return codec.Decode(answer)
}

func (r *ring) chat(tokens int, version string, onText func(string)) (client.Answer, error) {
	return r.client.Chat(r.t.Context(), client.Request{Messages: []client.Message{{Role: "user", Content: question}}, MaxTokens: tokens, Greedy: true, Model: version}, onText)
}

func (r *ring) wantAnswer(revision int, want string) {
	r.t.Helper()
	if answer, err := r.chat(len(want), "", nil); err != nil || answer.Revision != revision || answer.Text != want {
		r.t.Fatalf("revision %d answered %q (%v), and revision %d should answer %q", answer.Revision, answer.Text, err, revision, want)
	}
}

// load asks without pause until stop is called. Every answer must be whole, and that of the revision which it names.
func (r *ring) load(byRevision ...string) (stop func()) {
	var asking sync.WaitGroup
	var stopped atomic.Bool
	for range 2 {
		asking.Go(func() {
			for ; !stopped.Load(); time.Sleep(150 * time.Millisecond) {
				if answer, err := r.chat(len(byRevision[0]), "", nil); err != nil || answer.Text != byRevision[answer.Revision] {
					r.t.Errorf("under load, revision %d answered %q: %v", answer.Revision, answer.Text, err)
					return
				}
			}
		})
	}
	stop = func() { stopped.Store(true); asking.Wait() }
	r.t.Cleanup(stop)
	return stop
}

// files lists the shards and shares in a peer's folder.
func (r *ring) files(name string) (paths []string) {
	for _, pattern := range []string{"shard.gguf", "shares/*.share", "revisions/*/shard.gguf", "revisions/*/shares/*.share"} {
		found, _ := fs.Glob(os.DirFS(r.Dir(name)), pattern)
		paths = append(paths, found...)
	}
	return paths
}

func (r *ring) erased() {
	r.t.Helper()
	r.eventually("every peer has only its new shard or share", func() bool {
		return !slices.ContainsFunc(r.Peers(), func(p *swarm.Peer) bool {
			files := r.files(p.Name)
			return len(files) != 1 || !strings.HasPrefix(files[0], "revisions/")
		})
	})
}

func TestAnUpdateUnderLoadKeepsAnswersMembersAndLinks(t *testing.T) {
	r := startRing(t, 2, updatable)
	newer := r.newer("newer", 2)
	first, second := alone(t, r.model("model"), 8), alone(t, newer, 8)
	tune(t, r.client, newJob(t, r.client, "pirate", 2), nil)
	tuned, err := r.chat(8, "pirate", nil)
	must(t, err)
	links := r.Peer("stage-1").Status().Links
	must(t, r.Stop("stage-2-2"))

	stop := r.load(first, second, first)
	if outcome := r.update(publish.Update{Model: newer}); outcome.Revision.Number != 1 || !slices.Equal(outcome.Paused, []string{"pirate"}) {
		t.Fatalf("updated to %d, and paused %v", outcome.Revision.Number, outcome.Paused)
	}
	r.wantAnswer(1, second)
	if _, err := r.chat(8, "pirate", nil); !errors.Is(err, versions.ErrOtherWeights) {
		t.Errorf("a version of the first weights: %v", err)
	}
	if names, err := r.client.Models(t.Context()); err != nil || !slices.Equal(names, []string{"newer"}) {
		t.Errorf("the ring lists %v: %v", names, err)
	}
	r.erased()

	// One holder was away, and a holder and an entry are new.
	r.rerun("stage-2-2")
	_, err = r.Join(t.Context(), "late", 1)
	must(t, err)
	_, err = r.Join(t.Context(), "late entry", 0)
	must(t, err)
	r.settled(1)
	r.erased()
	for _, p := range r.Peers() {
		must(t, transfer.Check(filepath.Join(r.Dir(p.Name), r.files(p.Name)[0]), p.Manifest().Stages[p.Stage].Shard))
	}
	if now := r.Peer("stage-1").Status().Links; !slices.ContainsFunc(now, func(l node.LinkStatus) bool { return l.ID == links[0].ID }) {
		t.Errorf("the links were %v, and are %v", links, now)
	}

	if outcome := r.update(publish.Update{Rollback: new(0)}); outcome.Revision.Number != 2 || !slices.Equal(outcome.Resumed, []string{"pirate"}) {
		t.Fatalf("rolled back as %d, and resumed %v", outcome.Revision.Number, outcome.Resumed)
	}
	r.wantAnswer(2, first)
	stop()
	if again, err := r.chat(8, "pirate", nil); err != nil || again.Text != tuned.Text {
		t.Errorf("the version answered %q, and now %q: %v", tuned.Text, again.Text, err)
	}
	if outcome := r.update(publish.Update{Rollback: new(0)}); outcome.Revision.Number != 2 {
		t.Errorf("the same command again made revision %d", outcome.Revision.Number)
	}
}

func TestAnAnswerEndsOnItsRevisionThroughAnotherEntry(t *testing.T) {
	r := startRing(t, 2, updatable)
	newer, want := r.newer("newer", 2), alone(t, r.model("model"), 400)
	var slow atomic.Bool
	slow.Store(true)
	r.onLayers(func(_ string, position int, _ []float32, run func() error) error {
		for began := time.Now(); position > 80 && slow.Load() && time.Since(began) < 400*time.Millisecond; {
			time.Sleep(5 * time.Millisecond)
		}
		return run()
	})
	begun, ended := make(chan struct{}), make(chan client.Answer, 1)
	go func() {
		begin := sync.OnceFunc(func() { close(begun) })
		answer, err := r.chat(len(want), "", func(string) { begin() })
		if begin(); err != nil {
			t.Error(err)
		}
		ended <- answer
	}()
	<-begun
	entry := r.busy(0)
	queued := r.request(4) // It is made for revision 0, and sent late.
	queued.Prompt = queued.Prompt[:8]
	r.update(publish.Update{Model: newer})
	time.Sleep(testLinger) // Only the answer keeps its revision loaded now.
	if len(ended) > 0 {
		t.Fatal("the answer did not outlast the update")
	}
	if late := r.ask(queued); late.Revision.Number != 0 {
		t.Errorf("a request for revision 0 was answered by revision %d", late.Revision.Number)
	}
	must(t, r.Stop(entry.Name))
	slow.Store(false)
	if answer := <-ended; answer.Text != want || answer.Revision != 0 {
		t.Errorf("revision %d answered %q, and not %q", answer.Revision, answer.Text, want)
	}
	r.wantAnswer(1, alone(t, newer, 8))
}

func TestAnUpdateSurvivesTheLossOfAnyoneAtEachStep(t *testing.T) {
	r := startRing(t, 1, updatable)
	models := []string{r.model("model"), r.newer("second", 2), r.newer("third", 3)}
	crash := func(names ...string) {
		for _, name := range names {
			must(t, r.Stop(name))
			r.rerun(name)
		}
	}
	// The publisher dies while it builds, once it has signed, and once the holders have heard and have no files.
	for _, step := range []string{"writing stage 1", "signed", "bringing"} {
		ctx, cancel := context.WithCancel(t.Context())
		at := func(now string, _, _ int64) {
			if strings.HasPrefix(now, step) {
				cancel()
			}
		}
		if _, err := r.tryUpdate(ctx, publish.Update{Model: models[1], Progress: at, Signed: func(*revision.Revision) { at("signed", 0, 0) }}); err == nil && step != "bringing" {
			t.Fatalf("the update went on after %q", step)
		}
		cancel()
	}
	crash("stage-0", "stage-1", "stage-2")
	must(t, r.WaitServing(t.Context()))
	if outcome := r.update(publish.Update{}); outcome.Revision.Number != 1 {
		t.Fatalf("the runs made %d revisions", outcome.Revision.Number)
	}
	crash("stage-2", "stage-0")
	r.settled(1)
	r.reopenClient()
	r.wantAnswer(1, alone(t, models[1], 8))

	// Each peer dies while the files are on their way.
	victims := []string{"stage-1", "stage-0", "stage-2"}
	r.update(publish.Update{Model: models[2], Progress: func(step string, _, _ int64) {
		if strings.HasPrefix(step, "bringing") && len(victims) > 0 {
			crash(victims[0])
			victims = victims[1:]
		}
	}})
	r.settled(2)
	r.erased()
	want := alone(t, models[2], 8)
	r.reopenClient()
	r.wantAnswer(2, want)

	// The entry and a holder lose their lists of revisions.
	for _, name := range []string{"stage-0", "stage-1"} {
		must(t, r.Stop(name))
		must(t, os.WriteFile(folder.Dir(r.Dir(name)).Path(folder.Revisions), []byte("{"), 0o600))
		r.rerun(name)
		r.settled(2)
	}
	r.reopenClient()
	r.wantAnswer(2, want)
}

func TestARecoveredEntryHasTheRevisionAndWhatClientsHaveSpent(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { updatable(o); o.Publish.Quant = model.Q4_0 })
	_, err := r.chat(8, "", nil)
	must(t, err)
	r.update(publish.Update{Model: r.newer("newer", 2)})
	before, err := r.chat(8, "", nil)
	must(t, err)
	r.erased()
	spent := r.Peer("stage-0").Status().Tokens * r.Manifest.Prices.Token
	must(t, r.Peer("stage-0").Ledger().Flush(t.Context()))
	must(t, r.Stop("stage-0"))

	must(t, r.WithPublisher(t.Context(), func(p *publish.Publisher) error {
		return p.Recover(t.Context(), publish.Recovery{Stages: []int{0}, Out: r.Dir("new")})
	}))
	r.rerun("new/stage-0")
	r.settled(1)
	r.eventually("the new entry knows what the client spent at the old one", func() bool {
		return slices.ContainsFunc(r.Peer("new/stage-0").Ledger().Report().Balance.Payers, func(l ledger.Line) bool { return l.Elsewhere == spent })
	})
	r.reopenClient()
	if after, err := r.chat(8, "", nil); err != nil || after.Revision != 1 || before.Revision != 1 {
		t.Errorf("revision %d answered %q, and then revision %d %q: %v", before.Revision, before.Text, after.Revision, after.Text, err)
	}
	r.update(publish.Update{Rollback: new(0)}) // from the sealed copies
	r.settled(2)
}

func TestPricesChangeWithoutTheRecoveryFileAndACutNeedsAgreement(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Prices = &manifest.Prices{Token: 20, LayerToken: 3} })
	if _, err := r.tryUpdate(t.Context(), publish.Update{Model: r.newer("newer", 2)}); err == nil || !strings.Contains(err.Error(), "--recovery") {
		t.Errorf("new weights with no recovery file: %v", err)
	}
	var log lockedBuffer
	dir := r.Dir("thrifty")
	invite, err := r.Invite(t.Context(), publish.Offer{Role: custody.Client})
	must(t, err)
	thrifty, err := client.Open(t.Context(), client.Config{Dir: dir, Invite: invite, Peers: r.Addrs(), MaxPrice: new(uint64(25)), Log: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, err)
	defer func() { must(t, thrifty.Close()) }()

	var charged uint64
	ask := func(revision int, price uint64) {
		t.Helper()
		answer, err := r.chat(4, "", nil)
		if charged += price * uint64(answer.PromptTokens+answer.AnswerTokens); err != nil || answer.Revision != revision || answer.Price != price {
			t.Fatalf("revision %d answered at %d: %v", answer.Revision, answer.Price, err)
		}
		r.eventually("the entry has been paid each token's own price", func() bool { return r.Peer("stage-0").Status().Earned == charged })
	}
	ask(0, 20)
	if outcome := r.update(publish.Update{TokenPrice: new(uint64(30)), LayerPrice: new(uint64(1))}); !outcome.AwaitsAgreement {
		t.Fatal("a cut in pay came into force unasked")
	}
	terms, err := node.Agree(r.Dir("stage-1"))
	if must(t, err); terms.Agreed != 3 || terms.Offers != 1 {
		t.Errorf("the terms were %+v", terms)
	}
	r.eventually("stage 1 has agreed", func() bool { return !strings.Contains(r.Peer("stage-1").Status().Pending.Why, "not agreed") })
	ask(0, 20)
	holder := r.Peer("stage-2")
	if s := holder.Status(); !s.Serving || !strings.Contains(strings.Join(s.Warnings, ""), "from 3 to 1") {
		t.Errorf("the holder that has not agreed says %+v", s)
	}
	layers := uint64(r.Manifest.Stages[2].Layers.Len())
	r.eventually("it has had its old pay for every token", func() bool { s := holder.Status(); return s.Earned == 3*layers*s.Tokens })
	old := holder.Status()

	_, err = node.Agree(r.Dir("stage-2"))
	must(t, err)
	r.settled(1)
	ask(1, 30)
	r.eventually("it has had the new pay since", func() bool {
		s := holder.Status()
		return s.Tokens > old.Tokens && s.Earned == old.Earned+layers*(s.Tokens-old.Tokens)
	})
	_, err = thrifty.Chat(t.Context(), client.Request{Messages: []client.Message{{Role: "user", Content: "a"}}}, nil)
	if err == nil || !strings.Contains(err.Error(), "costs 30") || thrifty.Report().Balance.Spent > 0 || !strings.Contains(log.String(), "now 30 credits, and was 20") {
		t.Errorf("a client with a limit of 25: %v", err)
	}
}

func TestABlindStageIsDealtAnewAndItsSeatsAgreeToTheirPay(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { updatable(o); o.Publish.Blind, o.Publish.Stages, o.Peer.Rotate = "1-3", 2, 0 })
	newer := r.newer("newer", 2)
	first, second := alone(t, r.model("model"), 3), alone(t, newer, 3)
	_, err := r.Join(t.Context(), "spare", r.Manifest.SeatStage(manifest.Seat{Number: 2}))
	must(t, err)
	r.settled(0)
	share := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(r.Dir(name), r.files(name)[0]))
		must(t, err)
		return data[:4096]
	}

	stop := r.load(first, second, second)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := r.tryUpdate(ctx, publish.Update{Model: newer, Signed: func(*revision.Revision) { cancel() }}); err == nil {
		t.Fatal("the update went on")
	}
	r.update(publish.Update{})
	r.settled(1)
	r.wantAnswer(1, second)
	r.erased()
	if bytes.Equal(share("seat-a1"), share("seat-a3")) {
		t.Error("two seats have one share")
	}
	if left, _ := fs.Glob(os.DirFS(r.Dir("publisher")), "revisions/.unfinished/*"); len(left) > 0 {
		t.Errorf("the publisher keeps %v", left)
	}

	if outcome := r.update(publish.Update{LayerPrice: new(uint64(0))}); !outcome.AwaitsAgreement {
		t.Fatal("a cut in pay came into force unasked")
	}
	for _, name := range []string{"stage-1", "seat-a1", "seat-a2", "seat-a3"} {
		_, err := node.Agree(r.Dir(name))
		must(t, err)
	}
	r.eventually("the cut is in force", func() bool { return r.Peer("spare").Status().Revision == 2 })
	stop()
	served := r.Peer("spare").Status().Tokens
	r.wantAnswer(2, second)
	if s := r.Peer("spare").Status(); s.Tokens != served || s.Serving || !strings.Contains(s.Why, "peernode agree") {
		t.Errorf("a seat's holder that has not agreed had served %d tokens, and says %+v", served, s)
	}
}

func TestARingThatIsAllBlindIsUpdatedRecoveredAndRolledBack(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { updatable(o); allBlind(o) })
	newer := r.newer("newer", 2)
	_, err := r.Join(t.Context(), "away", r.Manifest.SeatStage(manifest.Seat{Number: 3}))
	must(t, err)
	r.settled(0)
	must(t, r.Stop("away"))
	r.update(publish.Update{Model: newer})
	r.rerun("away")
	r.settled(1)
	r.erased()

	must(t, errors.Join(r.Stop("seat-a1"), r.Stop("seat-a2"), r.Stop("seat-a3"), r.Stop("away")))
	must(t, r.WithPublisher(t.Context(), func(p *publish.Publisher) error {
		return p.Recover(t.Context(), publish.Recovery{Seats: []manifest.Seat{{Number: 1}, {Number: 2}}, Out: r.Dir("new")})
	}))
	for _, name := range []string{"new/seat-a1", "new/seat-a2", "new/seat-a3"} {
		r.rerun(name)
	}
	r.settled(1)
	r.wantAnswer(1, alone(t, newer, 3))
	r.update(publish.Update{Rollback: new(0)})
	r.wantAnswer(2, alone(t, r.model("model"), 3))
}

func TestARunOfTuningStopsAtACheckpointForNewWeightsAndGoesOnAfterARollback(t *testing.T) {
	r := startRing(t, 1, updatable)
	job := newJob(t, r.client, "pirate", 6)
	_, err := r.client.Tune(t.Context(), job, func(e client.TuningEvent) {
		switch {
		case e.Result == nil:
		case e.Step == 1:
			r.update(publish.Update{TokenPrice: new(uint64(1))}) // It goes on at a lower price.
		case e.Step == 3:
			r.update(publish.Update{Model: r.newer("newer", 2)})
		}
	})
	if err == nil || !strings.Contains(err.Error(), "revision 2 has replaced the weights") {
		t.Fatalf("the run ended with %v", err)
	}
	if _, err := r.client.Current(t.Context()).Tune(t.Context(), job, func(client.TuningEvent) {}); err == nil || !strings.Contains(err.Error(), "--restart") {
		t.Errorf("the same job on the new weights: %v", err)
	}
	r.update(publish.Update{Rollback: new(1)})
	if _, losses := tune(t, r.client.Current(t.Context()), job, nil); losses[3] != 0 || losses[4] == 0 {
		t.Errorf("it should go on after step 4, and had the losses %v", losses)
	}
}

func TestAHolderWithMemoryForOneShardSaysSoAndTakesTwoOnceItHasRoom(t *testing.T) {
	var memory atomic.Int64
	r := startRing(t, 1, func(o *swarm.Options) {
		updatable(o)
		prepare := o.Prepare
		o.Prepare = func(name string, config *node.Config) { prepare(name, config); config.Memory = memory.Load() }
	})
	least, _ := node.Memory(r.Manifest, 1)
	start := func(bytes int64) {
		memory.Store(bytes)
		must(t, r.Stop("stage-1"))
		r.rerun("stage-1")
		must(t, r.WaitServing(t.Context()))
	}
	start(least)
	newer := r.newer("newer", 2)
	if _, err := r.tryUpdate(t.Context(), publish.Update{Model: newer, Patience: 3 * time.Second}); err == nil || !strings.Contains(err.Error(), "--memory") {
		t.Fatalf("with no room for a second shard: %v", err)
	}
	r.wantAnswer(0, alone(t, r.model("model"), 8))
	start(least + 8<<20)
	r.settled(1)
	r.wantAnswer(1, alone(t, newer, 8))
	r.eventually("the caches have all their room back", func() bool { return r.Peer("stage-1").Status().CacheTokensUsed == 0 })
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.String()
}
