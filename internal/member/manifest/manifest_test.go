package manifest_test

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

// anyPayload is what a publisher could sign with other software.
type anyPayload struct{ json.RawMessage }

func (anyPayload) Domain() string { return manifest.Description{}.Domain() }

func verify(signer string, payload []byte) (*manifest.Manifest, error) {
	key, _ := manifesttest.Key(signer)
	value, err := signed.Sign(key, anyPayload{payload})
	if err != nil {
		return nil, err
	}
	return manifest.Verify(signed.Value[manifest.Description](value))
}

func TestAnUnusableManifestIsRefusedByName(t *testing.T) {
	type d = manifest.Description
	for want, change := range map[string]func(*d){
		"format 2":               func(d *d) { d.Version = 2 },
		`"q3_k"; upgrade`:        func(d *d) { d.Quant = "q3_k" },
		`"escrow"; upgrade`:      func(d *d) { d.Stages[1].Custody = "escrow" },
		"attestation policy":     func(d *d) { d.Stages[1].Custody = manifest.Attested },
		"can never be open":      func(d *d) { d.Stages[0].Custody = manifest.Open },
		"and another stage":      func(d *d) { d.Stages = nil },
		"does not follow":        func(d *d) { d.Stages[1].Layers.First-- },
		"leave out some layers":  func(d *d) { d.Stages = d.Stages[:2] },
		"number of chunk hashes": func(d *d) { d.Stages[2].Shard.Bytes = math.MaxInt64 },
		"tokenizer is over":      func(d *d) { d.Text.Bytes = manifest.MaxTextBytes + 1 },
		"canary":                 func(d *d) { d.Canary.IDs[0] = int32(d.Config.Vocab) },
		"leases":                 func(d *d) { d.Lease = 0 },
		"price":                  func(d *d) { d.Prices.LayerToken = math.MaxUint64 },
		"unusable":               func(d *d) { d.Config.Width = -1 },
	} {
		description := manifesttest.Description()
		change(&description)
		payload, _ := json.Marshal(description)
		if _, err := verify("publisher", payload); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheNameCoversSignerAndUnknownFields(t *testing.T) {
	description := manifesttest.Description()
	description.Name = "a\x1b[2J\nb"
	payload, _ := json.Marshal(description)
	names := map[string]bool{}
	for _, c := range [][2]string{{"publisher", ""}, {"other", ""}, {"publisher", `"later":1,`}} {
		m, err := verify(c[0], append([]byte("{"+c[1]), payload[1:]...))
		if err != nil || m.Name != "a[2J b" || names[m.CID.String()] {
			t.Fatalf("%q: %+v, %v", c, m, err)
		}
		names[m.CID.String()] = true
	}
}

func TestContentIsNamedAsIPFSNamesARawBlock(t *testing.T) {
	content, err := manifest.Describe(strings.NewReader("hello world"))
	if want := "bafkreifzjut3te2nhyekklss27nh3k72ysco7y32koao5eei66wof36n5e"; err != nil || content.CID.String() != want {
		t.Errorf("got %s, want %s: %v", content.CID, want, err)
	}
}

func TestMissingFindsExactlyTheBadChunks(t *testing.T) {
	const chunk = manifest.ChunkBytes
	for size, chunks := range map[int]int{1: 1, chunk: 1, chunk + 1: 2, 3 * chunk: 3} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		content, err := manifest.Describe(bytes.NewReader(data))
		if err != nil || content.Chunks() != chunks || content.Bytes != int64(size) {
			t.Fatalf("%d bytes gave %d chunks: %v", size, content.Chunks(), err)
		}
		check := func(file []byte, want ...int) {
			if got, err := content.Missing(bytes.NewReader(file)); err != nil || !slices.Equal(got, want) {
				t.Errorf("%d of %d bytes: got %v, want %v: %v", len(file), size, got, want, err)
			}
		}
		check(data)
		check(data[:size-1], chunks-1)
		data[size/2]++
		check(data, size/2/chunk)
	}
}

func TestACanaryAllowsRoundingAndNothingElse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	noisy := func(base []float32, spread float64) []float32 {
		logits := slices.Clone(base)
		for i := range logits {
			logits[i] += float32(spread * random.NormFloat64())
		}
		return logits
	}
	flat := make([]float32, 1000)
	for range 100 {
		logits := noisy(flat, 1)
		canary := manifest.NewCanary([]int32{1}, logits)
		if !canary.Matches(noisy(logits, 0.1)) || canary.Matches(noisy(flat, 1)) || canary.Matches(flat) || canary.Matches(noisy(logits, math.NaN())) {
			t.Fatal("the canary misjudges")
		}
	}
}

func FuzzVerify(f *testing.F) {
	payload, _ := json.Marshal(manifesttest.Description())
	f.Add(payload)
	f.Fuzz(func(t *testing.T, payload []byte) {
		m, err := verify("publisher", payload)
		if err != nil {
			return
		}
		m.Canary.Matches(make([]float32, m.Config.Vocab))
		for _, stage := range m.Stages {
			last := stage.Shard.Chunks() - 1
			if offset, length := stage.Shard.Span(last); length <= 0 || offset+int64(length) != stage.Shard.Bytes {
				t.Fatalf("the chunks do not cover %d bytes", stage.Shard.Bytes)
			}
			stage.Shard.Matches(last, nil)
		}
	})
}
