package node_test

import (
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
	"github.com/gimbal/gimbal/node"
)

func TestAHolderCannotEarnMoreFromItsOwnQuestionsThanTheyCost(t *testing.T) {
	r := startRing(t, 1, nil)
	holder := r.Peer("stage-1").ID
	must(t, r.WithPublisher(t.Context(), func(p *publish.Publisher) error {
		return p.Credit(t.Context(), publish.TopUp{ID: holder, Credits: 1 << 20}, func(publish.ToppedUp) error { return nil })
	}))
	spender, err := client.Open(t.Context(), client.Config{Dir: r.Dir("stage-1"), Peers: r.Addrs()})
	must(t, err)
	defer func() { must(t, spender.Close()) }()
	spent := func() uint64 {
		members := r.Peer("stage-0").Register().Report(1).Members
		return members[slices.IndexFunc(members, func(m census.MemberRow) bool { return m.Peer.String() == holder })].Spent
	}

	request := r.request(40)
	request.Sampling.Temperature = 0 // The tiny model then repeats itself, which invites guesses.
	answer, err := spender.Generate(t.Context(), request, func(int32) {})
	must(t, err)
	price := r.Manifest.Prices.Token * uint64(len(request.Prompt)+len(answer.Tokens))
	if answer.Drafted > 0 || spent() != price {
		t.Errorf("%d tokens were guessed, and an answer of %d credits cost %d", answer.Drafted, price, spent())
	}

	// It drops the route at each of the last two tokens, so that it is paid for the whole text three times. The other stages are paid once.
	var dropped atomic.Int32
	last := len(request.Prompt) + request.MaxTokens - 2
	r.onLayers(func(name string, position int, x []float32, run func() error) error {
		if name == "stage-1" && dropped.Load() < 2 && r.covers(position, x, last-1+int(dropped.Load())) {
			dropped.Add(1)
			return errors.New("dropped")
		}
		return run()
	})
	request.CacheScope = "another"
	answer, err = spender.Generate(t.Context(), request, func(int32) {})
	must(t, err)
	layers := uint64(r.Manifest.Config.Layers - r.Manifest.Stages[0].Layers.Len() + 2*r.Manifest.Stages[1].Layers.Len())
	pay, inHand := uint64(last)*layers, 3*layers
	if cost := spent() - price; answer.Failovers != 2 || pay <= price || cost < pay || cost > pay+inHand {
		t.Errorf("with %d failovers, an answer of %d credits paid its holders %d, and cost %d", answer.Failovers, price, pay, cost)
	}

	dir := folder.Dir(r.Dir("stage-1"))
	self, err := dir.Membership()
	must(t, err)
	r.eventually("the holder's own ledger has the surcharge", func() bool {
		const earned = 1 << 30 // More than the top-up, so the entry's last word does not hide it.
		balance := ledger.Balance{Earned: earned}
		balance.AddSpending(dir, self, 1)
		return balance.Spent == spent() && *balance.CreditLeft == earned-spent()
	})
}

func TestAHolderThatWasAwayForACutIsNotBoundToItWhileItMendsItsShard(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Prices = &manifest.Prices{Token: 20, LayerToken: 3} })
	const away = "away"
	invite, err := r.Invite(t.Context(), swarm.HolderOffer(publish.OwnOperator, 2)) // No name binds it.
	must(t, err)
	_, err = r.Run(t.Context(), away, invite)
	must(t, err)
	r.settled(0)
	must(t, r.Stop(away))
	if outcome := r.update(publish.Update{TokenPrice: new(uint64(30)), LayerPrice: new(uint64(1))}); !outcome.AwaitsAgreement {
		t.Fatal("a cut in pay came into force unasked")
	}
	for _, p := range r.Peers() {
		_, err := node.Agree(r.Dir(p.Name))
		must(t, err)
	}
	r.settled(1)

	// The publisher was not there when the revision came into force.
	revisions := folder.Dir(publish.Dir(r.Dir(""))).Path(folder.Revisions)
	stale, err := os.ReadFile(revisions)
	must(t, err)
	must(t, r.WithPublisher(t.Context(), func(p *publish.Publisher) error {
		members, err := p.Members(t.Context())
		if members.TokenPrice != 30 {
			t.Errorf("members has a price of %d", members.TokenPrice)
		}
		return err
	}))
	must(t, os.WriteFile(revisions, stale, 0o600))
	must(t, r.WithPublisher(t.Context(), func(p *publish.Publisher) error {
		invite, err := p.Invite(t.Context(), publish.Offer{Role: custody.Client})
		if invite.Credit != 30*10_000_000 {
			t.Errorf("ten million tokens are %d credits", invite.Credit)
		}
		return err
	}))

	must(t, os.Truncate(folder.Dir(r.Dir(away)).Path(folder.Shard), 100))
	r.rerun(away)
	r.eventually("it has its shard, and has heard of the cut", func() bool { s := r.Peer(away).Status(); return s.Revision == 1 && s.Speed > 0 })
	if terms, err := node.Agree(r.Dir(away)); err != nil || terms.Agreed != 3 || terms.Offers != 1 {
		t.Errorf("its terms were %+v: %v", terms, err)
	}
}
