// Package store keeps a peer's ledger on disk, in DIR/ledger: its key, and a Badger database with one row for each pair.
package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/ethereum/go-ethereum/common"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

// MinRoom is the free space without which nothing is saved. It covers a memtable, its log and a small compaction.
const MinRoom = folder.MinRoom

const (
	version = 1
	// maxRowBytes is far above any row. A larger one would go to the value log.
	maxRowBytes  = 64 << 10
	verifyBlocks = options.OnBlockRead
)

var errClosed = errors.New("the ledger is closed")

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

// Rows is everything that Open finds, or the part that Save should replace.
type Rows struct {
	book.State
	Records []*record.Record
	Payout  common.Address // zero if not set
	// Version, in a copy, is the store's when the copy was made.
	Version uint64

	format *format
}

// Store is an open database.
type Store struct {
	// Rebuilt says what damage Open found and mended.
	Rebuilt error

	dir, path string
	format    format
	version   atomic.Uint64

	mu     sync.Mutex // a late handler's Save must not race Close
	db     *badger.DB
	log    fs.FileInfo // the write-ahead log in use
	damage error       // found since Open, and not yet mended
	closed bool
}

// checkRoom keeps Badger off a full disk: it writes sparse files through a memory map, where no space is a fatal signal.
func checkRoom(dir string) error {
	if folder.Dir(dir).IsFull() {
		return fmt.Errorf("%w; free some disk space, since the ledger needs %d MiB to spare", syscall.ENOSPC, MinRoom>>20)
	}
	return nil
}

func ledgerPath(dir string) string   { return filepath.Join(dir, "ledger") }
func databasePath(dir string) string { return filepath.Join(ledgerPath(dir), "db") }

// SnapshotPath returns where a data folder's snapshot is.
func SnapshotPath(dir string) string { return filepath.Join(ledgerPath(dir), "snapshot.json") }

// BackupsPath returns where a holder keeps entries' backups.
func BackupsPath(dir string) string { return filepath.Join(ledgerPath(dir), "backups") }

// Open opens a data folder's database, which belongs to one model, and returns its rows. A damaged one is set aside,
// and rebuilt from what is left of it and from the snapshot's rows. The caller must hold the folder's lock.
func Open(dir, model string, snapshot Rows) (*Store, Rows, error) {
	s := &Store{dir: dir, path: databasePath(dir), format: format{Version: version, Model: model}}
	in := inspect(s.path, snapshot.Version)
	rows := in.decode()
	if err := cmp.Or(in.failure, s.accept(rows.format)); err != nil {
		return nil, Rows{}, err
	}
	err := checkRoom(dir)
	switch {
	case err != nil:
	case in.damage == nil && rows.format != nil:
		if err = s.openDatabase(); err == nil {
			rows, err = s.load()
		}
	default:
		rows, err = s.mend(in.damage, rows, snapshot)
	}
	if err != nil {
		return nil, Rows{}, errors.Join(fmt.Errorf("opening the ledger in %s: %w", s.path, err), s.closeDatabase())
	}
	return s, rows, nil
}

// mend also makes the first database, and finishes a rebuild that was cut short.
func (s *Store) mend(damage error, found, snapshot Rows) (rows Rows, err error) {
	aside := inspect(AsidePath(s.dir), 0).decode()
	if aside.format != nil && *aside.format != s.format {
		aside = Rows{}
	}
	if damage != nil || hasRun(s.dir) {
		rows = salvage(found, snapshot, aside)
		s.Rebuilt = cmp.Or(damage, damaged(s.path, errUnfinished))
	}
	if damage != nil {
		if err := s.setAside(); err != nil {
			return rows, err
		}
	}
	return rows, s.create(rows)
}

func (s *Store) openDatabase() (err error) {
	if err := removeEmptyLogs(s.path); err != nil {
		return err
	}
	if s.db, err = badger.Open(smallOptions(s.path)); err != nil {
		s.db = nil
		return err
	}
	return s.noteWrite()
}

