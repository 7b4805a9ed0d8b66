package versions

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/transform"
)

func TestOnlyTheSeedOpensACopyAndOnlyAsItsOwnStagesPiece(t *testing.T) {
	key, err := NewEscrowKey(&transform.Secret{1})
	other, otherErr := NewEscrowKey(&transform.Secret{2})
	data := bytes.Repeat([]byte("weights "), 100)
	piece := manifest.DescribeBytes(data).CID
	sealed, sealErr := seal(key.Public(), 1, piece, data)
	rubbish, rubbishErr := seal(key.Public(), 1, piece, bytes.ToUpper(data))
	if err := errors.Join(err, otherErr, sealErr, rubbishErr); err != nil {
		t.Fatal(err)
	}
	if opened, err := key.Open(1, piece, sealed); err != nil || !bytes.Equal(opened, data) || len(sealed) != len(data)+sealOverhead || bytes.Contains(sealed, data[:8]) {
		t.Errorf("%d bytes opened with %v", len(sealed), err)
	}
	for what, open := range map[string]func() ([]byte, error){
		"another seed":  func() ([]byte, error) { return other.Open(1, piece, sealed) },
		"another stage": func() ([]byte, error) { return key.Open(2, piece, sealed) },
		"rubbish":       func() ([]byte, error) { return key.Open(1, piece, rubbish) },
		"a short file":  func() ([]byte, error) { return key.Open(1, piece, sealed[:5]) },
	} {
		if _, err := open(); !errors.Is(err, errSpoilt) {
			t.Errorf("%s gave %v", what, err)
		}
	}
}

func TestAPieceHasCopiesFromTwoOperatorsAndARevokedOnesMakesWay(t *testing.T) {
	piece, gone := manifest.DescribeBytes([]byte{1}).CID, map[peer.ID]bool{}
	revoked := func(m custody.Member) bool { return gone[m.ID] }
	var all copies
	offer := func(id, invite peer.ID, operator string, want ...peer.ID) {
		t.Helper()
		if c := (SealedCopy{Piece: piece, Sealer: Sealer{ID: id, Invite: invite, Stage: 1, Operator: operator}}); all.wants(piece, c.Sealer, revoked) {
			all = all.with(c, revoked)
		}
		if !slices.EqualFunc(all, want, func(c SealedCopy, id peer.ID) bool { return c.Sealer.ID == id }) {
			t.Fatalf("after %s, the copies are %+v", string(id), all)
		}
	}
	offer("ada", "1", "ada", "ada")
	offer("ada again", "2", "ada", "ada")
	gone["ada"] = true
	offer("stranger", "open", "", "ada", "stranger")
	offer("sybil", "open", "", "ada", "stranger")
	offer("bob", "3", "bob", "stranger", "bob")
	offer("ada", "1", "ada", "stranger", "bob")
	offer("cy", "4", "cy", "stranger", "bob")
	if !all.wants(piece, Sealer{ID: "di", Invite: "5", Stage: 2}, revoked) {
		t.Error("one stage's copies stand in the way of another's")
	}
}
