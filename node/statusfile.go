package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/atomicfile"
	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/rig"
)

// A running peer rewrites its status file every statusPeriod. One that has not for statusDead is not running.
const (
	statusPeriod = 500 * time.Millisecond
	statusDead   = 3 * time.Second
)

func (n *Node) saveStatus(s Status) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return errors.Join(atomicfile.WriteUnsynced(n.dir.Path(folder.Status), data, 0o600), n.host.Book.Save())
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

// ReadStatus describes the peer in a folder, running or not. It never takes the folder's lock.
// Just after a peer has been killed, it takes up to three seconds to be sure.
func ReadStatus(ctx context.Context, dir string) (Status, error) {
	self, err := folder.Dir(dir).Membership()
	if err != nil {
		return Status{}, err
	}
	if self.IsClient() {
		return Status{}, fmt.Errorf("%s is a client's folder, and has no peer to report on; `peernode ledger` shows its balance", dir)
	}
	stopped := stoppedStatus(self)
	if folder.Dir(dir).IsRetired() {
		stopped.Why = folder.ErrRetired.Error()
		return stopped, nil
	}
	for {
		s, err := loadStatus(folder.Dir(dir))
		switch age := time.Since(s.Updated).Abs(); {
		case errors.Is(err, fs.ErrNotExist):
			return stopped, nil
		case err != nil, !s.Running, age < statusPeriod*5/4:
			return s, err
		case age > statusDead:
			s.Why = stopped.Why
			return s.stopped(), nil
		}
		if !backoff.Sleep(ctx, statusPeriod/10, nil) {
			return Status{}, ctx.Err()
		}
	}
}

// loadStatus takes an empty file for none: the file is never synced, so a power cut can leave it empty.
func loadStatus(dir folder.Dir) (s Status, err error) {
	if info, err := os.Stat(dir.Path(folder.Status)); err == nil && info.Size() == 0 {
		return s, fs.ErrNotExist
	}
	err = dir.Read(folder.Status, &s)
	return s, err
}