// smallOptions keeps every value in the tree, where compaction drops old versions with no garbage collection to run.
func smallOptions(path string) badger.Options {
	return badger.DefaultOptions(path).WithLogger(nil).WithMetricsEnabled(false).
		WithSyncWrites(true).WithDetectConflicts(false).
		WithMemTableSize(1 << 20).WithNumMemtables(2).WithValueThreshold(maxRowBytes).WithValueLogFileSize(1 << 20).
		WithBaseTableSize(1 << 20).WithBaseLevelSize(4 << 20).
		WithNumLevelZeroTables(1).WithNumLevelZeroTablesStall(math.MaxInt32).WithNumCompactors(0). // Save compacts
		WithChecksumVerificationMode(verifyBlocks).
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

func (s *Store) accept(found *format) error {
	switch want := s.format; {
	case found == nil:
	case found.Version != want.Version:
		return fmt.Errorf("%s has format %d and this peernode reads format %d; upgrade peernode", s.path, found.Version, want.Version)
	case found.Model != want.Model:
		return fmt.Errorf("%s is the ledger of another model, %s; use a new --dir", s.path, found.Model)
	}
	return nil
}

func (s *Store) load() (rows Rows, err error) {
	err = s.db.View(func(txn *badger.Txn) error {
		it := txn.NewIterator(badger.IteratorOptions{})
		defer it.Close()
		for it.Rewind(); it.Valid(); it.Next() {
			if err := it.Item().Value(func(value []byte) error { return rows.add(it.Item().Key()[0], value) }); err != nil {
				return err
			}
		}
		return nil
	})
	return rows, err
}

func (r *Rows) add(kind byte, value []byte) error {
	switch kind {
	case formatRow:
		return json.Unmarshal(value, &r.format)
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
	if err == nil {
		*list = append(*list, row)
	}
	return err
}

// Version rises with each write. A copy of the rows that records it shows whether the database has since lost any.
func (s *Store) Version() uint64 { return s.version.Load() }

// Save replaces the given rows, and returns once they are on disk. After ErrDamaged, it fails until Rebuild.
func (s *Store) Save(rows Rows) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	err := cmp.Or(s.damage, checkRoom(s.path))
	if err == nil {
		err = s.checkLog()
	}
	// Badger's own compactors wake forty times a second, which would be most of what the ledger costs.
	// Nothing else reads a table once the rows are loaded.
	if err == nil && s.db.Levels()[0].NumTables > 1 {
		if err = inspectTables(s.path); err == nil {
			err = s.db.Flatten(1)
		}
	}
	if err == nil {
		err = s.write(rows)
	}
	if errors.Is(err, ErrDamaged) {
		s.damage = err
	} else if err != nil {
		err = fmt.Errorf("saving the ledger in %s: %w", s.path, err)
	}
	return err
}

func (s *Store) write(rows Rows) (err error) {
	batch := s.db.NewWriteBatch()
	defer batch.Cancel()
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
	return errors.Join(err, s.noteWrite())
}

func (s *Store) noteWrite() error {
	txn := s.db.NewTransaction(false)
	s.version.Store(txn.ReadTs())
	txn.Discard()
	files, err := os.ReadDir(s.path)
	files = slices.DeleteFunc(files, func(file fs.DirEntry) bool { return filepath.Ext(file.Name()) != ".mem" })
	if len(files) == 0 {
		return cmp.Or(err, damaged(s.path, errors.New("its log is missing")))
	}
	// The names are numbers, which outgrow their padding.
	s.log, err = slices.MaxFunc(files, func(a, b fs.DirEntry) int {
		return cmp.Or(cmp.Compare(len(a.Name()), len(b.Name())), cmp.Compare(a.Name(), b.Name()))
	}).Info()
	return err
}

// checkLog guards a write through a memory map, which is lost if the file has gone, and a fatal signal if it has shrunk.
func (s *Store) checkLog() error {
	if s.log == nil {
		return damaged(s.path, errors.New("its log is missing"))
	}
	path := filepath.Join(s.path, s.log.Name())
	now, err := os.Stat(path)
	if err == nil && (!os.SameFile(now, s.log) || now.Size() != s.log.Size()) {
		err = errors.New("it was cut short or replaced")
	}
	if err != nil {
		return damaged(path, err)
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
	s.closed = true
	if err := checkRoom(s.path); err != nil { // Closing writes a table. What was saved is in the log, as after a kill.
		return fmt.Errorf("closing the ledger in %s: %w", s.path, err)
	}
	return s.closeDatabase()
}

func (s *Store) closeDatabase() error {
	if s.db == nil {
		return nil
	}
	db := s.db
	s.db = nil
	if err := os.MkdirAll(s.path, 0o700); err != nil { // With nowhere to write its last table, Badger would try for ever.
		return err
	}
	return db.Close()
}
