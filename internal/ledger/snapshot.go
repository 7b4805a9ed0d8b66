package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/atomicfile"
	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/ledger/book"
	"github.com/gimbal/gimbal/internal/ledger/record"
	"github.com/gimbal/gimbal/internal/ledger/store"
)

const (
	snapshotVersion = 1
	// A larger ledger is rewritten less often, so that the bytes written each second stay about the same.
	snapshotRowsPerSecond = 4
	minSnapshotPause      = time.Second
	maxSnapshotPause      = 5 * time.Minute
)

// Snapshot is a copy of the ledger that commands can read while the service holds the database.
// It has clients' receipts, so it is private.
type Snapshot struct {
	Version  int              `json:"version"`
	Self     record.Statement `json:"self"`
	Debts    []book.Debt      `json:"debts"`
	Accounts []book.Account   `json:"accounts"`
	Records  []*record.Record `json:"records"`
}

// ReadSnapshot reads a data folder's snapshot, which is empty if the peer has never run.
func ReadSnapshot(dir string) (Snapshot, error) {
	path := store.SnapshotPath(dir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Snapshot{}, nil
	} else if err != nil {
		return Snapshot{}, err
	}
	var s Snapshot
	if err = json.Unmarshal(data, &s); err == nil && s.Version != snapshotVersion {
		return Snapshot{}, fmt.Errorf("%s has format %d and this peernode reads format %d; upgrade peernode", path, s.Version, snapshotVersion)
	}
	for _, r := range s.Records {
		if err == nil && !r.Shaped() {
			err = errors.New("a record is incomplete")
		}
	}
	if err != nil {
		return Snapshot{}, fmt.Errorf("%s is damaged (%w); start the peer, which writes it afresh", path, err)
	}
	return s, nil
}

func (s *Service) snapshot() Snapshot {
	s.mu.Lock()
	state := s.book.State()
	s.mu.Unlock()
	return Snapshot{Version: snapshotVersion, Self: s.signer.Statement, Debts: state.Debts, Accounts: state.Accounts, Records: s.public.board.Records()}
}

// snapshots keeps a folder's snapshot current.
type snapshots struct {
	path  string
	take  func() Snapshot
	stale atomic.Bool
}

func (s *snapshots) markStale() { s.stale.Store(true) }

func (s *snapshots) write(snapshot Snapshot) error {
	data, err := json.Marshal(snapshot)
	if err != nil {
		return err
	}
	return atomicfile.WriteUnsynced(s.path, data, 0o600)
}

// keep repeats a write that failed, since `ledger redeem` would otherwise go on using an old receipt.
func (s *snapshots) keep(ctx context.Context, log *slog.Logger) {
	var failure error
	for pause := minSnapshotPause; backoff.Sleep(ctx, pause, nil); {
		if pause = minSnapshotPause; !s.stale.Swap(false) && failure == nil {
			continue
		}
		snapshot, warned := s.take(), failure != nil
		if failure = s.write(snapshot); !warned {
			warn(ctx, log, "writing the snapshot", failure)
		}
		rows := len(snapshot.Debts) + len(snapshot.Accounts) + len(snapshot.Records)
		pause = min(max(minSnapshotPause, time.Duration(rows-smallLedger)*time.Second/snapshotRowsPerSecond), maxSnapshotPause)
	}
}
