package folder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/gimbal/gimbal/internal/base/backoff"
)

// ErrInUse says that another process has the folder's lock.
var ErrInUse = errors.New("in use by another peernode")

// Lock takes the folder for this process, waiting at most patience for another to let go. The lock ends with the process.
func (d Dir) Lock(ctx context.Context, patience time.Duration) (unlock func() error, err error) {
	if _, _, err := d.Key(); err != nil {
		return nil, err
	}
	return d.lock(ctx, patience)
}

// Create is Lock for a folder that may be new, and gives such a folder its key.
func (d Dir) Create(ctx context.Context, patience time.Duration) (unlock func() error, err error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the folder %s (%w); choose another", d, err)
	}
	if !d.Has(identityFile) && (d.Has(Manifest) || d.Has(Grant)) { // A new key would fit nothing else in it.
		return nil, d.Missing(identityFile)
	}
	if unlock, err = d.lock(ctx, patience); err != nil || d.Has(identityFile) {
		return unlock, err
	}
	if err := d.newKey(); err != nil {
		return nil, errors.Join(err, unlock())
	}
	return unlock, nil
}

func (d Dir) lock(ctx context.Context, patience time.Duration) (func() error, error) {
	return d.lockFile(ctx, d.Path(lockFile), patience)
}

func (d Dir) cannotLock(err error) error {
	return fmt.Errorf("cannot lock %s (%w); it must be writable by this user, on a disk with room", d, err)
}

func (d Dir) lockFile(ctx context.Context, path string, patience time.Duration) (func() error, error) {
	lock := flock.New(path)
	for deadline := time.Now().Add(patience); ; {
		switch locked, err := lock.TryLock(); {
		case err != nil:
			return nil, d.cannotLock(err)
		case locked:
			return lock.Unlock, nil
		case !time.Now().Before(deadline):
			return nil, fmt.Errorf("%s is %w; stop that one, or use another --dir", d, ErrInUse)
		case !backoff.Sleep(ctx, 20*time.Millisecond, nil):
			return nil, ctx.Err()
		}
	}
}

// InUse reports whether a process has the folder's lock. It shares the lock for a moment, which any Lock with patience outwaits.
func (d Dir) InUse() bool { return isLocked(d.Path(lockFile)) }

func isLocked(path string) bool {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	defer func() { _ = lock.Close() }()
	shared, err := lock.TryRLock()
	return err == nil && !shared
}
