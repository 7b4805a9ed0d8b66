package approval

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

type key struct {
	id      peer.ID
	private crypto.PrivKey
}

func newKeys(t testing.TB, n int) (keys []key) {
	random := rand.NewChaCha8([32]byte{})
	for range n {
		private, _, err := crypto.GenerateEd25519Key(random)
		if err != nil {
			t.Fatal(err)
		}
		id, _ := peer.IDFromPrivateKey(private)
		keys = append(keys, key{id, private})
	}
	return keys
}

func (k key) sign(b Ballot) Vote {
	vote, _ := signed.Sign(k.private, b)
	return vote
}

func (k key) applies(c Chain) Vote { return k.sign(c.Application(Holder{ID: k.id})) }

func (k key) admits(c Chain, other key) Vote { return k.sign(c.Ballot(Wishes{Admit: ids(other)})) }

func (k key) drops(c Chain, others ...key) Vote {
	return k.sign(c.Ballot(Wishes{Drop: ids(others...)}))
}

func ids(keys ...key) (all []peer.ID) {
	for _, k := range keys {
		all = append(all, k.id)
	}
	slices.Sort(all)
	return all
}

var model = manifest.DescribeBytes([]byte("model")).CID

func allGone(peer.ID) bool  { return true }
func noneGone(peer.ID) bool { return false }

