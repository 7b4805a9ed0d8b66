package store

import (
	"crypto/ecdsa"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ethereum/go-ethereum/crypto"
	"github.com/gofrs/flock"

	"github.com/gimbal/gimbal/internal/atomicfile"
)

// Key returns a data folder's ledger key, and makes one if the folder has never had any.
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

	path := filepath.Join(ledgerPath(dir), "key")
	if key, err := ReadKey(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if _, err := os.Stat(databasePath(dir)); err == nil {
		return nil, fmt.Errorf("%s is missing, and this peer's receipts and deposits are tied to it; restore it, or join with a new --dir", path)
	}
	key, err := crypto.GenerateKey()
	if err != nil {
		return nil, err
	}
	return key, atomicfile.Write(path, []byte(hex.EncodeToString(crypto.FromECDSA(key))+"\n"), 0o600)
}

// ReadKey reads a secp256k1 key as wallets export it: 64 hex digits, with or without 0x.
func ReadKey(path string) (*ecdsa.PrivateKey, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text := strings.ToLower(strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")))
	key, err := crypto.HexToECDSA(strings.TrimPrefix(text, "0x"))
	if err != nil { // It may quote the key.
		return nil, fmt.Errorf("%s must hold one private key as 64 hex digits in plain text, and nothing else", path)
	}
	return key, nil
}
