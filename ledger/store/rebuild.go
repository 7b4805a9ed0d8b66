package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

var errUnfinished = errors.New("it is missing or unfinished")

// AsidePath is where the last damaged database is kept.
func AsidePath(dir string) string { return databasePath(dir) + ".damaged" }

// Read returns the rows in a data folder's database, and an error if some may be missing. It changes nothing,
// and the peer may be running. reached is the Version in the snapshot.
func Read(dir string, reached uint64) (Rows, error) {
	const looks, pause = 3, 50 * time.Millisecond
	for look := 1; ; look++ {
		in := inspect(databasePath(dir), reached)
		rows := in.decode()
		if rows.format == nil && hasRun(dir) {
			in.note("", errUnfinished)
		}
		// A running peer may have been in the middle of a write or a compaction.
		if err := cmp.Or(in.failure, in.damage); err == nil || look == looks {
			return rows, err
		}
		time.Sleep(pause)
	}
}

// salvage merges copies of the ledger, the best first.
func salvage(copies ...Rows) (rows Rows) {
	var states []book.State
	for _, c := range copies {
		states, rows.Payout = append(states, c.State), cmp.Or(rows.Payout, c.Payout)
		rows.Records = append(rows.Records, c.Records...)
	}
	rows.State = book.Salvage(states...)
	// Of the rows with one key, the last to be saved stands.
	slices.SortStableFunc(rows.Records, func(a, b *record.Record) int {
		first, second := a.Rank(), b.Rank()
		return bytes.Compare(first[:], second[:])
	})
	return rows
}

// Rebuild sets the database aside, and makes a new one with these rows. Call it when Save returns ErrDamaged.
func (s *Store) Rebuild(rows Rows) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	if err := checkRoom(s.dir); err != nil {
		return fmt.Errorf("rebuilding the ledger in %s: %w", s.path, err)
	}
	_ = s.closeDatabase() // What it says of a damaged database is no news.
	err := s.setAside()
	if err == nil {
		err = s.create(rows)
	}
	if err != nil {
		return fmt.Errorf("rebuilding the ledger in %s: %w", s.path, err)
	}
	s.damage = nil
	return nil
}

func (s *Store) setAside() error {
	if _, err := os.Lstat(s.path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.RemoveAll(AsidePath(s.dir)); err != nil {
		return err
	}
	if err := os.Rename(s.path, AsidePath(s.dir)); err != nil {
		return err
	}
	return atomicfile.SyncDir(ledgerPath(s.dir))
}

// create writes the format last, so that a database without one is known to be unfinished.
func (s *Store) create(rows Rows) error {
	if err := s.openDatabase(); err != nil {
		return err
	}
	if err := s.write(rows); err != nil {
		return err
	}
	return s.write(Rows{format: &s.format})
}
