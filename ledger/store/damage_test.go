package store

import (
	"bytes"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/libp2p/go-libp2p/core/test"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

// harms are what can happen to a file. Those that alter bytes keep to the part in use, since logs are mostly zeros.
var harms = map[string]func(path string, random *rand.Rand) error{
	"missing": func(path string, _ *rand.Rand) error { return os.Remove(path) },
	"emptied": func(path string, _ *rand.Rand) error { return os.Truncate(path, 0) },
	"cut":     func(path string, random *rand.Rand) error { return os.Truncate(path, somewhere(path, random)) },
	"flipped": func(path string, random *rand.Rand) error {
		return alter(path, somewhere(path, random), 1, func(b byte) byte { return b ^ 1<<random.IntN(8) })
	},
	"zeroed": func(path string, random *rand.Rand) error {
		return alter(path, somewhere(path, random), 4096, func(byte) byte { return 0 })
	},
	"scrambled": func(path string, random *rand.Rand) error {
		return alter(path, somewhere(path, random), 512, func(byte) byte { return byte(random.Uint32()) })
	},
}

func somewhere(path string, random *rand.Rand) int64 {
	data, _ := os.ReadFile(path)
	return random.Int64N(int64(max(len(bytes.TrimRight(data, "\x00")), 1)))
}

// alter writes in place, as a failing disk does.
func alter(path string, at int64, length int, change func(byte) byte) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	data := make([]byte, length)
	length, _ = file.ReadAt(data, at)
	for i := range length {
		data[i] = change(data[i])
	}
	_, err = file.WriteAt(data[:length], at)
	return errors.Join(err, file.Close())
}

func accounts(t *testing.T, n int) (rows Rows) {
	for range n {
		rows.Accounts = append(rows.Accounts, book.Account{Payer: test.RandPeerIDFatal(t), Earned: record.Priced(1, 1)})
	}
	return rows
}

// used returns an open store with old rows in a table and new ones in its log, and a copy of them all.
func used(t *testing.T, dir string) (*Store, Rows) {
	s, rows := open(t, dir), accounts(t, 100)
	check(t, s.Save(rows))
	check(t, s.Close())
	s = open(t, dir)
	for i := range 10 {
		rows.Accounts[i].Earned = record.Priced(2, 1)
		check(t, s.Save(Rows{State: book.State{Accounts: rows.Accounts[i : i+1]}}))
	}
	rows.Version = s.Version()
	return s, rows
}

// killed returns a folder as a kill leaves it.
func killed(t *testing.T) (string, Rows) {
	running, dir := t.TempDir(), t.TempDir()
	s, rows := used(t, running)
	check(t, os.CopyFS(dir, os.DirFS(running)))
	check(t, s.Close())
	return dir, rows
}

func tokens(rows Rows) (sum uint64) {
	for _, a := range rows.Accounts {
		sum += a.Earned.Tokens
	}
	return sum
}

func eachHarm(t *testing.T, dir string, try func(t *testing.T, harm func(dir string))) {
	files, err := os.ReadDir(databasePath(dir))
	check(t, err)
	for seed, file := range files {
		for name, harm := range harms {
			t.Run(file.Name()+" "+name, func(t *testing.T) {
				t.Parallel()
				try(t, func(dir string) {
					check(t, harm(filepath.Join(databasePath(dir), file.Name()), rand.New(rand.NewPCG(uint64(seed), 0))))
				})
			})
		}
	}
}

func TestAnyDamageToAnyFileIsFoundAndMended(t *testing.T) {
	original, snapshot := killed(t)
	eachHarm(t, original, func(t *testing.T, harm func(string)) {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(original)))
		harm(dir)
		told := inspect(databasePath(dir), snapshot.Version).damage
		s, rows, err := Open(dir, "model", snapshot)
		check(t, err)
		check(t, s.Close())
		if tokens(rows) != tokens(snapshot) || (told != nil) != exists(AsidePath(dir)) || (told != nil) != (s.Rebuilt != nil) {
			t.Errorf("%d tokens of %d; the inspection said %v, and Open %v", tokens(rows), tokens(snapshot), told, s.Rebuilt)
		}
		if rows, err = Read(dir, s.Version()); err != nil || tokens(rows) != tokens(snapshot) {
			t.Errorf("afterwards: %d tokens, %v", tokens(rows), err)
		}
	})
}

func TestDamageWhileOpenLosesNothing(t *testing.T) {
	original, _ := killed(t)
	eachHarm(t, original, func(t *testing.T, harm func(string)) {
		dir := t.TempDir()
		s, rows := used(t, dir)
		harm(dir)
		keepsAll(t, s, rows)
	})
	t.Run("the whole folder", func(t *testing.T) {
		dir := t.TempDir()
		s, rows := used(t, dir)
		check(t, os.RemoveAll(ledgerPath(dir)))
		keepsAll(t, s, rows)
	})
}

