package dht

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/memo"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/routing"
)

const (
	namespace      = "holder"
	maxRecordBytes = 16 << 10
	// Well above a record's life, to allow for a clock that runs ahead.
	maxRecordLife = time.Hour
	maxSpeed      = 1e7
)

// record is what a holder signs.
type record struct {
	Grant    custody.Grant    `json:"grant"`
	Capacity routing.Capacity `json:"capacity"`
	Addrs    []string         `json:"addrs"`
	Expires  time.Time        `json:"expires"`
	// Left replaces the record of a holder that has stopped in order.
	Left bool `json:"left,omitempty"`
}

func (record) Domain() string { return "gimbal/holder/1" }

// A Holder is a checked record.
type Holder struct {
	custody.Member
	Contact  p2p.Contact
	Capacity routing.Capacity
	expires  time.Time
	left     bool
}

func keyOf(id peer.ID) string { return "/" + namespace + "/" + id.String() }

// validator decides which records the DHT stores and returns.
type validator struct {
	manifest *manifest.Manifest
	revoked  func(custody.Member) bool
	now      func() time.Time

	// The DHT checks one record several times as it stores it, and each of a holder's records repeats its grant.
	records memo.Memo[Holder]
	grants  memo.Memo[custody.Member]
}

func (v *validator) open(key string, data []byte) (Holder, error) {
	holder, err := v.records.Once(func() (Holder, error) { return v.verify(data) }, data)
	switch life := holder.expires.Sub(v.now()); {
	case err != nil:
		return Holder{}, err
	case keyOf(holder.ID) != key:
		return Holder{}, errors.New("the record is under another peer's key")
	case life <= 0 || life > maxRecordLife:
		return Holder{}, errors.New("the record has expired, or lasts too long")
	case v.revoked(holder.Member):
		return Holder{}, custody.ErrRevoked
	}
	return holder, nil
}

// verify checks what depends on the bytes alone.
func (v *validator) verify(data []byte) (Holder, error) {
	var value signed.Value[record]
	if len(data) > maxRecordBytes || json.Unmarshal(data, &value) != nil {
		return Holder{}, errors.New("the record is malformed")
	}
	r, err := value.Open(value.Signer)
	if err != nil {
		return Holder{}, err
	}
	grant, err := json.Marshal(r.Grant)
	if err != nil {
		return Holder{}, err
	}
	member, err := v.grants.Once(func() (custody.Member, error) { return r.Grant.Verify(v.manifest) }, grant)
	switch {
	case err != nil:
		return Holder{}, err
	case member.ID != value.Signer || member.IsClient() || member.Stage != r.Capacity.Stage:
		return Holder{}, errors.New("the record's grant is for another key or stage")
	case r.Capacity.Speed < 0 || r.Capacity.Speed > maxSpeed:
		return Holder{}, errors.New("the record's speed is out of range")
	}
	return Holder{Member: member, Contact: p2p.Contact{ID: member.ID, Addrs: r.Addrs}, Capacity: r.Capacity, expires: r.Expires, left: r.Left}, nil
}

func (v *validator) Validate(key string, data []byte) error {
	_, err := v.open(key, data)
	return err
}

// Select prefers the record that lasts longest, which is the newest.
func (v *validator) Select(key string, candidates [][]byte) (int, error) {
	best, latest := -1, time.Time{}
	for i, data := range candidates {
		if holder, err := v.open(key, data); err == nil && holder.expires.After(latest) {
			best, latest = i, holder.expires
		}
	}
	if best < 0 {
		return 0, errors.New("no valid record")
	}
	return best, nil
}
