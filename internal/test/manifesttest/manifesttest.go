// Package manifesttest makes manifests and keys for tests that need no weights.
package manifesttest

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// Key returns the same key for the same name.
func Key(name string) (crypto.PrivKey, peer.ID) {
	var seed [32]byte
	copy(seed[:], name)
	key, _, _ := crypto.GenerateEd25519Key(rand.NewChaCha8(seed)) // The source never fails.
	id, _ := peer.IDFromPrivateKey(key)
	return key, id
}

// Description has three stages, of which the last is open. Its entry has the key named "entry".
func Description() manifest.Description {
	content := func(text string) manifest.Content {
		c, _ := manifest.Describe(strings.NewReader(text)) // The reader never fails.
		return c
	}
	_, entry := Key("entry")
	return manifest.Description{
		Version: manifest.Version, Name: "tiny", Config: testmodel.Config(), Quant: model.Q8_0, Text: content("text"),
		Stages: []manifest.Stage{
			{Layers: model.Range{First: 0, End: 2}, Shard: content("0"), Custody: manifest.Invited},
			{Layers: model.Range{First: 2, End: 4}, Shard: content("1"), Custody: manifest.Invited},
			{Layers: model.Range{First: 4, End: 6}, Shard: content("2"), Custody: manifest.Open},
		},
		Canary: manifest.NewCanary([]int32{1}, []float32{1, 2, 3, 4}), Entry: entry, Lease: time.Hour, LinkExpiry: time.Hour,
	}
}

// Publish signs a description with the key named "publisher".
func Publish(t testing.TB, d manifest.Description) *manifest.Manifest {
	t.Helper()
	key, _ := Key("publisher")
	value, err := signed.Sign(key, d)
	if err != nil {
		t.Fatal(err)
	}
	m, err := manifest.Verify(value)
	if err != nil {
		t.Fatal(err)
	}
	return m
}