// keepsAll writes until there has been a compaction, and reopens.
func keepsAll(t *testing.T, s *Store, rows Rows) {
	busy := book.Account{Payer: rows.Accounts[0].Payer, Earned: rows.Accounts[0].Earned, Receipt: &record.Receipt{Signature: make([]byte, 30<<10)}}
	for range 30 {
		err := s.Save(Rows{State: book.State{Accounts: []book.Account{busy}}})
		if errors.Is(err, ErrDamaged) {
			err = s.Rebuild(rows)
		}
		check(t, err)
	}
	_ = s.Close() // It may miss its lock file.
	rows.Version = s.Version()
	s, found, err := Open(s.dir, "model", rows)
	check(t, err)
	check(t, s.Close())
	if tokens(found) != tokens(rows) {
		t.Errorf("%d tokens of %d", tokens(found), tokens(rows))
	}
}

func TestWithNoSnapshotOnlyTheDamagedRowIsLost(t *testing.T) {
	dir, want := killed(t)
	logs, err := filepath.Glob(filepath.Join(databasePath(dir), "*.mem"))
	check(t, err)
	check(t, alter(logs[0], logHeaderBytes+60, 1, func(b byte) byte { return ^b }))
	s, rows, err := Open(dir, "model", Rows{})
	check(t, err)
	check(t, s.Close())
	if !errors.Is(s.Rebuilt, ErrDamaged) || tokens(rows) != tokens(want)-1 || !rows.Meta.Running {
		t.Errorf("%d tokens of %d, after %v", tokens(rows), tokens(want), s.Rebuilt)
	}
}

func TestARebuildThatIsCutShortIsFinished(t *testing.T) {
	dir, want := killed(t)
	check(t, os.Rename(databasePath(dir), AsidePath(dir)))
	s, rows, err := Open(dir, "model", Rows{})
	check(t, err)
	check(t, s.Close())
	if tokens(rows) != tokens(want) {
		t.Errorf("%d tokens of %d", tokens(rows), tokens(want))
	}
}

func smallFile(t testing.TB, pattern string) []byte {
	dir := t.TempDir()
	s, _, err := Open(dir, "model", Rows{})
	if err == nil && pattern == "*.sst" {
		err = s.Close()
	}
	defer func() { _ = s.Close() }()
	paths, _ := filepath.Glob(filepath.Join(databasePath(dir), pattern))
	if err != nil || len(paths) != 1 {
		t.Fatal(paths, err)
	}
	data, err := os.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimRight(data, "\x00")
}

func TestNoBitOfATableCanAlterARowUnnoticed(t *testing.T) {
	whole := smallFile(t, "*.sst")
	read := func(data []byte) (string, error) {
		in := &inspection{rows: map[string]versioned{}}
		err := in.readTable(data)
		return fmt.Sprint(in.rows), err
	}
	want, err := read(whole)
	check(t, err)
	for bit := range 8 * len(whole) {
		data := bytes.Clone(whole)
		data[bit/8] ^= 1 << (bit % 8)
		if got, err := read(data); err == nil && got != want {
			t.Errorf("bit %d gives %s", bit, got)
		}
		if _, err := read(whole[: bit/8 : bit/8]); err == nil {
			t.Errorf("the first %d bytes pass", bit/8)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(smallFile(f, "*.sst"))
	f.Add(smallFile(f, "*.mem"))
	f.Fuzz(func(t *testing.T, data []byte) {
		in := &inspection{rows: map[string]versioned{}}
		tableErr, logErr := in.readTable(data), in.readLog(data)
		if in.decode(); tableErr == nil && logErr == nil {
			t.Error("it passes as both a table and a log")
		}
	})
}

func TestTheKeyAndItsSpareMendEachOther(t *testing.T) {
	for name, harm := range harms {
		for _, path := range []func(string) string{keyPath, sparePath} {
			for seed := range uint64(4) {
				dir := t.TempDir()
				want, err := Key(dir)
				check(t, err)
				check(t, KeepKey(dir, want, common.Address{1}))
				check(t, harm(path(dir), rand.New(rand.NewPCG(seed, 0))))
				got, err := Key(dir)
				if err != nil || !got.Equal(want) {
					t.Fatalf("%s %s: another key, or %v", path(""), name, err)
				}
				check(t, KeepKey(dir, got, common.Address{1}))
				_, err = CheckKey(dir)
				check(t, err)
			}
		}
	}
}

func TestAKeyThatTheOwnerRestoresIsKept(t *testing.T) {
	dir := t.TempDir()
	made, err := Key(dir)
	check(t, err)
	check(t, KeepKey(dir, made, common.Address{}))
	check(t, errors.Join(os.Remove(keyPath(dir)), os.Truncate(sparePath(dir), 30)))
	if _, err := Key(dir); err == nil || !strings.Contains(err.Error(), "restore it") {
		t.Fatalf("got %v", err)
	}
	other, err := crypto.GenerateKey()
	check(t, err)
	for _, restored := range []*ecdsa.PrivateKey{made, other} {
		check(t, writeKey(dir, restored))
		got, err := Key(dir)
		if err != nil || !got.Equal(restored) {
			t.Fatalf("another key, or %v", err)
		}
		check(t, KeepKey(dir, got, common.Address{}))
	}
}
