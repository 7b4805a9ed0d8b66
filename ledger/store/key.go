package store

import (
	"bytes"
	"crypto/ecdsa"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/gofrs/flock"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/bom"
)

// A spare is the part of a ledger that no peer can give back. It lies outside DIR/ledger, to outlast the loss of all that.
type spare struct {
	Key    hexutil.Bytes  `json:"key"`
	Payout common.Address `json:"payout"`
}

func keyPath(dir string) string   { return filepath.Join(ledgerPath(dir), "key") }
func sparePath(dir string) string { return filepath.Join(dir, "ledger-spare.json") }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// hasRun reports whether the folder's ledger has ever been in use.
func hasRun(dir string) bool {
	return exists(sparePath(dir)) || exists(SnapshotPath(dir)) || exists(AsidePath(dir))
}

// Key returns a data folder's ledger key, from the spare if need be, and makes one if the folder has never had any.
func Key(dir string) (*ecdsa.PrivateKey, error) {
	if err := os.MkdirAll(ledgerPath(dir), 0o700); err != nil {
		return nil, err
	}
	// A command that shows the address may race the first `serve`.
	lock := flock.New(filepath.Join(ledgerPath(dir), "key.lock"))
	if err := lock.Lock(); err != nil {
		return nil, err
	}
	defer func() { _ = lock.Unlock() }()

	key, err := CheckKey(dir)
	if key != nil {
		return key, nil
	} else if err != nil {
		return nil, err
	}
	if key, err = crypto.GenerateKey(); err != nil {
		return nil, err
	}
	return key, writeKey(dir, key)
}

// CheckKey returns the key, if the folder has one. An error beside it is damage that KeepKey mends.
func CheckKey(dir string) (*ecdsa.PrivateKey, error) {
	path := keyPath(dir)
	key, err := ReadKey(path)
	spareKey, _, spareErr := readSpare(dir)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case errors.Is(err, fs.ErrPermission):
		return nil, err
	case err == nil && spareKey != nil && isMiscopied(key, spareKey):
		return spareKey, damaged(path, errors.New("some of its digits have changed"))
	case err == nil && spareKey == nil && exists(sparePath(dir)):
		return key, damaged(sparePath(dir), spareErr)
	case err == nil:
		return key, nil
	case spareKey != nil:
		return spareKey, damaged(path, errors.New("it is missing or holds no key"))
	case missing && !hasRun(dir) && !exists(databasePath(dir)):
		return nil, nil
	}
	return nil, fmt.Errorf("%s is missing or damaged, it has no spare, and this peer's receipts and deposits are tied to it; restore it, or join with a new --dir", path)
}

// isMiscopied tells damage from another key that the owner has put there: unrelated keys share hardly a byte.
func isMiscopied(key, original *ecdsa.PrivateKey) bool {
	same, want := 0, crypto.FromECDSA(original)
	for i, b := range crypto.FromECDSA(key) {
		if b == want[i] {
			same++
		}
	}
	return same >= len(want)/4 && same < len(want)
}

func readSpare(dir string) (*ecdsa.PrivateKey, common.Address, error) {
	data, err := os.ReadFile(sparePath(dir))
	if err != nil {
		return nil, common.Address{}, err
	}
	var s spare
	if bytes.HasPrefix(data, []byte(checksumField)) && UnmarshalChecked(data, &s) == nil {
		if key, err := crypto.ToECDSA(s.Key); err == nil {
			return key, s.Payout, nil
		}
	}
	return nil, common.Address{}, errChecksum // A parser's error may quote the key.
}

// SparePayout returns the payout address that KeepKey last saved, or zero.
func SparePayout(dir string) common.Address {
	_, payout, _ := readSpare(dir)
	return payout
}

// KeepKey makes the key's file and the spare whole and current. The caller must hold the folder's lock.
func KeepKey(dir string, key *ecdsa.PrivateKey, payout common.Address) error {
	if found, err := ReadKey(keyPath(dir)); err != nil || !found.Equal(key) {
		if err := writeKey(dir, key); err != nil {
			return err
		}
	}
	data, err := MarshalChecked(spare{Key: crypto.FromECDSA(key), Payout: payout})
	if found, _ := os.ReadFile(sparePath(dir)); err != nil || bytes.Equal(found, data) {
		return err
	}
	return atomicfile.Write(sparePath(dir), data, 0o600)
}

func writeKey(dir string, key *ecdsa.PrivateKey) error {
	return atomicfile.Write(keyPath(dir), []byte(hex.EncodeToString(crypto.FromECDSA(key))+"\n"), 0o600)
}

// ReadKey reads a secp256k1 key as wallets export it: 64 hex digits, with or without 0x.
func ReadKey(path string) (*ecdsa.PrivateKey, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text := strings.ToLower(strings.TrimSpace(string(bom.Decode(data))))
	key, err := crypto.HexToECDSA(strings.TrimPrefix(text, "0x"))
	if err != nil { // It may quote the key.
		return nil, fmt.Errorf("%s must hold one private key as 64 hex digits in plain text, and nothing else", path)
	}
	return key, nil
}
