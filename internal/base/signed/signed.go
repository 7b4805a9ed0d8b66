// Package signed wraps a JSON value in the signature of a libp2p key.
package signed

import (
	"encoding/json"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// A Statement names its own kind and version, so that a signature on one kind is worthless for another.
type Statement interface {
	Domain() string
}

// Value is a signed T. The payload stays as it was signed, so a field from a later release survives relaying.
type Value[T Statement] struct {
	Signer    peer.ID `json:"signer,omitempty"`
	Payload   []byte  `json:"payload"`
	Signature []byte  `json:"signature"`
}

// Sign signs a statement.
func Sign[T Statement](key crypto.PrivKey, statement T) (Value[T], error) {
	signer, err := peer.IDFromPrivateKey(key)
	if err != nil {
		return Value[T]{}, err
	}
	payload, err := json.Marshal(statement)
	if err != nil {
		return Value[T]{}, err
	}
	signature, err := key.Sign(message(statement, payload))
	return Value[T]{Signer: signer, Payload: payload, Signature: signature}, err
}

// Open returns the statement if signer signed it.
func (v Value[T]) Open(signer peer.ID) (T, error) {
	var statement T
	if v.Signer != signer {
		return statement, fmt.Errorf("%s is signed by the wrong key", statement.Domain())
	}
	key, err := signer.ExtractPublicKey()
	if err != nil {
		return statement, fmt.Errorf("%s names no usable key: %w", statement.Domain(), err)
	}
	if ok, err := key.Verify(message(statement, v.Payload), v.Signature); err != nil || !ok {
		return statement, fmt.Errorf("the signature on %s does not match", statement.Domain())
	}
	if err := json.Unmarshal(v.Payload, &statement); err != nil {
		return statement, fmt.Errorf("%s is malformed: %w", statement.Domain(), err)
	}
	return statement, nil
}

func message(statement Statement, payload []byte) []byte {
	return append([]byte(statement.Domain()+"\x00"), payload...)
}
