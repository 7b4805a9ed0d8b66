// Package manifest describes a published model. The publisher signs it, and its CID is the model's name on the network.
package manifest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/model"
)

// The formats. A publication takes the oldest that can describe it.
const (
	Version          = 1
	BlindVersion     = 2
	UntrainedVersion = 3
)

// Limits on what a manifest may describe.
const (
	MaxBytes     = 32 << 20 // the signed manifest: enough chunk hashes for a terabyte of shards
	MaxTextBytes = 128 << 20
	MinLease     = time.Second
	MaxPrice     = 1 << 50
	maxCanary    = 256
)

// Custody says who may hold a stage.
type Custody string

// The kinds of custody.
const (
	Invited  Custody = "invited"  // an operator whom the publisher names
	Open     Custody = "open"     // anyone
	Attested Custody = "attested" // a confidential VM that meets the policy
)

// A Stage is a run of layers and the shard that holds their weights.
type Stage struct {
	Layers  model.Range `json:"layers"`
	Shard   Content     `json:"shard"`
	Custody Custody     `json:"custody"`
}

// Prices are in credits. On a chain, the contract fixes what a credit is worth.
type Prices struct {
	Token      uint64 `json:"token"`       // from a client to its entry
	LayerToken uint64 `json:"layer_token"` // from an entry to a holder, for one token through one layer
}

// A Chain names the contract on which receipts are settled.
type Chain struct {
	ID       uint64 `json:"id"`
	Contract string `json:"contract"`
}

// A Canary is a short prompt and some of the logits that follow it, by which an entry knows that a route computes this model.
type Canary struct {
	Prompt []int32   `json:"prompt"`
	IDs    []int32   `json:"ids"`
	Logits []float32 `json:"logits"`
	// For a mixture of experts, the publisher measures what rounding can do. Drift is the most that it moved the median state
	// of a text, as a relative error, and HonestMiss the most that it made Miss.
	Drift      float64 `json:"drift,omitempty"`
	HonestMiss float64 `json:"honest_miss,omitempty"`
}

// Description is what the publisher signs.
type Description struct {
	Version int          `json:"version"`
	Name    string       `json:"name"`
	Config  model.Config `json:"config"`
	Quant   model.Quant  `json:"quant"`
	Stages  []Stage      `json:"stages"`
	// Blind stages are part of stage 0 to the ring, since the entry does all their work but the matrix products.
	Blind []BlindStage `json:"blind,omitempty"`
	// Text is the tokenizer, chat template and stop tokens.
	Text   Content `json:"text"`
	Canary Canary  `json:"canary"`
	// Entry is the founding entry.
	Entry peer.ID `json:"entry"`
	// Shielded promises that every entry is run by the publisher, or is attested.
	Shielded   bool          `json:"shielded"`
	Lease      time.Duration `json:"lease_ns"`
	LinkExpiry time.Duration `json:"link_expiry_ns"`
	Prices     Prices        `json:"prices"`
	Chain      *Chain        `json:"chain,omitempty"`
	// Logprobs lets clients read log-probabilities, from which the head can be worked out.
	Logprobs bool `json:"logprobs,omitempty"`
	// Attestation is required if any stage is attested.
	Attestation *Policy `json:"attestation,omitempty"`
	// Untrained says that the model is born with no weights: each stage's founder draws its own.
	Untrained bool `json:"untrained,omitempty"`
	// BackupKey, in such a model, is the entries' secret for their ledgers' backups. Others derive theirs from the first shard.
	BackupKey Content `json:"backup_key,omitzero"`
}

// Domain implements signed.Statement.
func (Description) Domain() string { return "gimbal/manifest/1" }

// A Manifest is a description whose signature and fields have been checked.
type Manifest struct {
	Description
	CID       cid.Cid
	Publisher peer.ID
	Signed    signed.Value[Description]
}

// Verify checks a signed description. The caller must still compare its CID and publisher with those it expects.
func Verify(value signed.Value[Description]) (*Manifest, error) {
	description, err := value.Open(value.Signer)
	if err != nil {
		return nil, err
	}
	if err := description.Validate(); err != nil {
		return nil, fmt.Errorf("the manifest is unusable: %w", err)
	}
	if description.Untrained == description.HasWeights() || description.Untrained == description.Serves() {
		return nil, errors.New("the manifest is unusable: it must have shards and a canary, or be untrained and have neither")
	}
	description.Name = printable.Line(description.Name)
	// The signer is hashed too, so that nobody else can sign a manifest of the same name.
	id := cidOf(sha256.Sum256(append([]byte(value.Signer), value.Payload...)))
	return &Manifest{Description: description, CID: id, Publisher: value.Signer, Signed: value}, nil
}

// Format is the Version that the description must have.
func (d Description) Format() int {
	if d.Untrained {
		return UntrainedVersion
	}
	if len(d.Blind) > 0 {
		return BlindVersion
	}
	return Version
}

// Validate checks every field.
func (d Description) Validate() error {
	if d.Version != d.Format() {
		return fmt.Errorf("it has format %d and this peernode reads formats up to %d; upgrade peernode", d.Version, UntrainedVersion)
	}
	if err := d.Config.Validate(); err != nil {
		return err
	}
	if quant, err := model.ParseQuant(string(d.Quant)); err != nil || quant != d.Quant {
		return fmt.Errorf("its shards are in %q; upgrade peernode", d.Quant)
	}
	if d.Lease < MinLease || d.LinkExpiry < MinLease {
		return fmt.Errorf("leases and link expiry must each last at least %s", MinLease)
	}
	if d.Prices.Token > MaxPrice || d.Prices.LayerToken > MaxPrice {
		return fmt.Errorf("a price is over the limit of %d", uint64(MaxPrice))
	}
	if d.Entry.Validate() != nil {
		return errors.New("it names no founding entry")
	}
	if d.Text.Bytes > MaxTextBytes {
		return fmt.Errorf("its tokenizer is over the limit of %d bytes", MaxTextBytes)
	}
	err := errors.Join(d.validateStages(), d.Text.Validate(), d.validateBirth())
	if d.Serves() {
		err = errors.Join(err, d.Canary.validate(d.Config))
	}
	return err
}

func (d Description) validateStages() error {
	if len(d.Stages) == 0 || d.StagesAndSeats() < 2 || d.Stages[0].Custody == Open {
		return errors.New("it needs an entry and another stage, and the entry can never be open")
	}
	next := 0
	for i, stage := range d.Stages {
		if stage.Layers.First != next || stage.Layers.Validate(d.Config) != nil {
			return fmt.Errorf("stage %d does not follow the one before", i)
		}
		if stage.Custody == Attested {
			if err := d.Attestation.Validate(); err != nil {
				return err
			}
		} else if stage.Custody != Invited && stage.Custody != Open {
			return fmt.Errorf("stage %d has custody %q; upgrade peernode", i, stage.Custody)
		}
		if err := stage.Shard.Validate(); err != nil && d.HasWeights() {
			return fmt.Errorf("stage %d: %w", i, err)
		}
		next = stage.Layers.End
	}
	if next != d.Config.Layers {
		return errors.New("its stages leave out some layers")
	}
	return d.validateBlind()
}

// OpenStages lists the stages that anyone may hold.
func (d Description) OpenStages() []int {
	var open []int
	for i, stage := range d.Stages {
		if stage.Custody == Open {
			open = append(open, i)
		}
	}
	return open
}
