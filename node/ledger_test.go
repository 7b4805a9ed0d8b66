package node_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node"
)

func (r *ring) report(name string) ledger.Report {
	snapshot, err := ledger.ReadSnapshot(r.Dir(name))
	must(r.t, err)
	return snapshot.Report()
}

func TestEveryPeerLearnsWhoComputedWhatAndTheClientPaysForItsTokens(t *testing.T) {
	r := startRing(t, 1, nil)
	request := r.request(25)
	r.ask(request)
	// The last token is sampled but never fed back, and the canary has been round at least once.
	least := uint64(len(request.Prompt) + 24 + len(r.Manifest.Canary.Prompt))
	for _, viewer := range r.Peers() {
		r.eventually(viewer.Name+" lists all three", func() bool {
			paid := 0
			for _, c := range r.report(viewer.Name).Contributions {
				worker := r.Peer(c.Peer.String())
				if worker == nil {
					t.Fatalf("%s lists a peer that holds no stage: %+v", viewer.Name, c)
				}
				if c.Tokens >= least && c.Amount == c.Tokens*uint64(r.Manifest.Stages[worker.Stage].Layers.Len()) && c.SelfReported == (worker.Stage == 0) {
					paid++
				}
			}
			return paid == 3
		})
	}
	want := uint64(len(request.Prompt)+25) * r.Manifest.Prices.Token
	r.eventually("the client has paid", func() bool {
		return r.report("client").Balance.Spent == want && r.report("stage-0").Balance.Earned == want
	})
}

func TestAClientOutOfCreditIsStoppedAndToldWhy(t *testing.T) {
	r := startRing(t, 1, nil)
	request := r.request(50)
	invite, err := r.Invite(t.Context(), publish.Offer{Role: custody.Client, Credit: new(uint64(len(request.Prompt)+10) * r.Manifest.Prices.Token)})
	must(t, err)
	for _, want := range []int{10, 0} { // A restart gives nothing back.
		poor, err := client.Open(t.Context(), client.Config{Dir: r.Dir("poor"), Invite: invite})
		must(t, err)
		answer, err := poor.Generate(t.Context(), request, func(int32) {})
		if wire.CodeOf(err) != wire.NoCredit || !strings.Contains(err.Error(), "credit") || len(answer.Tokens) != want {
			t.Errorf("got %d tokens and %v, want %d", len(answer.Tokens), err, want)
		}
		must(t, poor.Close())
	}
}

func TestAClientsCreditIsSpentOnceAcrossEntries(t *testing.T) {
	r := startRing(t, 1, nil)
	request := r.request(10)
	cost := uint64(len(request.Prompt)+10) * r.Manifest.Prices.Token
	invite, err := r.Invite(t.Context(), publish.Offer{Role: custody.Client, Credit: new(cost + 1)})
	must(t, err)
	poor, err := client.Open(t.Context(), client.Config{Dir: r.Dir("poor"), Invite: invite})
	must(t, err)
	defer func() { must(t, poor.Close()) }()
	_, err = poor.Generate(t.Context(), request, func(int32) {})
	must(t, err)

	second, err := r.Join(t.Context(), "second", 0)
	must(t, err)
	r.eventually("the second entry serves, and knows what was spent at the first", func() bool {
		return second.Status().Serving && slices.ContainsFunc(r.report("second").Balance.Payers, func(l ledger.Line) bool { return l.Elsewhere == cost })
	})
	if answer, err := poor.Generate(t.Context(), request, func(int32) {}); err == nil || !strings.Contains(err.Error(), "out of credit") {
		t.Errorf("got %d tokens and %v", len(answer.Tokens), err)
	}
	must(t, r.Stop("stage-0"))
	if answer, err := poor.Generate(t.Context(), request, func(int32) {}); err == nil || !strings.Contains(err.Error(), "out of credit") {
		t.Errorf("with the first entry gone, got %d tokens and %v", len(answer.Tokens), err)
	}
}

func (r *ring) spoil(name string) {
	r.onLayers(func(holder string, _ int, x []float32, run func() error) error {
		err := run()
		if holder == name {
			slices.Reverse(x)
		}
		return err
	})
}

func TestAnAnswerOnSeveralRoutesStopsAtACheatOrOutvotesIt(t *testing.T) {
	r := startRing(t, 1, unaudited).replicate(3) // An audit would isolate the cheat once it is outvoted.
	request := r.request(20)
	want := r.ask(request)
	request.Routes = 2
	if got := r.ask(request); !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("two honest routes gave %v, want %v", got.Tokens, want.Tokens)
	}
	r.spoil("stage-1")
	request.Routes = 3
	if got := r.ask(request); !slices.Equal(got.Tokens, want.Tokens) || got.Outvoted != 1 {
		t.Errorf("three routes gave %+v, want %v", got, want.Tokens)
	}
	must(t, r.Stop("stage-1-3"))
	request.Routes = 2
	if got, err := r.client.Generate(t.Context(), request, func(int32) {}); err == nil || !strings.Contains(err.Error(), "disagree") || len(got.Tokens) > 0 {
		t.Errorf("two routes gave %v and %v", got.Tokens, err)
	}
	request.Routes = 3
	if _, err := r.client.Generate(t.Context(), request, func(int32) {}); err == nil || !strings.Contains(err.Error(), "stage 1 has too few") {
		t.Errorf("three routes through two holders gave %v", err)
	}
}

func TestBackgroundAuditsStayWithinTheirShareAndIsolateACheat(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Peer = node.Config{Threads: 1} }).replicate(2)
	entry, cheat := r.Peer("stage-0"), r.Peer("stage-2")
	request := r.request(1)
	request.Prompt = slices.Repeat(request.Prompt, 3)
	askAfresh := func() { // Cached tokens are no traffic.
		request.Prompt[0] = (request.Prompt[0] + 1) % 256
		r.ask(request)
	}
	r.eventually("an audit has run", func() bool { askAfresh(); return entry.Status().Audits.Audits > 0 })
	if a := entry.Status().Audits; a.Disagreements != 0 || a.Tokens == 0 || 50*a.Tokens > a.Traffic {
		t.Errorf("honest audits: %+v", a)
	}
	r.spoil(cheat.Name)
	r.eventually("the cheat is isolated", func() bool { askAfresh(); return entry.Status().Audits.IsolatedHolders == 1 })
	r.eventually("the cheat's status says so", func() bool { return strings.Contains(cheat.Status().Why, "audits have isolated it") })
	r.eventually("another peer's ledger says so", func() bool {
		for _, c := range r.report("stage-1").Contributions {
			if len(c.Flags) > 0 {
				return c.Peer.String() == cheat.ID
			}
		}
		return false
	})
	must(t, r.Stop("stage-2-2"))
	must(t, r.Stop("stage-0"))
	entry, err := r.Run(t.Context(), "stage-0", "")
	must(t, err)
	r.eventually("the restarted entry still leaves it out", func() bool {
		return slices.ContainsFunc(entry.Status().Holders, func(h node.HolderStatus) bool { return h.Peer == cheat.ID && strings.Contains(h.Unused, "audits") })
	})
	if entry.Status().Serving {
		t.Error("the entry has a route through the cheat")
	}
}
