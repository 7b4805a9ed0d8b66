package signed

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
)

type claim struct{ N int }

func (claim) Domain() string { return "test/claim/1" }

type laterClaim struct{ N, Extra int }

func (laterClaim) Domain() string { return "test/claim/1" }

type other struct{ N int }

func (other) Domain() string { return "test/other/1" }

func plainKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, 32))
}

func sign[T Statement](t testing.TB, seed byte, statement T) Value[T] {
	key, err := crypto.UnmarshalEd25519PrivateKey(plainKey(seed))
	if err != nil {
		t.Fatal(err)
	}
	value, err := Sign(key, statement)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestTheSignatureIsPlainEd25519OverDomainAndPayload(t *testing.T) {
	if !bytes.Equal(sign(t, 1, claim{7}).Signature, ed25519.Sign(plainKey(1), []byte("test/claim/1\x00{\"N\":7}"))) {
		t.Error("the signed bytes have changed")
	}
}

func TestOnlyTheSignersOwnStatementOpens(t *testing.T) {
	value, stranger := Value[claim](sign(t, 1, laterClaim{7, 8})), sign(t, 2, claim{7})
	if got, err := value.Open(value.Signer); err != nil || got.N != 7 {
		t.Fatalf("got %v: %v", got, err)
	}
	if _, err := Value[other](value).Open(value.Signer); err == nil {
		t.Error("it opens as another kind of statement")
	}
	renamed := stranger
	renamed.Signer = value.Signer
	for i, forged := range []Value[claim]{stranger, renamed, {Signer: value.Signer, Payload: stranger.Payload, Signature: value.Signature}, {}} {
		if _, err := forged.Open(value.Signer); err == nil {
			t.Errorf("forgery %d opens", i)
		}
	}
}

func FuzzOpen(f *testing.F) {
	genuine := sign(f, 1, claim{7})
	data, _ := json.Marshal(genuine)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		var value Value[claim]
		if json.Unmarshal(data, &value) != nil {
			return
		}
		if got, err := value.Open(value.Signer); err == nil && value.Signer == genuine.Signer && got.N != 7 {
			t.Fatalf("%v was never signed", got)
		}
	})
}
