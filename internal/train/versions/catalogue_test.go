package versions

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
	"github.com/gimbal/gimbal/internal/train"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func member(t testing.TB, name, publisher string, invite custody.Invite) folder.Membership {
	m := manifesttest.Publish(t, manifesttest.Description())
	key, id := manifesttest.Key(name)
	signer, _ := manifesttest.Key(publisher)
	grant, err := custody.Found(m, signer, id, invite, rand.NewChaCha8(sha256.Sum256([]byte(name))))
	must(t, err)
	self, err := grant.Verify(m)
	must(t, err)
	return folder.Membership{Member: self, Key: key, Manifest: m, Grant: grant}
}

// tuner gives the keys ada and ada2 one operator.
func tuner(t testing.TB, name string) folder.Membership {
	return member(t, name, "publisher", custody.Invite{Role: custody.Client, Stage: custody.NoStage, Tune: true, Operator: strings.TrimRight(name, "0123456789")})
}

func describe(m *manifest.Manifest, name string, sequence int) Description {
	d := Description{Name: name, Sequence: sequence, Rank: 1}
	for _, stage := range m.Stages {
		d.Pieces = append(d.Pieces, manifest.DescribeBytes(make([]byte, train.PieceBytes(m.Config, stage.Layers, 1, true))))
	}
	return d
}

func sign(t testing.TB, by folder.Membership, d Description) Proof {
	proof, err := Sign(by, d)
	must(t, err)
	return proof
}

// A desk is an entry's catalogue, without its network.
type desk struct {
	*Catalogue
	self    folder.Membership
	revoked map[string]bool // by operator
}

func newDesk(t testing.TB, name string) *desk {
	d := &desk{self: member(t, name, "publisher", custody.Invite{Role: custody.Holder}), revoked: map[string]bool{}}
	d.Catalogue = NewCatalogue(d.self.Manifest)
	d.Catalogue.revoked = func(m custody.Member) bool { return d.revoked[m.Operator] }
	return d
}

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func (d *desk) publish(t testing.TB, by folder.Membership, description Description, second int) error {
	v, err := d.admit(d.self, by.Member, sign(t, by, description), epoch.Add(time.Duration(second)*time.Second))
	if err == nil && !d.put(v) {
		t.Errorf("%+v was admitted, and lost to what was there", v.Description)
	}
	return err
}

// hear is what an entry does with a holder's list.
func (d *desk) hear(proofs ...Proof) error {
	_, err := d.merge(News{Proofs: d.adopt(d.self, proofs, epoch.Add(time.Hour))})
	return err
}

func (d *desk) get(name string) Version {
	v, _ := d.Named(name)
	return v
}

func (d *desk) rule(t testing.TB, name string, keep bool) {
	publisher, _ := manifesttest.Key("publisher")
	must(t, d.Rule(publisher, d.get(name), keep))
}

func TestOnlyASoundVersionFromATunerIsTaken(t *testing.T) {
	ada, entry := tuner(t, "ada"), newDesk(t, "entry")
	good := describe(ada.Manifest, "pirate", 1)
	changed := func(change func(*Description)) Proof {
		d := describe(ada.Manifest, "pirate", 1)
		change(&d)
		return sign(t, ada, d)
	}
	for what, proof := range map[string]Proof{
		"a plain client":     sign(t, member(t, "bob", "publisher", custody.Invite{Role: custody.Client, Stage: custody.NoStage}), good),
		"a holder":           sign(t, member(t, "bob", "publisher", custody.Invite{Role: custody.Holder, Stage: 1, Tune: true}), good),
		"a borrowed grant":   {Description: sign(t, tuner(t, "bob"), good).Description, Grant: ada.Grant},
		"a missing piece":    changed(func(d *Description) { d.Pieces = d.Pieces[1:] }),
		"another rank":       changed(func(d *Description) { d.Rank = 2 }),
		"a path for a name":  changed(func(d *Description) { d.Name = "../x" }),
		"the model's name":   changed(func(d *Description) { d.Name = Clean(ada.Manifest.Name) }),
		"its nickname":       changed(func(d *Description) { d.Name = "any" }),
		"a skipped sequence": changed(func(d *Description) { d.Sequence = 2 }),
		"removing nothing":   changed(func(d *Description) { d.Pieces = nil }),
		"an oversized run":   changed(func(d *Description) { d.Run = strings.Repeat("x", 1<<20) }),
	} {
		sender, err := proof.Grant.Verify(ada.Manifest)
		must(t, err)
		if _, err := entry.admit(entry.self, sender, proof, epoch); err == nil {
			t.Errorf("%s was admitted", what)
		}
	}
	if _, err := entry.admit(entry.self, tuner(t, "bob").Member, sign(t, ada, good), epoch); err == nil {
		t.Error("one tuner published another's proof")
	}
	must(t, entry.publish(t, ada, good, 0))
}

