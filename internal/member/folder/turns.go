package folder

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
)

// Several processes can use a client's folder. They take turns at its lock, and this directory has the empty files on whose locks they agree.
const turnsDir Name = "turns"

const (
	nextLock       = "next"
	writingLock    = "writing"
	presencePrefix = "process-"

	// A turn usually ends within moments of being asked for, but one that joins waits for the network.
	turnPatience = 30 * time.Second
)

func (d Dir) turnsPath(name string) string { return filepath.Join(d.Path(turnsDir), name) }

// Guard keeps a job to one of the folder's processes at a time, waiting at most patience for another to finish. The name must suit a file.
func (d Dir) Guard(ctx context.Context, job string, patience time.Duration) (unlock func() error, err error) {
	if err := os.Mkdir(d.Path(turnsDir), 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, d.cannotLock(err)
	}
	return d.lockFile(ctx, d.turnsPath(job), patience)
}

// TakeTurn calls lock, which is Lock or Create, and meanwhile shows the process that has the folder that it is wanted.
func (d Dir) TakeTurn(ctx context.Context, lock func(context.Context, time.Duration) (func() error, error)) (unlock func() error, err error) {
	if !d.Has(lockFile) {
		return lock(ctx, turnPatience)
	}
	// Whoever has just had a turn must pass here too, and so cannot take another first.
	leave, err := d.Guard(ctx, nextLock, turnPatience)
	if err != nil {
		return nil, err
	}
	defer func() { _ = leave() }()
	return lock(ctx, turnPatience)
}

// IsWanted reports whether another process waits in TakeTurn.
func (d Dir) IsWanted() bool { return isLocked(d.turnsPath(nextLock)) }

// A Presence marks a process that may know things which are not yet in the folder.
type Presence struct{ lock *flock.Flock }

// Arrive needs the folder's lock.
func (d Dir) Arrive() (Presence, error) {
	p := Presence{flock.New(d.turnsPath(presencePrefix + rand.Text()))}
	err := os.MkdirAll(d.Path(turnsDir), 0o700)
	if err == nil {
		err = p.lock.Lock()
	}
	if err != nil {
		return p, d.cannotLock(err)
	}
	return p, atomicfile.SyncDir(d.Path(turnsDir)) // It must outlast a power cut.
}

// Depart removes the mark.
func (p Presence) Depart() error {
	_ = p.lock.Unlock() // Windows removes no file that is open.
	if err := os.Remove(p.lock.Path()); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Abandon leaves the mark as a crash would.
func (p Presence) Abandon() error { return p.lock.Unlock() }

// Crashed returns the marks of the processes that have ended without departing. It needs the folder's lock.
func (d Dir) Crashed() (crashed []Presence) {
	files, _ := os.ReadDir(d.Path(turnsDir)) // The next look finds what this one cannot.
	for _, file := range files {
		if path := d.turnsPath(file.Name()); strings.HasPrefix(file.Name(), presencePrefix) && !isLocked(path) {
			crashed = append(crashed, Presence{flock.New(path)})
		}
	}
	return crashed
}

// writing runs write, which no other process does meanwhile.
func (d Dir) writing(write func() error) error {
	if !d.Has(turnsDir) {
		return write()
	}
	unlock, err := d.Guard(context.Background(), writingLock, turnPatience)
	if err != nil {
		return err
	}
	return errors.Join(write(), unlock())
}

// Update reads a JSON file that need not exist into value, calls change, and writes value back, losing no other process's change.
func (d Dir) Update(name Name, value any, change func()) error {
	return d.writing(func() error {
		if err := d.ReadIfPresent(name, value); err != nil {
			return err
		}
		change()
		return atomicfile.WriteJSON(d.Path(name), value)
	})
}
