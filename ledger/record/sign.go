// Package record defines what the ledger signs (receipts, statements and flags) and the board on which
// the public ones are merged. It does no I/O.
package record

import (
	"crypto/ecdsa"
	"encoding/binary"
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
)

// errSignature means that a signature is malformed, or was not made by the key that it names.
var errSignature = errors.New("bad signature")

// Domain is the EIP-712 domain of every signature: the chain and contract where receipts can be redeemed.
// The zero value is a network with no chain.
type Domain struct {
	ChainID  uint64         `json:"chain_id"`
	Contract common.Address `json:"contract"`
}

// recoveryOffset turns go-ethereum's recovery ID of 0 or 1 into the 27 or 28 that the EVM takes.
const recoveryOffset = 27

func (d Domain) digest(message common.Hash) common.Hash {
	separator := hashStruct("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)",
		textWord("Gimbal"), textWord("1"), numberWord(d.ChainID), addressWord(d.Contract))
	return crypto.Keccak256Hash([]byte{0x19, 0x01}, separator[:], message[:])
}

func (d Domain) sign(message common.Hash, key *ecdsa.PrivateKey) (hexutil.Bytes, error) {
	signature, err := crypto.Sign(d.digest(message).Bytes(), key)
	if err != nil {
		return nil, err
	}
	signature[crypto.RecoveryIDOffset] += recoveryOffset
	return signature, nil
}

// verify is exactly as strict as the contract: 65 bytes, a low s, and a v of 27 or 28.
func (d Domain) verify(message common.Hash, signature []byte, signer common.Address) error {
	if len(signature) != crypto.SignatureLength {
		return errSignature
	}
	raw := [crypto.SignatureLength]byte(signature)
	raw[crypto.RecoveryIDOffset] -= recoveryOffset
	r, s := new(big.Int).SetBytes(raw[:32]), new(big.Int).SetBytes(raw[32:64])
	if !crypto.ValidateSignatureValues(raw[crypto.RecoveryIDOffset], r, s, true) {
		return errSignature
	}
	key, err := crypto.SigToPub(d.digest(message).Bytes(), raw[:])
	if err != nil || crypto.PubkeyToAddress(*key) != signer {
		return errSignature
	}
	return nil
}

// hashStruct is EIP-712's hashStruct, for fields already encoded as 32-byte words.
func hashStruct(signature string, fields ...common.Hash) common.Hash {
	encoded := textWord(signature).Bytes()
	for _, field := range fields {
		encoded = append(encoded, field[:]...)
	}
	return crypto.Keccak256Hash(encoded)
}

func textWord(s string) common.Hash { return crypto.Keccak256Hash([]byte(s)) }

func addressWord(a common.Address) common.Hash { return common.BytesToHash(a[:]) }

func numberWord(n uint64) common.Hash {
	return common.BytesToHash(binary.BigEndian.AppendUint64(nil, n))
}
