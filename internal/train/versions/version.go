// Package versions keeps the tuned versions of a model. A version is a signed list of pieces, one adapter file for each stage.
//
//   - A Catalogue is the versions that a member knows, and a Service spreads it among the members.
//   - A PieceStore has one stage's pieces, of versions and of checkpoints, and copies them between that stage's holders.
//   - An Escrow has copies of other stages' pieces, sealed so that only the recovery file opens them.
package versions

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/train"
)

// A Description is the manifest of a version.
type Description struct {
	Model cid.Cid `json:"model"`
	Name  string  `json:"name"`
	// Sequence counts the descriptions that its tuner has given this name. The latest stands.
	Sequence int       `json:"sequence"`
	Created  time.Time `json:"created"`
	// Run made it, and its checkpoints can now go.
	Run   string `json:"run,omitempty"`
	Steps int    `json:"steps,omitempty"`
	Rank  int    `json:"rank,omitempty"`
	// Weights are those on which it was tuned, and the only ones on which it is served.
	Weights revision.Weights `json:"weights,omitempty"`
	// Pieces has each stage's adapter. With none, the name is removed or, if there is a run, held for it.
	Pieces []manifest.Content `json:"pieces,omitempty"`
}

// Domain implements signed.Statement.
func (Description) Domain() string { return "gimbal/version/1" }

// A Proof is all that is signed about a name. One that only frees the name has nothing but a ruling.
type Proof struct {
	// Description is signed by a tuner, and Grant is the publisher's to that tuner.
	Description signed.Value[Description] `json:"description,omitzero"`
	Grant       custody.Grant             `json:"grant,omitzero"`
	// Title is signed by the entry whose grant is Issuer.
	Title  signed.Value[Title] `json:"title,omitzero"`
	Issuer custody.Grant       `json:"issuer,omitzero"`
	// Ruling is the publisher's latest on the name, if it has made one.
	Ruling signed.Value[Ruling] `json:"ruling,omitzero"`
}

// A Version is what a proof says.
type Version struct {
	Description
	// CID hashes the description, and so every piece.
	CID   cid.Cid
	Tuner custody.Member

	proof Proof
	// statement hashes the description together with who signed it, under which invite.
	statement cid.Cid
	title     Title
	ruling    Ruling
}

// Removed reports whether its name means no pieces.
func (v Version) Removed() bool { return len(v.Pieces) == 0 }

// Reserved reports whether it only holds its name for a run that has not finished.
func (v Version) Reserved() bool { return v.Removed() && v.Run != "" }

// Owner names the tuner for people.
func (v Version) Owner() string { return cmp.Or(v.Tuner.Operator, v.Tuner.ID.String()) }

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,63}$`)

// Clean returns a name as it is stored, from one as it was typed.
func Clean(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// CheckName says why a clean name cannot be a version's.
func CheckName(name string, m *manifest.Manifest) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%.80q cannot name a version; give --name up to 64 letters, digits, dots, dashes and underscores, the first a letter or a digit", name)
	}
	if name == Clean(m.Name) {
		return fmt.Errorf("%q is the base model; give the version another --name", name)
	}
	return nil
}

// Sign makes the proof of a tuner's description.
func Sign(tuner folder.Membership, d Description) (Proof, error) {
	d.Model = tuner.Manifest.CID
	value, err := signed.Sign(tuner.Key, d)
	return Proof{Description: value, Grant: tuner.Grant}, err
}

// verify knows nothing of revocations.
func (p Proof) verify(m *manifest.Manifest) (v Version, err error) {
	if len(p.Description.Payload)+grantBytes(p.Grant) > maxDescriptionBytes(m) || len(p.Title.Payload)+grantBytes(p.Issuer)+len(p.Ruling.Payload) > maxTitleBytes {
		return v, errors.New("a version's manifest is too large")
	}
	if err := v.openRuling(m, p); err != nil {
		return v, err
	}
	if len(p.Description.Payload) == 0 && v.ruling.Term > 0 && !v.ruling.Keep.Defined() {
		v.Name = v.ruling.Name
		return v, nil
	}
	if v.Tuner, err = p.Grant.Verify(m); err != nil {
		return v, err
	}
	if !v.Tuner.Tune {
		return v, custody.ErrNoTuning
	}
	if v.Description, err = p.Description.Open(v.Tuner.ID); err != nil {
		return v, err
	}
	v.proof.Description, v.proof.Grant = p.Description, p.Grant
	v.CID = manifest.DescribeBytes(p.Description.Payload).CID
	v.statement = manifest.DescribeBytes(append(v.CID.Bytes(), p.Grant.Binding.Payload...)).CID
	if err := v.check(m); err != nil {
		return v, err
	}
	err = v.openTitle(m, p)
	return v, err
}

func (v Version) check(m *manifest.Manifest) error {
	if !v.Model.Equals(m.CID) {
		return errors.New("the version is of another model")
	}
	if !v.Removed() && (len(v.Pieces) != len(m.Stages) || v.Rank < 1 || v.Rank > train.MaxRank) {
		return fmt.Errorf("a version has a piece for each stage, of a rank from 1 to %d", train.MaxRank)
	}
	for stage, piece := range v.Pieces {
		if err := piece.Validate(); err != nil || piece.Bytes != train.PieceBytes(m.Config, m.Stages[stage].Layers, v.Rank, true) {
			return fmt.Errorf("the version's piece does not fit stage %d", stage)
		}
	}
	return CheckName(v.Name, m)
}

func grantBytes(g custody.Grant) int {
	return len(g.Invite.Payload) + len(g.Claim.Payload) + len(g.Binding.Payload)
}

// maxTitleBytes bounds a title, its entry's grant and a ruling together.
const maxTitleBytes = 2 << 10

// maxDescriptionBytes allows for the tuner's grant, and the hashes of pieces of the highest rank.
func maxDescriptionBytes(m *manifest.Manifest) int {
	bytes := 4 << 10
	for _, stage := range m.Stages {
		bytes += 256 + 48*int(train.PieceBytes(m.Config, stage.Layers, train.MaxRank, true)/manifest.ChunkBytes)
	}
	return bytes
}
