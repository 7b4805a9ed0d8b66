package record

import (
	"crypto/ecdsa"
	"fmt"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	p2pcrypto "github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Network is what every signature is bound to.
type Network struct {
	Model string `json:"model"` // the manifest's CID
	Domain
}

// Statement binds a peer ID to a ledger key and a payout address, on one model. Both keys sign it,
// so neither can be claimed by someone else.
type Statement struct {
	Peer          peer.ID        `json:"peer"`
	Address       common.Address `json:"address"`
	Payout        common.Address `json:"payout"`
	Signature     hexutil.Bytes  `json:"signature"`
	PeerSignature hexutil.Bytes  `json:"peer_signature"`
}

func (s *Statement) hash(model string) common.Hash {
	return hashStruct("Statement(string model,string peer,address key,address payout)",
		textWord(model), textWord(s.Peer.String()), addressWord(s.Address), addressWord(s.Payout))
}

// peerMessage has a prefix because the same libp2p key signs for other protocols too.
func (s *Statement) peerMessage(n Network) []byte {
	return append([]byte("gimbal ledger statement 1:"), n.digest(s.hash(n.Model)).Bytes()...)
}

// Signer signs for one peer.
type Signer struct {
	Network   Network
	Statement Statement
	key       *ecdsa.PrivateKey
}

// NewSigner makes a peer's statement. A zero payout address means the ledger key's own.
func NewSigner(n Network, identity p2pcrypto.PrivKey, key *ecdsa.PrivateKey, payout common.Address) (*Signer, error) {
	id, err := peer.IDFromPrivateKey(identity)
	if err != nil {
		return nil, err
	}
	if _, err := id.ExtractPublicKey(); err != nil {
		return nil, fmt.Errorf("the ledger needs a peer ID that contains its key, as Ed25519's does: %w", err)
	}
	s := Statement{Peer: id, Address: crypto.PubkeyToAddress(key.PublicKey), Payout: payout}
	if payout == (common.Address{}) {
		s.Payout = s.Address
	}
	if s.Signature, err = n.sign(s.hash(n.Model), key); err != nil {
		return nil, err
	}
	if s.PeerSignature, err = identity.Sign(s.peerMessage(n)); err != nil {
		return nil, err
	}
	return &Signer{Network: n, Statement: s, key: key}, nil
}

// Receipt signs a total for a payee.
func (s *Signer) Receipt(payee *Statement, total Count) (*Receipt, error) {
	r := &Receipt{
		Pair:  Pair(s.Network.Model, s.Statement.Peer, payee.Peer),
		Payer: s.Statement.Address, Payee: payee.Address, Payout: payee.Payout,
		Amount: total.Amount, Tokens: total.Tokens,
	}
	return r, r.Sign(s.Network.Domain, s.key)
}

// Flag returns the flag with this peer's signature.
func (s *Signer) Flag(f Flag) (_ *Flag, err error) {
	if err := f.validate(); err != nil {
		return nil, err
	}
	f.Signature, err = s.Network.sign(f.hash(s.Network.Model, s.Statement.Peer), s.key)
	return &f, err
}
