package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/ledger/store"
)

const (
	snapshotVersion = 1
	// A larger ledger is rewritten less often, so that the bytes written each second stay about the same.
	snapshotRowsPerSecond = 4
	minSnapshotPause      = time.Second
	maxSnapshotPause      = 5 * time.Minute
)

// Snapshot is a copy of the ledger that commands can read while the service holds the database, and from which a damaged one is rebuilt.
// It has clients' receipts, so it is private.
type Snapshot struct {
	Version int `json:"version"`
	// Saved is the database's version when the copy was made.
	Saved    uint64           `json:"saved"`
	Self     record.Statement `json:"self"`
	Debts    []book.Debt      `json:"debts"`
	Accounts []book.Account   `json:"accounts"`
	Records  []*record.Record `json:"records"`
}

// ReadSnapshot reads a data folder's snapshot, which is empty if the peer has never run.
// If the file is damaged or missing, it reads the database instead.
func ReadSnapshot(dir string) (Snapshot, error) {
	s, err := readSnapshotFile(dir)
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, store.ErrDamaged) {
		return s, err
	}
	rows, err := store.Read(dir, 0)
	if err != nil {
		return Snapshot{}, fmt.Errorf("%w; start the peer, which rebuilds its ledger", err)
	}
	return Snapshot{Self: record.Statement{Payout: rows.Payout}, Debts: rows.Debts, Accounts: rows.Accounts, Records: rows.Records}, nil
}

func readSnapshotFile(dir string) (Snapshot, error) {
	path := store.SnapshotPath(dir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return Snapshot{}, err
	}
	var s Snapshot
	if err == nil {
		err = store.UnmarshalChecked(data, &s)
	}
	switch {
	case err != nil:
	case s.Version > snapshotVersion:
		return Snapshot{}, fmt.Errorf("%s has format %d and this peernode reads format %d; upgrade peernode", path, s.Version, snapshotVersion)
	case s.Version != snapshotVersion || slices.ContainsFunc(s.Records, func(r *record.Record) bool { return !r.Shaped() }):
		err = errors.New("it is incomplete")
	default:
		return s, nil
	}
	return Snapshot{}, fmt.Errorf("%s %w (%w)", path, store.ErrDamaged, err)
}

func (s Snapshot) rows() store.Rows {
	rows := store.Rows{State: book.State{Debts: s.Debts, Accounts: s.Accounts}, Records: s.Records, Version: s.Saved}
	if s.Self.Payout != s.Self.Address {
		rows.Payout = s.Self.Payout
	}
	return rows
}

func (s *Service) snapshot() Snapshot {
	saved := s.store.Version()
	s.mu.Lock()
	state := s.book.State()
	s.mu.Unlock()
	return Snapshot{Version: snapshotVersion, Saved: saved, Self: s.signer.Statement, Debts: state.Debts, Accounts: state.Accounts, Records: s.public.board.Records()}
}

// snapshots keeps a folder's snapshot current.
type snapshots struct {
	path    string
	take    func() Snapshot
	stale   atomic.Bool
	writing sync.Mutex
}

func (s *snapshots) markStale() { s.stale.Store(true) }

// write returns the number of rows.
func (s *snapshots) write() (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	snapshot := s.take()
	data, err := store.MarshalChecked(snapshot)
	if err == nil {
		err = atomicfile.WriteUnsynced(s.path, data, 0o600)
	}
	return len(snapshot.Debts) + len(snapshot.Accounts) + len(snapshot.Records), err
}

func (s *snapshots) writeNow() error {
	_, err := s.write()
	return err
}

// keep repeats a write that failed, since `ledger redeem` would otherwise go on using an old receipt.
func (s *snapshots) keep(ctx context.Context, log *slog.Logger) {
	var failure error
	for pause := minSnapshotPause; backoff.Sleep(ctx, pause, nil); {
		if pause = minSnapshotPause; !s.stale.Swap(false) && failure == nil {
			continue
		}
		rows, err := s.write()
		if failure == nil {
			warn(ctx, log, "writing the snapshot", err)
		}
		failure = err
		pause = min(max(minSnapshotPause, time.Duration(rows-smallLedger)*time.Second/snapshotRowsPerSecond), maxSnapshotPause)
	}
}
