// Package store keeps a peer's ledger on disk, in DIR/ledger: its key, and a Badger database with one row for each pair.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/ethereum/go-ethereum/common"

	"github.com/gimbal/gimbal/internal/ledger/book"
	"github.com/gimbal/gimbal/internal/ledger/record"
)

// MinRoom is the free space without which nothing is saved. It covers a memtable, its log and a small compaction.
const MinRoom = 4 << 20

const version = 1

// A row's key starts with its kind. Values are JSON.
const (
	formatRow  = 'f'
	payoutRow  = 'p'
	metaRow    = 'm'
	debtRow    = 'd' // then the payee's ID
	accountRow = 'a' // then the payer's ID
	recordRow  = 'r' // then the record's key
)

type format struct {
	Version int    `json:"version"`
	Model   string `json:"model"`
}

// Rows is everything that Load finds, or the part that Save should replace.
type Rows struct {
	book.State
	Records []*record.Record
	Payout  common.Address // zero if not set

	format *format
}

// Store is an open database.
type Store struct {
	path string
	mu   sync.Mutex // a late handler's Save must not race Close
	db   *badger.DB
}

func ledgerPath(dir string) string   { return filepath.Join(dir, "ledger") }
func databasePath(dir string) string { return filepath.Join(ledgerPath(dir), "db") }

// SnapshotPath returns where a data folder's snapshot is.
func SnapshotPath(dir string) string { return filepath.Join(ledgerPath(dir), "snapshot.json") }

// Open opens a data folder's database, which belongs to one model. The caller must hold the folder's lock.
func Open(dir, model string) (*Store, error) {
	s := &Store{path: databasePath(dir)}
	err := errors.Join(removeEmptyLogs(s.path), checkRoom(dir))
	if err == nil {
		s.db, err = badger.Open(smallOptions(s.path))
	}
	if err != nil {
		return nil, fmt.Errorf("opening the ledger in %s: %w", s.path, err)
	}
	if err := s.claim(format{Version: version, Model: model}); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// smallOptions keeps every value in the tree, where compaction drops old versions with no garbage collection to run.
func smallOptions(path string) badger.Options {
	return badger.DefaultOptions(path).WithLogger(nil).WithMetricsEnabled(false).
		WithSyncWrites(true).WithDetectConflicts(false).
		WithMemTableSize(1 << 20).WithNumMemtables(2).WithValueThreshold(64 << 10).WithValueLogFileSize(1 << 20).
		WithBaseTableSize(1 << 20).WithBaseLevelSize(4 << 20).
		WithNumLevelZeroTables(1).WithNumLevelZeroTablesStall(math.MaxInt32).WithNumCompactors(0). // Save compacts
		WithCompactL0OnClose(true).                                                                // or each one-shot chat would leave a file
		WithCompression(options.None).WithBlockCacheSize(0)
}

// removeEmptyLogs clears what a kill leaves between Badger's creating or truncating a log and its next step.
// Such a file holds nothing, but Badger will not open beside it.
func removeEmptyLogs(path string) error {
	files, err := os.ReadDir(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		ext := filepath.Ext(file.Name())
		if info, statErr := file.Info(); statErr == nil && info.Size() == 0 && (ext == ".mem" || ext == ".vlog") {
			err = errors.Join(err, os.Remove(filepath.Join(path, file.Name())))
		}
	}
	return err
}

func (s *Store) claim(want format) error {
	var found format
	err := s.db.View(func(txn *badger.Txn) error {
		item, err := txn.Get([]byte{formatRow})
		if err != nil {
			return err
		}
		return item.Value(func(value []byte) error { return json.Unmarshal(value, &found) })
	})
	switch {
	case errors.Is(err, badger.ErrKeyNotFound):
		return s.Save(Rows{format: &want})
	case err != nil:
		return fmt.Errorf("reading the ledger in %s: %w", s.path, err)
	case found.Version != want.Version:
		return fmt.Errorf("%s has format %d and this peernode reads format %d; upgrade peernode", s.path, found.Version, want.Version)
	case found.Model != want.Model:
		return fmt.Errorf("%s is the ledger of another model, %s; use a new --dir", s.path, found.Model)
	}
	return nil
}

// Load reads every row.
func (s *Store) Load() (rows Rows, err error) {
	err = s.db.View(func(txn *badger.Txn) error {
		it := txn.NewIterator(badger.IteratorOptions{})
		defer it.Close()
		for it.Rewind(); it.Valid(); it.Next() {
			if err := it.Item().Value(func(value []byte) error { return rows.add(it.Item().Key()[0], value) }); err != nil {
				return fmt.Errorf("reading the ledger in %s: %w", s.path, err)
			}
		}
		return nil
	})
	return rows, err
}

func (r *Rows) add(kind byte, value []byte) error {
	switch kind {
	case payoutRow:
		return json.Unmarshal(value, &r.Payout)
	case metaRow:
		return json.Unmarshal(value, &r.Meta)
	case debtRow:
		return appendDecoded(&r.Debts, value)
	case accountRow:
		return appendDecoded(&r.Accounts, value)
	case recordRow:
		return appendDecoded(&r.Records, value)
	}
	return nil
}

func appendDecoded[T any](list *[]T, value []byte) error {
	var row T
	err := json.Unmarshal(value, &row)
	*list = append(*list, row)
	return err
}

// Save replaces the given rows, and returns once they are on disk.
func (s *Store) Save(rows Rows) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db.IsClosed() {
		return errors.New("the ledger is closed")
	}
	batch := s.db.NewWriteBatch()
	defer batch.Cancel()
	err := checkRoom(s.path)
	// Badger's own compactors wake forty times a second, which would be most of what the ledger costs.
	if err == nil && s.db.Levels()[0].NumTables > 1 {
		err = s.db.Flatten(1)
	}
	rows.each(func(kind byte, name string, row any) {
		value, failure := json.Marshal(row)
		if failure == nil {
			failure = batch.Set(append([]byte{kind}, name...), value)
		}
		err = errors.Join(err, failure)
	})
	if err == nil {
		err = batch.Flush()
	}
	if err != nil {
		return fmt.Errorf("saving the ledger in %s: %w", s.path, err)
	}
	return nil
}

func (r *Rows) each(put func(kind byte, name string, row any)) {
	if r.format != nil {
		put(formatRow, "", r.format)
	}
	if r.Payout != (common.Address{}) {
		put(payoutRow, "", r.Payout)
	}
	if r.Meta != nil {
		put(metaRow, "", r.Meta)
	}
	for _, d := range r.Debts {
		put(debtRow, string(d.Payee), d)
	}
	for _, a := range r.Accounts {
		put(accountRow, string(a.Payer), a)
	}
	for _, held := range r.Records {
		key := held.Key()
		put(recordRow, string(key[:]), held)
	}
}

// Close closes the database.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := checkRoom(s.path); err != nil { // Closing writes a table. What was saved is in the log, as after a kill.
		return fmt.Errorf("closing the ledger in %s: %w", s.path, err)
	}
	return s.db.Close()
}
