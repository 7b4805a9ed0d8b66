package versions

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/manifest/manifesttest"
	"github.com/gimbal/gimbal/internal/training"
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
	grant, err := custody.Found(m, signer, id, invite, rand.NewChaCha8([32]byte{}))
	must(t, err)
	return folder.Membership{Key: key, Manifest: m, Grant: grant}
}

func tuner(t testing.TB, name string) folder.Membership {
	return member(t, name, "publisher", custody.Invite{Role: custody.Client, Stage: custody.NoStage, Tune: true})
}

func describe(m *manifest.Manifest, name string, sequence int) Description {
	d := Description{Name: name, Sequence: sequence, Rank: 1}
	for _, stage := range m.Stages {
		d.Pieces = append(d.Pieces, manifest.DescribeBytes(make([]byte, training.PieceBytes(m.Config, stage.Layers, 1, true))))
	}
	return d
}

func sign(t testing.TB, by folder.Membership, d Description) Proof {
	proof, err := Sign(by, d)
	must(t, err)
	return proof
}

func TestOnlyASoundVersionFromATunerIsTaken(t *testing.T) {
	ada := tuner(t, "ada")
	good := describe(ada.Manifest, "pirate", 1)
	changed := func(change func(*Description)) Proof {
		d := describe(ada.Manifest, "pirate", 1)
		change(&d)
		return sign(t, ada, d)
	}
	for what, proof := range map[string]Proof{
		"a plain client":     sign(t, member(t, "bob", "publisher", custody.Invite{Role: custody.Client, Stage: custody.NoStage}), good),
		"a holder":           sign(t, member(t, "bob", "publisher", custody.Invite{Role: custody.Holder, Stage: 1, Tune: true}), good),
		"a borrowed grant":   {sign(t, tuner(t, "bob"), good).Description, ada.Grant},
		"a missing piece":    changed(func(d *Description) { d.Pieces = d.Pieces[1:] }),
		"another rank":       changed(func(d *Description) { d.Rank = 2 }),
		"a path for a name":  changed(func(d *Description) { d.Name = "../x" }),
		"the model's name":   changed(func(d *Description) { d.Name = Clean(ada.Manifest.Name) }),
		"a skipped sequence": changed(func(d *Description) { d.Sequence = 2 }),
		"removing nothing":   changed(func(d *Description) { d.Pieces = nil }),
		"an oversized run":   changed(func(d *Description) { d.Run = strings.Repeat("x", 1<<20) }),
	} {
		if _, err := NewCatalogue(ada.Manifest).admit(proof); err == nil {
			t.Errorf("%s was admitted", what)
		}
	}
	if _, err := NewCatalogue(ada.Manifest).admit(sign(t, ada, good)); err != nil {
		t.Error(err)
	}
}

func TestEveryOrderOfMergingGivesTheSameCatalogue(t *testing.T) {
	random, tuners := rand.New(rand.NewPCG(1, 2)), []folder.Membership{tuner(t, "ada"), tuner(t, "bob")}
	m := tuners[0].Manifest
	var proofs []Proof
	for i := range 24 {
		d := describe(m, fmt.Sprint("v", random.IntN(4)), 1+random.IntN(3))
		if d.Steps = i; random.IntN(3) == 0 {
			d.Pieces = nil
		}
		proofs = append(proofs, sign(t, tuners[i%2], d))
	}
	var want []byte
	for range 8 {
		random.Shuffle(len(proofs), func(i, j int) { proofs[i], proofs[j] = proofs[j], proofs[i] })
		c := NewCatalogue(m)
		_, err := c.merge(proofs)
		must(t, err)
		kept, digest := c.list()
		if want == nil {
			want = digest
		}
		if again, _ := c.merge(proofs); again || len(kept) != 4 || !bytes.Equal(digest, want) {
			t.Fatalf("this order gives %v", c.all())
		}
	}
}

func TestRemovingAVersionMakesRoomForAnother(t *testing.T) {
	ada := tuner(t, "ada")
	c := NewCatalogue(ada.Manifest)
	publish := func(d Description) error {
		v, err := c.admit(sign(t, ada, d))
		if err == nil {
			c.put(v)
		}
		return err
	}
	for i := range maxServed {
		must(t, publish(describe(ada.Manifest, fmt.Sprint("v", i), 1)))
	}
	extra := describe(ada.Manifest, "extra", 1)
	if err := publish(extra); err == nil || !strings.Contains(err.Error(), "--remove") {
		t.Errorf("got %v", err)
	}
	must(t, publish(describe(ada.Manifest, "v1", 2)))
	must(t, publish(Description{Name: "v0", Sequence: 2}))
	must(t, publish(extra))
	if names := c.Names(); slices.Contains(names, "v0") || len(names) != 1+maxServed {
		t.Errorf("got %v", names)
	}
}

func FuzzProof(f *testing.F) {
	ada := tuner(f, "ada")
	good := sign(f, ada, describe(ada.Manifest, "pirate", 1))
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
