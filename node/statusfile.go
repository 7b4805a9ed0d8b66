package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/rig"
)

const (
	// A running peer rewrites its status file every statusPeriod. After statusStale, the file no longer speaks for it.
	statusPeriod = 500 * time.Millisecond
	statusStale  = 3 * time.Second
	// The file ends in this many spaces, into which it can grow on a full disk.
	statusSlack = 2048
)

func (n *Node) saveStatus(s Status) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	path := n.dir.Path(folder.Status)
	if err = atomicfile.WriteUnsynced(path, pad(data, len(data)+statusSlack), 0o600); err != nil {
		_ = overwrite(path, data) // If that fails too, ReadStatus has the lock to go by.
	}
	return errors.Join(err, n.host.Book.Save())
}

func pad(data []byte, size int) []byte {
	return append(slices.Clip(data), bytes.Repeat([]byte{' '}, max(size-len(data), 0))...)
}

// overwrite needs no new blocks on most file systems. A reader may see it half done.
func overwrite(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil {
		_, err = file.Write(pad(data, int(info.Size())))
	}
	return errors.Join(err, file.Close())
}

// keepStatus rewrites the status file, and logs and acts on what has changed in it.
func (n *Node) keepStatus() {
	// Most reasons pass within moments of a start, so only those that last are logged.
	const lasting = 4
	var last Status
	var logged string
	var same int
	var diskErr error
	for ok := true; ok; {
		ok = backoff.Sleep(n.ctx, cmp.Or(rig.From(n.ctx).StatusPeriod, statusPeriod), nil)
		if n.members.Revoked(n.self.Member) {
			n.stop(custody.ErrRevoked)
		}
		s := n.Status()
		if same++; s.Why != last.Why {
			same = 0
		}
		switch {
		case !s.Running:
		case s.Serving && !last.Serving:
			logged = ""
			n.config.Log.Info("serving", "stage", s.Stage)
		case !s.Serving && same == lasting && s.Why != logged && !s.Passing:
			logged = s.Why
			n.config.Log.Warn("not serving: " + s.Why)
		}
		if last.Running && !slices.Equal(s.Addrs, last.Addrs) {
			n.directory.Refresh()
		}
		err := n.saveStatus(s)
		if err != nil && diskErr == nil {
			n.config.Log.Warn("cannot write to the data folder; free some disk space", "error", err)
		}
		last, diskErr = s, err
	}
}

// ReadStatus describes the peer in a folder, running or not. It never keeps a peer from starting.
// If a running peer's status is overdue, it waits up to three seconds for the next.
func ReadStatus(ctx context.Context, dir string) (Status, error) {
	self, err := folder.Dir(dir).Membership()
	if err != nil {
		return Status{}, err
	}
	if self.IsClient() {
		return Status{}, fmt.Errorf("%s is a client's folder, and has no peer to report on; `peernode ledger --dir %[1]s` shows its balance", dir)
	}
	stopped := stoppedStatus(self)
	if folder.Dir(dir).IsRetired() {
		stopped.Why = folder.ErrRetired.Error()
		return stopped, nil
	}
	for began := time.Now(); ; {
		s, err := loadStatus(folder.Dir(dir))
		switch age := time.Since(s.Updated).Abs(); {
		case err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, folder.ErrDamaged):
			return s, err
		case s.Running && age < statusPeriod*5/4:
			return s, nil
		case !folder.Dir(dir).InUse():
			if err != nil {
				return stopped, nil
			} else if s.Running {
				s.Why = stopped.Why
			}
			return s.stopped(), nil
		case s.Running && age <= statusStale, errors.Is(err, folder.ErrDamaged) && time.Since(began) < statusPeriod:
		default:
			return silentStatus(folder.Dir(dir), stopped, s), nil
		}
		if !backoff.Sleep(ctx, statusPeriod/10, nil) {
			return Status{}, ctx.Err()
		}
	}
}

// silentStatus describes a peer that has its folder's lock, and no current status.
func silentStatus(dir folder.Dir, s, last Status) Status {
	switch s.Running = true; {
	case dir.IsFull() && last.Running:
		s.Why = "it is running, but cannot say how it fares, since " + diskFull
	case dir.IsFull():
		s.Why = awaitsSpace
	case last.Running:
		s.Why = fmt.Sprintf("it is running, but has written no status for %s; see its log, and whether it is suspended or its folder is read-only", time.Since(last.Updated).Round(time.Second))
	default:
		s.Why, s.Passing = "it is starting or stopping", true
	}
	return s
}

// loadStatus returns the zero Status with any error. The file is never synced, so a power cut can damage it.
func loadStatus(dir folder.Dir) (s Status, err error) {
	if err = dir.Read(folder.Status, &s); err != nil {
		return Status{}, err
	}
	return s, nil
}
