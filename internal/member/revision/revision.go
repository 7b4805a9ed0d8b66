// Package revision has the rules by which a publication outlives its first model. A revision is the publisher's signed word
// on what replaces the manifest's shards, canary, tokenizer and prices. It says nothing of how the shards were made.
package revision

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
)

// BackupKeyBytes is the size of the file that Description.BackupKey describes.
const BackupKeyBytes = manifest.BackupKeyBytes

// An ID hashes a revision, so that two with one number are never mixed. The manifest's own, revision 0, has the empty ID.
type ID string

// Weights hashes a config and its shards. Those of the manifest have the empty one, whichever revision brings them back.
type Weights string

// Description is what the publisher signs. It is whole, so a peer needs none of the revisions before it.
type Description struct {
	// Model is the manifest's CID, which names the publication for good.
	Model  cid.Cid   `json:"model"`
	Number int       `json:"number"`
	Made   time.Time `json:"made"`

	Name   string             `json:"name"`
	Config model.Config       `json:"config"`
	Shards []manifest.Content `json:"shards"` // one for each stage of the ring
	Text   manifest.Content   `json:"text"`
	Canary manifest.Canary    `json:"canary"`
	Prices manifest.Prices    `json:"prices"`
	// BackupKey is the secret that entries derived from the manifest's first shard. It is required with any other weights.
	BackupKey manifest.Content `json:"backup_key,omitzero"`
	// Era counts the times that the publisher has replaced the weights, so that training begins afresh even after a rollback.
	Era int `json:"era,omitempty"`
	// Release is nil unless the ring has trained these weights.
	Release *Release `json:"release,omitempty"`
}

// Domain implements signed.Statement.
func (Description) Domain() string { return "gimbal/revision/1" }

// A Proof is a signed description.
type Proof = signed.Value[Description]

// A Revision is a description that has been checked. It never changes.
type Revision struct {
	Description
	ID      ID
	Weights Weights
	// FoundingText says that the tokenizer and template are the manifest's.
	FoundingText bool
	// Manifest is the publication's with this revision's parts in it. Its CID and signature are still the publication's.
	Manifest *manifest.Manifest
	// Proof is empty in revision 0.
	Proof Proof
}

// Founding returns revision 0.
func Founding(m *manifest.Manifest) *Revision {
	return &Revision{Description: Describe(m.CID, m.Description), FoundingText: true, Manifest: m}
}

// Describe takes the parts that a revision replaces.
func Describe(publication cid.Cid, d manifest.Description) Description {
	described := Description{Model: publication, Name: d.Name, Config: d.Config, Text: d.Text, Canary: d.Canary, Prices: d.Prices, BackupKey: d.BackupKey}
	for _, stage := range d.Stages {
		described.Shards = append(described.Shards, stage.Shard)
	}
	return described
}

// Verify checks a revision of the publication whose manifest is m.
func Verify(m *manifest.Manifest, proof Proof) (*Revision, error) {
	d, err := proof.Open(m.Publisher)
	if err != nil {
		return nil, err
	}
	d.Name = printable.Line(d.Name)
	r := &Revision{Description: d, ID: ID(digest(proof.Payload)), Weights: WeightsOf(m, d), FoundingText: d.Text.CID.Equals(m.Text.CID), Proof: proof}
	if err := r.apply(m); err != nil {
		return nil, fmt.Errorf("revision %d is unusable: %w", d.Number, err)
	}
	return r, nil
}

func (r *Revision) apply(m *manifest.Manifest) error {
	switch {
	case !r.Model.Equals(m.CID):
		return errors.New("it is of another publication")
	case r.Number < 1:
		return errors.New("revisions are numbered from 1")
	case len(r.Shards) != len(m.Stages):
		return fmt.Errorf("it needs a shard for each of %d stages", len(m.Stages))
	case r.Weights != "" && (r.BackupKey.Validate() != nil || r.BackupKey.Bytes != BackupKeyBytes):
		return errors.New("it has new weights, and no key for the ledger's backups")
	}
	revised := *m
	revised.Name, revised.Config, revised.Text, revised.Canary, revised.Prices = r.Name, r.Config, r.Text, r.Canary, r.Prices
	revised.Stages = slices.Clone(m.Stages)
	for stage, shard := range r.Shards {
		revised.Stages[stage].Shard = shard
	}
	r.Manifest = &revised
	switch {
	case m.Untrained && (r.Era != 0 || r.Release != nil && r.Release.From != "" || difference(m.Config, r.Config) != nil):
		return errors.New("the model was born untrained, so its config cannot change, nor its training begin again")
	case r.Release != nil:
		if err := r.checkRelease(); err != nil {
			return err
		}
	case m.Untrained && revised.HasWeights():
		return errors.New("the model was born untrained, and its holders have not released these weights")
	case r.IsDraft():
		return errors.New("it has no canary")
	}
	return cmp.Or(CheckShape(m.Config, r.Config), revised.Validate())
}

// WeightsOf names the weights of a description, in the publication whose manifest is m.
func WeightsOf(m *manifest.Manifest, d Description) Weights {
	hash := func(d Description) string {
		data, _ := json.Marshal(d.Config) // One that cannot be encoded fails Validate.
		for _, shard := range d.Shards {
			data = append(data, shard.CID.Bytes()...)
		}
		return digest(data)
	}
	if own := hash(d); own != hash(Describe(m.CID, m.Description)) {
		return Weights(own)
	}
	return ""
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// After reports whether r replaces other. Two share a number only if the publisher's folder was restored from a backup.
func (r *Revision) After(other *Revision) bool { return compare(r, other) > 0 }

func compare(a, b *Revision) int {
	return cmp.Or(cmp.Compare(a.Number, b.Number), a.Made.Compare(b.Made), cmp.Compare(a.ID, b.ID))
}

// Pay is what a holder of a stage is left with for a token: the price of one layer or, in an entry, a token's price less its holders' pay.
func (r *Revision) Pay(stage int) int64 {
	m := r.Manifest
	if stage != 0 {
		return int64(m.Prices.LayerToken)
	}
	var layers int64
	for other := 1; m.HasStage(other); other++ {
		layers += int64(m.Held(other).Layers.Len())
	}
	return int64(m.Prices.Token) - int64(m.Prices.LayerToken)*layers
}