func TestANameIsItsTunersUntilThePublisherFreesIt(t *testing.T) {
	entry, ada, bob := newDesk(t, "entry"), tuner(t, "ada"), tuner(t, "bob")
	m := ada.Manifest
	for i, own := range []Description{{Name: "pirate", Sequence: 1, Run: "unfinished"}, describe(m, "pirate", 2), {Name: "pirate", Sequence: 3}} {
		must(t, entry.publish(t, ada, own, i))
		for _, theirs := range []Description{describe(m, "pirate", i+2), {Name: "pirate", Sequence: i + 2}} {
			if err := entry.publish(t, bob, theirs, i); err == nil || !strings.Contains(err.Error(), "belongs to ada") {
				t.Errorf("after %+v, another tuner got %v", own, err)
			}
		}
	}
	must(t, entry.publish(t, tuner(t, "ada2"), describe(m, "pirate", 4), 4))
	entry.rule(t, "pirate", false)
	must(t, entry.publish(t, bob, describe(m, "pirate", 1), 5))
	if err := entry.publish(t, ada, describe(m, "pirate", 2), 6); err == nil {
		t.Error("the name is still its first tuner's")
	}

	nameless := custody.Invite{Role: custody.Client, Stage: custody.NoStage, Tune: true}
	must(t, entry.publish(t, member(t, "cy", "publisher", nameless), describe(m, "old", 1), 7))
	if err := entry.publish(t, member(t, "di", "publisher", nameless), describe(m, "old", 2), 8); err == nil {
		t.Error("two tuners with no operator count as one")
	}
}

func TestNothingThatATunerWritesWinsAnothersName(t *testing.T) {
	entry, stale, ada, bob := newDesk(t, "entry"), newDesk(t, "stale"), tuner(t, "ada"), tuner(t, "bob")
	m := ada.Manifest
	must(t, entry.publish(t, ada, describe(m, "pirate", 1), 0))
	hers := entry.get("pirate")
	for sequence := 1; sequence <= 5; sequence++ {
		d := describe(m, "pirate", sequence)
		if d.Created = epoch.AddDate(-1, 0, 0); sequence == 3 {
			d.Pieces = nil
		}
		must(t, stale.publish(t, bob, d, sequence))
	}
	bare := sign(t, bob, describe(m, "pirate", 1<<40))
	v, err := bare.verify(m)
	must(t, err)
	byHolder, err := signed.Sign(bob.Key, Title{Statement: v.statement})
	must(t, err)
	ruling, err := signed.Sign(bob.Key, Ruling{Model: m.CID, Name: "pirate", Term: 9})
	must(t, err)
	for what, proof := range map[string]Proof{
		"a stale entry's title": stale.get("pirate").proof,
		"no title":              bare,
		"her title":             {Description: bare.Description, Grant: bob.Grant, Title: hers.proof.Title, Issuer: hers.proof.Issuer},
		"her words and title":   {Description: sign(t, bob, hers.Description).Description, Grant: bob.Grant, Title: hers.proof.Title, Issuer: hers.proof.Issuer},
		"a holder's title":      {Description: bare.Description, Grant: bob.Grant, Title: byHolder, Issuer: member(t, "bob", "publisher", custody.Invite{Role: custody.Holder, Stage: 1}).Grant},
		"his own ruling":        {Ruling: ruling},
	} {
		_ = entry.hear(proof)
		_, _ = entry.merge(News{Proofs: []Proof{proof}})
		if got := entry.get("pirate"); got.Tuner != ada.Member || got.CID != hers.CID {
			t.Fatalf("%s won the name", what)
		}
	}
	if must(t, stale.hear(hers.proof)); stale.get("pirate").Tuner != ada.Member {
		t.Error("the stale entry keeps the later tuner")
	}
}

func TestARevokedTunersVersionIsStoppedUntilThePublisherKeepsIt(t *testing.T) {
	entry, stale, ada := newDesk(t, "entry"), newDesk(t, "stale"), tuner(t, "ada")
	must(t, entry.publish(t, ada, describe(ada.Manifest, "pirate", 1), 0))
	first := entry.get("pirate")
	must(t, stale.hear(first.proof))
	entry.revoked["ada"] = true
	if !errors.Is(entry.Fault(first), ErrStopped) || len(entry.Served()) != 0 || len(entry.Stored()) != 1 {
		t.Errorf("it serves %v, and stores %v", entry.Served(), entry.Stored())
	}
	entry.rule(t, "pirate", true)
	must(t, stale.publish(t, ada, Description{Name: "pirate", Sequence: 2}, 1))
	must(t, entry.hear(stale.get("pirate").proof))
	second := sign(t, ada, describe(ada.Manifest, "pirate", 3))
	if second.Ruling = entry.get("pirate").proof.Ruling; entry.hear(second) == nil {
		t.Error("the ruling covers another description")
	}
	if served := entry.Served(); len(served) != 1 || served[0].CID != first.CID {
		t.Errorf("it serves %v", served)
	}
}

