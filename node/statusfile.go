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
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/revisions"
)

const (
	// A running peer looks at its status every statusPeriod. One that does not answer within statusPatience, which allows for
	// its wait for silent peers, is taken for hung.
	statusPeriod   = 500 * time.Millisecond
	statusPatience = 6 * time.Second
	// While a page shows its status, a peer sounds the others this often.
	watchedPeriod = 3 * time.Second
	// The file ends in this many spaces, into which it can grow on a full disk.
	statusSlack = 2048
)

// A statusFile is written only when the status changes, or when a reader asks for a fresh one by touching the file.
// So an idle peer spares its disk, and asking needs no room on it.
type statusFile struct {
	path     string
	written  Status    // without its measurements
	modified time.Time // the file's time after that write
	err      error     // of the last attempt to replace the file
}

// asked reports whether a reader has touched the file since it was written.
func (f *statusFile) asked() bool {
	info, err := os.Stat(f.path)
	return err == nil && !info.ModTime().Equal(f.modified)
}

// update writes the status if that is due, and returns the error of the last write.
func (f *statusFile) update(s Status) error {
	steady := s.withoutMeasurements()
	if info, err := os.Stat(f.path); err == nil && info.ModTime().Equal(f.modified) && reflect.DeepEqual(steady, f.written) {
		return f.err
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if f.err = atomicfile.WriteUnsynced(f.path, pad(data, len(data)+statusSlack), 0o600); f.err != nil && overwrite(f.path, data) != nil {
		return f.err // ReadStatus can still tell from the folder's lock that the peer runs.
	}
	if info, err := os.Stat(f.path); err == nil {
		f.written, f.modified = steady, info.ModTime()
	}
	return f.err
}

// withoutMeasurements leaves out what differs from one moment to the next in an idle peer.
func (s Status) withoutMeasurements() Status {
	s.Updated, s.Sounded, s.Speed, s.Links, s.Holders = time.Time{}, time.Time{}, 0, slices.Clone(s.Links), slices.Clone(s.Holders)
	for i := range s.Links {
		s.Links[i].PeriodSeconds, s.Links[i].RTTSeconds = 0, 0
	}
	for i := range s.Holders {
		s.Holders[i].Speed = 0
	}
	return s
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

// keepStatus keeps the status file and the address book current, and logs and acts on what has changed in the status.
func (n *Node) keepStatus(file *statusFile) {
	// Most reasons pass within moments of a start, so only those that last are logged.
	const lasting = 4
	var last Status
	var logged string
	var same int
	var diskErr error
	var sounded time.Time
	for ok := true; ok; {
		ok = backoff.Sleep(n.ctx, cmp.Or(n.config.Hooks.StatusPeriod, statusPeriod), nil)
		if ok && (file.asked() || time.Since(sounded) > watchedPeriod && n.watched.Swap(false)) {
			n.sound()
			sounded = time.Now().UTC()
		}
		s := n.Status()
		s.Sounded = sounded
		if same++; s.Why != last.Why {
			same = 0
		}
		switch {
		case !s.Running:
		case s.Serving && !last.Serving:
			logged = ""
			n.config.Log.Info("serving", "stage", cmp.Or(s.Seat, strconv.Itoa(s.Stage)))
		case !s.Serving && same == lasting && s.Why != logged && !s.Passing:
			logged = s.Why
			n.config.Log.Warn("not serving: " + s.Why)
		}
		if last.Running && !slices.Equal(s.Addrs, last.Addrs) {
			n.directory.Refresh()
		}
		err := errors.Join(file.update(s), n.host.Book.Save())
		if err != nil && diskErr == nil {
			n.config.Log.Warn("cannot write to the data folder; free some disk space", "error", err)
		}
		last, diskErr = s, err
	}
}

// sound finds out which of the peers that this one counts on have died without a word.
func (n *Node) sound() {
	var all sync.WaitGroup
	defer all.Wait()
	parts := n.parts()
	if parts.links != nil {
		all.Go(parts.links.Sound)
	}
	if parts.entry != nil {
		parts.entry.Sound()
	} else if n.holder != nil {
		n.holder.Sound(n.ctx)
	}
}

// Watch says that somebody is reading Status, so that it shows silent peers within seconds. It does not wait.
func (n *Node) Watch() { n.watched.Store(true) }

// ReadStatus describes the peer in a folder, running or not. It never keeps a peer from starting.
// It asks a running peer for a status made after the call, which takes up to half a second, two more if a neighbour is silent, and six if the peer hangs.
func ReadStatus(ctx context.Context, dir string) (Status, error) {
	self, err := folder.Dir(dir).Membership()
	if err != nil {
		return Status{}, err
	}
	if self.IsClient() {
		return Status{}, fmt.Errorf("%s is a client's folder, and has no peer to report on; `peernode ledger --dir %[1]s` shows its balance", dir)
	}
	stopped := stoppedStatus(self, revisions.InForce(folder.Dir(dir), self.Manifest))
	if folder.Dir(dir).IsRetired() {
		stopped.Why = folder.ErrRetired.Error()
		return stopped, nil
	}
	var askErr error
	for began := time.Now(); ; {
		s, err := loadStatus(folder.Dir(dir))
		switch waited := time.Since(began); {
		case err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, folder.ErrDamaged):
			return s, err
		case s.Running && s.Sounded.After(began) && time.Until(s.Sounded) < statusPeriod:
			return s, nil
		case !folder.Dir(dir).InUse():
			if err != nil {
				return stopped, nil
			} else if s.Running {
				s.Why = stopped.Why
			}
			return s.stopped(), nil
		case s.Running && waited < statusPatience:
			askErr = os.Chtimes(folder.Dir(dir).Path(folder.Status), time.Time{}, time.Now())
		case s.Running && askErr != nil:
			s.Warnings = append(s.Warnings, fmt.Sprintf("this status is %s old, and the peer cannot be asked for a newer one (%v); "+
				"run this as the peer's user, and see whether its folder is read-only", time.Since(s.Updated).Round(time.Second), askErr))
			return s, nil
		case errors.Is(err, folder.ErrDamaged) && waited < 2*statusPeriod: // It is being overwritten, or is about to be replaced.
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