// chainOf has each key admitted by all those before it.
func chainOf(t testing.TB, keys ...key) Chain {
	c := New(model, 1)
	for i, k := range keys {
		votes := []Vote{k.applies(c)}
		for _, voter := range keys[:i] {
			votes = append(votes, voter.admits(c, k))
		}
		step, _ := c.Count(votes).Next(noneGone)
		var err error
		if c, err = c.Extend(step); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func TestAStepNeedsTheVotesOfTheRollAsItIs(t *testing.T) {
	k := newKeys(t, 6)
	a, b, c, joiner, x, y := k[0], k[1], k[2], k[3], k[4], k[5]
	chain, earlier := chainOf(t, a, b, c), chainOf(t, a)
	elsewhere := func(change func(*Ballot)) Vote {
		ballot := chain.Ballot(Wishes{Admit: ids(joiner)})
		change(&ballot)
		return b.sign(ballot)
	}
	forged := x.admits(chain, joiner)
	forged.Signer = b.id
	admit := func(votes ...Vote) Step { return Step{Admit: joiner.id, Votes: votes} }
	applies, first := joiner.applies(chain), a.admits(chain, joiner)
	for name, test := range map[string]struct {
		Step
		carried bool
	}{
		"most of the roll":             {admit(applies, first, b.admits(chain, joiner)), true},
		"the founder alone":            {admit(applies, first), false},
		"one holder twice":             {admit(applies, first, first), false},
		"strangers":                    {admit(applies, first, x.admits(chain, joiner), y.admits(chain, joiner)), false},
		"a forged vote":                {admit(applies, first, forged), false},
		"a vote for another key":       {admit(applies, first, b.admits(chain, x)), false},
		"a vote at an earlier head":    {admit(applies, first, b.admits(earlier, joiner)), false},
		"a vote in another stage":      {admit(applies, first, elsewhere(func(b *Ballot) { b.Stage++ })), false},
		"a vote in another model":      {admit(applies, first, elsewhere(func(b *Ballot) { b.Model = manifest.DescribeBytes(nil).CID })), false},
		"a vote inside a resignation":  {admit(applies, first, elsewhere(func(b *Ballot) { b.Head, b.Resigns = "", true })), false},
		"no application":               {admit(first, b.admits(chain, joiner)), false},
		"an application to a false":    {admit(joiner.applies(chainOf(t, x)), first, b.admits(chain, joiner)), false},
		"a second founder":             {admit(joiner.applies(New(model, 1))), false},
		"a drop by most":               {Step{Drop: ids(c), Votes: []Vote{a.drops(chain, c), b.drops(chain, c)}}, true},
		"a drop by one of two to stay": {Step{Drop: ids(c), Votes: []Vote{a.drops(chain, c)}}, false},
		"a drop by strangers":          {Step{Drop: ids(b, c), Votes: []Vote{x.sign(chain.Ballot(Wishes{Drop: ids(b, c)}))}}, false},
		"a drop of everyone":           {Step{Drop: ids(a, b, c)}, false},
		"a drop that counts one twice": {Step{Drop: []peer.ID{c.id, c.id}, Votes: []Vote{a.drops(chain, c)}}, false},
		"a resignation":                {Step{Drop: ids(c), Votes: []Vote{c.sign(earlier.Resignation())}}, true},
		"a resignation for another":    {Step{Drop: ids(b), Votes: []Vote{c.sign(chain.Resignation())}}, false},
		"a drop beside an admission":   {Step{Admit: joiner.id, Drop: ids(c), Votes: []Vote{applies, first, b.admits(chain, joiner)}}, false},
		"nothing":                      {Step{}, false},
	} {
		if _, err := chain.Extend(test.Step); (err == nil) != test.carried {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestASurvivorGoesOnOnlyOnceTheOthersAreGone(t *testing.T) {
	k := newKeys(t, 2)
	chain := chainOf(t, k...)
	poll := chain.Count([]Vote{k[1].drops(chain, k[0])})
	if _, carried := poll.Next(noneGone); carried {
		t.Fatal("one of two ousts the other")
	}
	step, _ := poll.Next(allGone)
	next, err := chain.Extend(step)
	if err != nil || next.Has(k[0].id) || next.Majority() != 1 || next.Founder().ID != k[0].id || !chain.Ousts(step, noneGone) {
		t.Fatalf("the roll is %v: %v", next.Roll(), err)
	}
	back := k[1].sign(Ballot{Model: model, Stage: 1, Head: next.Head(), Admit: ids(k[0])})
	if _, err := next.Extend(Step{Admit: k[0].id, Votes: []Vote{k[0].applies(next), back}}); err == nil {
		t.Error("a dropped key has come back")
	}
}

// The organiser orders the steps, keeps every vote that it has seen, signs what it likes with its own keys and with those of holders
// that have gone, and has fooled one operator. While that one is a minority, no holder's chain admits a key of the organiser's.
func TestAnOrganiserWhoOrdersTheStepsGetsNoKeyIn(t *testing.T) {
	k := newKeys(t, 9)
	honest, sybils := k[:6], k[6:]
	admitted := 0
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		chain, fooled := chainOf(t, honest[:3]...), honest[random.IntN(3)]
		var seen []Vote
		for range 12 {
			friend, lost := honest[random.IntN(len(honest))], honest[random.IntN(len(honest))]
			for _, voter := range k {
				wishes := Wishes{Admit: ids(friend)}
				if len(chain.Roll()) > 3 {
					wishes.Drop = ids(lost)
				}
				if voter.id == fooled.id || !chain.Has(voter.id) {
					wishes.Admit = append(wishes.Admit, ids(sybils...)...)
				}
				if seen = append(seen, voter.sign(chain.Ballot(wishes))); len(seen) > 2*len(k) {
					seen = seen[1:]
				}
			}
			votes := slices.DeleteFunc(slices.Clone(seen), func(Vote) bool { return random.IntN(5) == 0 })
			for _, sybil := range sybils {
				if _, err := chain.Extend(Step{Admit: sybil.id, Votes: chain.Count(votes).votesOf(ids(fooled, sybil)...)}); err == nil {
					t.Fatalf("seed %d: a sybil is admitted", seed)
				}
			}
			if step, carried := chain.Count(votes).Next(allGone); carried {
				next, err := chain.Extend(step)
				if err != nil || slices.Contains(ids(sybils...), step.Admit) {
					t.Fatalf("seed %d: step %d admits %v: %v", seed, len(chain.Steps()), step.Admit, err)
				}
				if chain = next; step.Admit != "" {
					admitted++
				}
			}
		}
	}
	if admitted == 0 {
		t.Error("no friend was admitted either")
	}
}

func FuzzExtend(f *testing.F) {
	k := newKeys(f, 3)
	chain := chainOf(f, k[:2]...)
	for _, step := range chainOf(f, k...).Steps() {
		data, _ := json.Marshal(step)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var step Step
		if json.Unmarshal(data, &step) != nil {
			return
		}
		if next, err := chain.Extend(step); err == nil && (len(next.Roll()) != 3 || !next.Has(k[2].id)) {
			t.Errorf("a step that nobody signed leaves %v", next.Roll())
		}
	})
}