func TestAnEntryAdoptsWhatHoldersStoredBeforeThereWereTitles(t *testing.T) {
	entry, ada := newDesk(t, "entry"), tuner(t, "ada")
	entry.revoked["eve"] = true
	for _, sequence := range []int{2, 3, 1} {
		must(t, entry.hear(sign(t, ada, describe(ada.Manifest, "pirate", sequence)), sign(t, tuner(t, "eve"), describe(ada.Manifest, "squat", sequence))))
	}
	if v := entry.get("pirate"); v.Sequence != 3 || !v.vouched() || len(entry.all()) != 1 {
		t.Errorf("got %+v", entry.all())
	}
}

func TestEveryOrderOfMergingGivesTheSameCatalogue(t *testing.T) {
	tuners := []folder.Membership{tuner(t, "ada"), tuner(t, "ada2"), tuner(t, "bob")}
	m := tuners[0].Manifest
	for seed := range uint64(6) {
		random, entries := rand.New(rand.NewPCG(seed, 2)), []*desk{newDesk(t, "one"), newDesk(t, "two"), newDesk(t, "three")}
		var proofs []Proof
		for second := range 40 {
			entry, name := entries[random.IntN(3)], fmt.Sprint("v", random.IntN(2))
			d := describe(m, name, entry.get(name).Sequence+1)
			switch action := random.IntN(12); {
			case action == 0 && entry.get(name).Owned():
				entry.rule(t, name, !entry.get(name).Removed() && random.IntN(2) == 0)
			case action == 1:
				must(t, entry.hear(entries[random.IntN(3)].news().Proofs...))
			default:
				if d.Steps = second; action == 2 {
					d.Pieces = nil
				}
				_ = entry.publish(t, tuners[random.IntN(3)], d, second) // It may be another's.
			}
			if v, known := entry.Named(name); known {
				proofs = append(proofs, v.proof)
			}
		}
		var want []byte
		for range 4 {
			random.Shuffle(len(proofs), func(i, j int) { proofs[i], proofs[j] = proofs[j], proofs[i] })
			c := NewCatalogue(m)
			_, err := c.merge(News{Proofs: proofs})
			must(t, err)
			if want == nil {
				want = c.digest()
			}
			if again, _ := c.merge(c.news()); again || len(c.all()) != 2 || !bytes.Equal(c.digest(), want) {
				t.Fatalf("with seed %d, this order gives %v", seed, c.all())
			}
		}
	}
}

func TestOnlyThePublishersRecoveryKeyIsTaken(t *testing.T) {
	entry := newDesk(t, "entry")
	publisher, _ := manifesttest.Key("publisher")
	offer := func(signer crypto.PrivKey, model cid.Cid) []byte {
		value, err := signed.Sign(signer, RecoveryKey{Model: model, Key: []byte("key")})
		must(t, err)
		_, _ = entry.merge(News{Key: value})
		return entry.RecoveryKey()
	}
	if offer(entry.self.Key, entry.model.CID) != nil || offer(publisher, entry.model.Text.CID) != nil || offer(publisher, entry.model.CID) == nil {
		t.Errorf("the key is %q", entry.RecoveryKey())
	}
}

func TestRemovingAVersionMakesRoomForAnother(t *testing.T) {
	ada := tuner(t, "ada")
	c := newDesk(t, "entry")
	publish := func(d Description) error { return c.publish(t, ada, d, 0) }
	for i := range maxStored {
		must(t, publish(describe(ada.Manifest, fmt.Sprint("v", i), 1)))
	}
	extra := describe(ada.Manifest, "extra", 1)
	if err := publish(extra); err == nil || !strings.Contains(err.Error(), "--remove") {
		t.Errorf("got %v", err)
	}
	must(t, publish(describe(ada.Manifest, "v1", 2)))
	must(t, publish(Description{Name: "v0", Sequence: 2}))
	must(t, publish(extra))
	if names := c.Served(); slices.ContainsFunc(names, func(v Version) bool { return v.Name == "v0" }) || len(names) != maxStored {
		t.Errorf("got %v", names)
	}
}

func FuzzProof(f *testing.F) {
	ada := tuner(f, "ada")
	entry := newDesk(f, "entry")
	must(f, entry.publish(f, ada, describe(ada.Manifest, "pirate", 1), 0))
	entry.rule(f, "pirate", true)
	must(f, entry.publish(f, ada, describe(ada.Manifest, "pirate", 2), 1))
	good := entry.get("pirate").proof
	encoded, err := json.Marshal(good)
	must(f, err)
	f.Add(encoded)
	f.Add([]byte(`{"description": {}, "grant": {}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var proof Proof
		if json.Unmarshal(data, &proof) != nil {
			return
		}
		if _, err := proof.verify(ada.Manifest); err == nil && !bytes.Equal(proof.Description.Payload, good.Description.Payload) {
			t.Errorf("nobody signed %s", proof.Description.Payload)
		}
	})
}
