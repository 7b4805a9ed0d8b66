package versions

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// A Title is an entry's word that a name was the tuner's when it took a description. It decides between tuners by nothing that a tuner writes.
type Title struct {
	Statement cid.Cid `json:"statement"`
	Term      int     `json:"term"`
	// Since is when an entry first gave the tuner the name. It is zero if the name was the tuner's as the term began.
	Since time.Time `json:"since,omitzero"`
}

// Domain implements signed.Statement.
func (Title) Domain() string { return "gimbal/title/1" }

// A Ruling is the publisher's decision on a name. It begins a new term, and so overrides all that was said of the name before.
type Ruling struct {
	Model cid.Cid `json:"model"`
	Name  string  `json:"name"`
	Term  int     `json:"term"`
	// Keep is the statement that is served even if its tuner is revoked. With none, the name is free.
	Keep cid.Cid `json:"keep,omitzero"`
}

// Domain implements signed.Statement.
func (Ruling) Domain() string { return "gimbal/ruling/1" }

// Kept reports whether the publisher has the version served whatever becomes of its tuner.
func (v Version) Kept() bool { return v.statement.Defined() && v.ruling.Keep.Equals(v.statement) }

// Owned reports whether the name is some tuner's. It stays so until the publisher frees it, so that it never passes to another unseen.
func (v Version) Owned() bool { return v.Tuner.ID != "" }

// CheckOwner says why a tuner may not change the name. A tuner is its operator, if its invite names one, and so outlasts a folder.
func (v Version) CheckOwner(tuner custody.Member) error {
	if !v.Owned() || v.Tuner.ID == tuner.ID || tuner.Operator != "" && v.Tuner.Operator == tuner.Operator {
		return nil
	}
	return fmt.Errorf("the name %q belongs to %s, and only that tuner and the publisher may change it; give another --name, or ask the publisher to run `peernode models --dir OUT/publisher --remove %s`", v.Name, v.Owner(), v.Name)
}

// vouched is false of a freed name, and of a description that was stored before there were titles.
func (v Version) vouched() bool { return v.title.Statement.Defined() || v.Kept() }

// outranks orders what is said of one name: the latest term, then the tuner that had it first, then that tuner's latest word.
func (v Version) outranks(other Version) bool {
	if v.ruling.Term == other.ruling.Term && v.ruling.Keep == other.ruling.Keep {
		if v.vouched() != other.vouched() {
			return v.vouched()
		}
		if !v.vouched() && other.CheckOwner(v.Tuner) != nil {
			return false
		}
	}
	return cmp.Or(
		cmp.Compare(v.ruling.Term, other.ruling.Term), cmp.Compare(v.ruling.Keep.KeyString(), other.ruling.Keep.KeyString()),
		other.title.Since.Compare(v.title.Since),
		cmp.Compare(v.Sequence, other.Sequence), cmp.Compare(v.CID.KeyString(), other.CID.KeyString()), cmp.Compare(v.statement.KeyString(), other.statement.KeyString()),
	) > 0
}

// entitle has an entry vouch for v as what follows before.
func entitle(entry folder.Membership, v, before Version, now time.Time) (Version, error) {
	title := Title{Statement: v.statement, Term: before.ruling.Term, Since: before.title.Since}
	if !before.Owned() {
		title.Since = now.UTC()
	}
	value, err := signed.Sign(entry.Key, title)
	if err != nil {
		return v, err
	}
	return Proof{Description: v.proof.Description, Grant: v.proof.Grant, Title: value, Issuer: entry.Grant, Ruling: before.proof.Ruling}.verify(entry.Manifest)
}

// Rule has the publisher keep a version, or else remove it and free its name.
func (c *Catalogue) Rule(publisher crypto.PrivKey, v Version, keep bool) (err error) {
	ruling, proof := Ruling{Model: c.model.CID, Name: v.Name, Term: v.ruling.Term + 1}, Proof{}
	if keep {
		ruling.Keep, proof.Description, proof.Grant = v.statement, v.proof.Description, v.proof.Grant
	}
	if proof.Ruling, err = signed.Sign(publisher, ruling); err == nil {
		_, err = c.merge(News{Proofs: []Proof{proof}})
	}
	return err
}

func (v *Version) openRuling(m *manifest.Manifest, p Proof) (err error) {
	if len(p.Ruling.Payload) == 0 {
		return nil
	}
	if v.ruling, err = p.Ruling.Open(m.Publisher); err == nil && !v.ruling.Model.Equals(m.CID) {
		err = errors.New("the ruling is on another model")
	}
	v.proof.Ruling = p.Ruling
	return err
}

func (v *Version) openTitle(m *manifest.Manifest, p Proof) error {
	if len(p.Title.Payload) > 0 {
		issuer, err := p.Issuer.Verify(m)
		if err != nil {
			return err
		}
		if v.title, err = p.Title.Open(issuer.ID); err != nil {
			return err
		}
		if !issuer.IsEntry() || !v.title.Statement.Equals(v.statement) || v.title.Term != v.ruling.Term {
			return errors.New("the title is not an entry's title to this version")
		}
		v.proof.Title, v.proof.Issuer = p.Title, p.Issuer
	}
	if v.ruling.Term > 0 && (v.ruling.Name != v.Name || !v.vouched()) {
		return errors.New("the ruling is not on this version")
	}
	return nil
}
