package store

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/crypto"
	"github.com/libp2p/go-libp2p/core/test"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	check(t, os.MkdirAll(ledgerPath(dir), 0o700))
	s, _, err := Open(dir, "model", Rows{})
	check(t, err)
	check(t, s.Rebuilt)
	return s
}

func size(t *testing.T, dir string) (total int64) {
	check(t, filepath.WalkDir(dir, func(_ string, file fs.DirEntry, err error) error {
		if err == nil && !file.IsDir() {
			var info fs.FileInfo
			if info, err = file.Info(); err == nil {
				total += info.Size()
			}
		}
		return err
	}))
	return total
}

func TestSizeGrowsWithPairsNotTokens(t *testing.T) {
	dir := t.TempDir()
	var rows Rows
	for range 100 {
		rows.Accounts = append(rows.Accounts, book.Account{Payer: test.RandPeerIDFatal(t), Receipt: &record.Receipt{Signature: make([]byte, 65)}})
	}
	const rewrites = 1000 // about 50 MB of rows
	s := open(t, dir)
	for i := range uint64(rewrites) {
		for j := range rows.Accounts {
			rows.Accounts[j].Earned.Tokens = i + 1
		}
		check(t, s.Save(rows))
	}
	check(t, s.Close())
	// Badger holds writes back at eight uncompacted tables of 1 MiB, so this bound does not depend on timing.
	if got := size(t, dir); got > 12<<20 {
		t.Errorf("%d bytes on disk", got)
	} else {
		t.Logf("%d bytes on disk", got)
	}
	s, loaded, err := Open(dir, "model", Rows{})
	check(t, err)
	check(t, s.Rebuilt)
	check(t, s.Close())
	if len(loaded.Accounts) != len(rows.Accounts) || loaded.Accounts[0].Earned.Tokens != rewrites {
		t.Errorf("loaded %d accounts, the first %+v", len(loaded.Accounts), loaded.Accounts[0])
	}
}

func TestManyShortRunsLeaveFewFiles(t *testing.T) {
	dir := t.TempDir()
	for i := range uint64(60) {
		s := open(t, dir)
		check(t, s.Save(Rows{State: book.State{Meta: &book.Meta{Crashes: i}}}))
		check(t, s.Close())
	}
	files, err := os.ReadDir(databasePath(dir))
	check(t, err)
	if len(files) > 15 {
		t.Errorf("%d files: %v", len(files), files)
	}
}

func TestOpensAfterAKillLeftEmptyLogs(t *testing.T) {
	dir := t.TempDir()
	check(t, open(t, dir).Close())
	for _, name := range []string{"00007.mem", "000007.vlog"} {
		check(t, os.WriteFile(filepath.Join(databasePath(dir), name), nil, 0o600))
	}
	check(t, open(t, dir).Close())
}

func TestALedgerBelongsToOneModel(t *testing.T) {
	dir := t.TempDir()
	check(t, open(t, dir).Close())
	if _, _, err := Open(dir, "other", Rows{}); err == nil || !strings.Contains(err.Error(), "another model") {
		t.Errorf("got %v", err)
	}
}

func TestALostKeyIsNotReplaced(t *testing.T) {
	dir := t.TempDir()
	first, err := Key(dir)
	check(t, err)
	check(t, open(t, dir).Close())
	second, err := Key(dir)
	check(t, err)
	if !first.Equal(second) {
		t.Error("the key changed")
	}
	check(t, os.Remove(filepath.Join(ledgerPath(dir), "key")))
	if _, err := Key(dir); err == nil || !strings.Contains(err.Error(), "restore it") {
		t.Errorf("got %v", err)
	}
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	digits, path := strings.Repeat("ab", 32), filepath.Join(t.TempDir(), "key")
	want, err := crypto.HexToECDSA(digits)
	check(t, err)
	for _, text := range []string{digits, "0x" + digits + "\r\n", "\ufeff 0X" + strings.ToUpper(digits) + " \n"} {
		check(t, os.WriteFile(path, []byte(text), 0o600))
		if got, err := ReadKey(path); err != nil || !got.Equal(want) {
			t.Errorf("%q: %v", text, err)
		}
	}
	check(t, os.WriteFile(path, []byte(digits[:63]), 0o600))
	if _, err := ReadKey(path); err == nil || !strings.Contains(err.Error(), "64 hex digits") || strings.Contains(err.Error(), "abab") {
		t.Errorf("got %v", err)
	}
}
