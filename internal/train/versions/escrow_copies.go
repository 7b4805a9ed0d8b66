package versions

import (
	"slices"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// A piece has copies from this many operators, since no peer can tell one that has sealed rubbish.
const copiesOfAPiece = 2

// A SealedCopy is one holder's sealing of a piece of its stage.
type SealedCopy struct {
	Piece  cid.Cid          `json:"piece"`
	Sealer Sealer           `json:"sealer"`
	Sealed manifest.Content `json:"sealed"`
}

func (c SealedCopy) isOf(stage int, piece cid.Cid) bool {
	return c.Sealer.Stage == stage && c.Piece == piece
}

// A Sealer is the holder that made a copy.
type Sealer struct {
	ID       peer.ID `json:"id"`
	Invite   peer.ID `json:"invite"`
	Stage    int     `json:"stage"`
	Operator string  `json:"operator,omitempty"`
}

func sealerOf(m custody.Member) Sealer {
	return Sealer{ID: m.ID, Invite: m.Invite, Stage: m.Stage, Operator: m.Operator}
}

func (s Sealer) member() custody.Member { return custody.Member{ID: s.ID, Invite: s.Invite} }

// sameAs takes all who came by one open invite for one, since they may be.
func (s Sealer) sameAs(other Sealer) bool {
	return s.ID == other.ID || s.Invite == other.Invite || s.Operator != "" && s.Operator == other.Operator
}

// copies is oldest first.
type copies []SealedCopy

func (all copies) of(stage int, piece cid.Cid) copies {
	return slices.DeleteFunc(slices.Clone(all), func(c SealedCopy) bool { return !c.isOf(stage, piece) })
}

// wants reports whether a sealer's copy would make a piece safer. A revoked sealer's is only better than none.
func (all copies) wants(piece cid.Cid, sealer Sealer, revoked func(custody.Member) bool) bool {
	have := all.of(sealer.Stage, piece)
	if revoked(sealer.member()) {
		return len(have) == 0
	}
	have = slices.DeleteFunc(have, func(c SealedCopy) bool { return revoked(c.Sealer.member()) })
	return len(have) < copiesOfAPiece && !slices.ContainsFunc(have, func(c SealedCopy) bool { return c.Sealer.sameAs(sealer) })
}

// with adds a copy that is wanted. A revoked sealer's stays until its place is needed, since it may be the only sound one.
func (all copies) with(added SealedCopy, revoked func(custody.Member) bool) copies {
	next := append(slices.Clone(all), added)
	at := slices.IndexFunc(all, func(c SealedCopy) bool { return c.isOf(added.Sealer.Stage, added.Piece) && revoked(c.Sealer.member()) })
	if at >= 0 && len(all.of(added.Sealer.Stage, added.Piece)) >= copiesOfAPiece {
		return slices.Delete(next, at, at+1)
	}
	return next
}
