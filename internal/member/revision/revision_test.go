package revision

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

var start = time.Unix(1e9, 0).UTC()

func publication(t testing.TB) *manifest.Manifest {
	d := manifesttest.Description()
	d.Prices = manifest.Prices{Token: 30, LayerToken: 3}
	return manifesttest.Publish(t, d)
}

func sign(t testing.TB, m *manifest.Manifest, signer string, change func(*Description)) Proof {
	t.Helper()
	d := Describe(m.CID, m.Description)
	d.Number, d.Made = 1, start
	change(&d)
	key, _ := manifesttest.Key(signer)
	proof, err := signed.Sign(key, d)
	if err != nil {
		t.Fatal(err)
	}
	return proof
}

func priced(t testing.TB, m *manifest.Manifest, number int, layer uint64) *Revision {
	t.Helper()
	r, err := Verify(m, sign(t, m, "publisher", func(d *Description) { d.Number, d.Prices.LayerToken = number, layer }))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func restore(t testing.TB, m *manifest.Manifest, saved Saved) *State {
	t.Helper()
	data, _ := json.Marshal(saved)
	saved = Saved{}
	if err := json.Unmarshal(data, &saved); err != nil {
		t.Fatal(err)
	}
	s, err := NewState(m, saved, Linger)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func newWeights(d *Description) {
	d.Shards[1], d.BackupKey = manifest.DescribeBytes([]byte("new")), manifest.DescribeBytes(make([]byte, BackupKeyBytes))
}

func TestARevisionReplacesItsPartsAndKeepsThePublication(t *testing.T) {
	m := publication(t)
	first := m.Stages[1].Shard.CID
	r, err := Verify(m, sign(t, m, "publisher", func(d *Description) { newWeights(d); d.Config.RopeTheta *= 2 }))
	if err != nil {
		t.Fatal(err)
	}
	if r.Manifest.CID != m.CID || r.Manifest.Stages[1].Shard.CID == first || m.Stages[1].Shard.CID != first || r.Weights == "" || !r.FoundingText {
		t.Errorf("revised to %+v", r.Manifest.Stages)
	}
	if back := priced(t, m, 2, 3); back.Weights != "" || back.ID == "" {
		t.Errorf("the first shards have the weights %q, in revision %q", back.Weights, back.ID)
	}
}

func TestUnusableRevisionsAreRefused(t *testing.T) {
	m := publication(t)
	if _, err := Verify(m, sign(t, m, "entry", func(*Description) {})); err == nil {
		t.Error("an entry may revise")
	}
	for want, change := range map[string]func(*Description){
		"another publication": func(d *Description) { d.Model = d.Text.CID },
		"numbered from 1":     func(d *Description) { d.Number = 0 },
		"a shard for each":    func(d *Description) { d.Shards = append(d.Shards, d.Text) },
		"ledger's backups":    func(d *Description) { d.Shards[0] = d.Text },
		"its width is 32":     func(d *Description) { newWeights(d); d.Config.Width = 32 },
		"over the limit":      func(d *Description) { d.Prices.Token = manifest.MaxPrice + 1 },
		"canary":              func(d *Description) { d.Canary.Prompt = nil },
	} {
		if _, err := Verify(m, sign(t, m, "publisher", change)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALowerPayBindsOnlyAHolderThatAgrees(t *testing.T) {
	m := publication(t)
	s := restore(t, m, Saved{})
	s.PutInForce("", 1, start)
	raise, cut := priced(t, m, 1, 5), priced(t, m, 2, 4)
	s.Learn(raise, start)
	s.PutInForce(raise.ID, 1, start)
	s.Learn(cut, start)
	s.PutInForce(cut.ID, 1, start)
	if s = restore(t, m, s.Saved()); s.Agrees(cut, 1) || !s.Agrees(raise, 1) || !s.Agrees(s.Get(""), 1) {
		t.Fatal("a holder must decline the cut, and finish its sessions under the revisions before it")
	}
	if s.Agree(4); !s.Agrees(cut, 1) || s.Agrees(priced(t, m, 3, 3), 1) {
		t.Error("agreeing to one cut must cover it and no deeper one")
	}

	joiner := restore(t, m, Saved{})
	joiner.Learn(cut, start)
	if joiner.PutInForce(cut.ID, 1, start); !joiner.Agrees(cut, 1) || joiner.Agrees(joiner.Get(""), 1) {
		t.Error("a joiner's terms must be those in force")
	}
	if before, after := Founding(m).Pay(0), raise.Pay(0); before != 30-4*3 || after != 30-4*5 {
		t.Errorf("an entry is left with %d and then %d", before, after)
	}
}

func TestAReplacedRevisionLingersForItsAnswers(t *testing.T) {
	m := publication(t)
	s, next := restore(t, m, Saved{}), priced(t, m, 1, 3)
	old, late := s.InForce(), start.Add(Linger)
	s.Learn(next, start.Add(-time.Hour))
	if !s.Keeps(old, start) || !s.Admits(old, start) || !s.Admits(next, start) {
		t.Error("while one is pending, both must be served")
	}
	s.PutInForce(next.ID, 0, start)
	if !s.Keeps(old, late.Add(-1)) || s.Keeps(old, late) {
		t.Error("an unused revision must be kept for one linger")
	}
	if s.Use(old.ID, late); !s.Keeps(old, late) || !s.Admits(old, late) || s.Admits(old, start.Add(time.Hour)) {
		t.Error("one in use must be kept and served, but not for ever")
	}
}

func TestAnyOrderOfNewsEndsAtTheNewestRevision(t *testing.T) {
	m := publication(t)
	var all []*Revision
	for i := range 3 * MaxKnown {
		all = append(all, priced(t, m, 1+i/2, uint64(i))) // Pairs share a number, as after a restored backup.
	}
	for seed := range uint64(20) {
		random, s := rand.New(rand.NewPCG(seed, 0)), restore(t, m, Saved{})
		newest := s.Latest()
		for _, i := range random.Perm(len(all)) {
			before := s.InForce()
			if s.Learn(all[i], start); all[i].After(newest) {
				newest = all[i]
			}
			if random.IntN(8) == 0 {
				s.PutInForce(all[random.IntN(len(all))].ID, 1, start)
			}
			if before.After(s.InForce()) || s.Get(s.InForce().ID) == nil || s.Latest().ID != newest.ID || len(s.All()) > MaxKnown+1 {
				t.Fatalf("seed %d: went from %d to %d, and knows %d up to %d", seed, before.Number, s.InForce().Number, len(s.All()), s.Latest().Number)
			}
		}
		if again := restore(t, m, s.Saved()); again.InForce().ID != s.InForce().ID || again.Latest().ID != newest.ID {
			t.Fatalf("seed %d: a restart changes the state", seed)
		}
	}
}

func FuzzVerify(f *testing.F) {
	m := publication(f)
	f.Add(sign(f, m, "publisher", newWeights).Payload)
	f.Add([]byte(`{"shards":[{},{},{}]}`))
	key, id := manifesttest.Key("publisher")
	f.Fuzz(func(t *testing.T, payload []byte) {
		signature, _ := key.Sign(append([]byte(Description{}.Domain()+"\x00"), payload...))
		if r, err := Verify(m, Proof{Signer: id, Payload: payload, Signature: signature}); err == nil && r.Manifest.Config.Width != m.Config.Width {
			t.Error("took another width")
		}
	})
}
