package hub

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/model"
)

const (
	lockPoll    = 200 * time.Millisecond
	maxLockWait = 6 * time.Hour
)

// job brings one snapshot into the cache.
type job struct {
	*remote
	store cache
}

// A Rejection is a model's own fault, found before its weights were fetched.
type Rejection struct{ error }

func (j job) report(file remoteFile, done, total int64) {
	j.progress("downloading "+file.name, done, total)
}

func download(ctx context.Context, s settings, m repo, progress Progress, checks []Check) (dir string, err error) {
	err = withJob(ctx, s, m, progress, func(j job) error {
		err := j.run(ctx, checks)
		if err == nil {
			dir = j.snapshot()
		}
		return err
	})
	return dir, err
}

// withJob does some work on a model, and says what to do if it fails.
func withJob(ctx context.Context, s settings, m repo, progress Progress, work func(job) error) error {
	client, err := newClient(s, progress)
	if err != nil {
		return err
	}
	defer client.http.CloseIdleConnections()
	err = work(job{&remote{client: client, repo: m}, newCache(s.cache, m)})
	if rejected, ok := errors.AsType[Rejection](err); ok {
		return rejected.error
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, new(*os.PathError)):
		return fmt.Errorf("cannot save %s (%w): make room in the cache, or set HF_HUB_CACHE to a folder that you can write to", m, err)
	}
	return client.explain(m, err)
}

func (j job) snapshot() string { return j.store.path("snapshots", j.commit) }

// start pins the commit, and makes its folders.
func (j job) start(ctx context.Context) error {
	if err := j.resolve(ctx); err != nil {
		return err
	}
	for _, dir := range []string{j.snapshot(), j.store.path("blobs"), j.store.locks} {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	}
	return nil
}

// run fetches the weights last, so that a snapshot which has them has everything, and none are fetched for a model that is refused.
func (j job) run(ctx context.Context, checks []Check) error {
	if err := j.start(ctx); err != nil {
		return err
	}
	if err := j.require(ctx, configFile); err != nil {
		return err
	}
	config, err := model.ReadConfig(j.snapshot())
	if err != nil {
		return Rejection{err}
	}
	for _, name := range append(optionalFiles(), toolTemplateFile) {
		err := j.get(ctx, name)
		if errors.Is(err, errAbsent) {
			err = j.store.write("", ".no_exist", j.commit, name)
		}
		if err != nil {
			return err
		}
	}
	if err := j.require(ctx, tokenizerFile); err != nil {
		return err
	}
	for _, check := range checks {
		if err := check(j.snapshot(), config); err != nil {
			return Rejection{err}
		}
	}
	if err := j.getWeights(ctx); err != nil || j.store.revision == j.commit {
		return err
	}
	return j.store.write(j.commit, "refs", j.store.revision)
}

// require fetches none of the files unless all of them exist.
func (j job) require(ctx context.Context, names ...string) (err error) {
	files := make([]remoteFile, len(names))
	for i, name := range names {
		if files[i], err = j.describe(ctx, name); errors.Is(err, errAbsent) {
			return fmt.Errorf("it has no %s: choose a model that does, or download a GGUF file and give its path", name)
		} else if err != nil {
			return err
		}
	}
	for _, file := range files {
		if err := j.save(ctx, file); err != nil {
			return err
		}
	}
	return nil
}

func (j job) getWeights(ctx context.Context) error {
	if err := j.get(ctx, weightsFile); !errors.Is(err, errAbsent) {
		return err
	}
	if err := j.get(ctx, indexFile); errors.Is(err, errAbsent) {
		return errors.New("it has no safetensors weights: choose a model that does, or convert it with transformers' save_pretrained")
	} else if err != nil {
		return err
	}
	names, err := weightFiles(j.snapshot())
	if err != nil {
		return err
	}
	return j.require(ctx, names...)
}

func (j job) get(ctx context.Context, name string) error {
	file, err := j.describe(ctx, name)
	if err != nil {
		return err
	}
	return j.save(ctx, file)
}

// save puts one checked file in the snapshot.
func (j job) save(ctx context.Context, file remoteFile) error {
	name := file.name
	if file.size > file.limit() {
		return fmt.Errorf("%s has %d bytes, over the limit of %d", name, file.size, file.limit())
	}
	key := file.hash
	if key == "" {
		key = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, j.commit, name, file.size, file.etag)))
	}
	partial := j.store.path("blobs", key+".incomplete")
	lock := flock.New(filepath.Join(j.store.locks, key+".lock"), flock.SetPermissions(0o664))
	if err := j.await(ctx, lock, file, partial); err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := file.verify(filepath.Join(j.snapshot(), name)); err == nil {
		return nil
	}
	blob, err := file.verify(j.store.path("blobs", key)) // another revision may have it
	if err != nil {
		if blob, err = j.transfer(ctx, file, partial); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := os.Rename(partial, j.store.path("blobs", blob)); err != nil {
			return err
		}
	}
	return j.store.link(blob, j.commit, name)
}

// await takes the lock that Python takes, showing the progress of whoever holds it.
func (j job) await(ctx context.Context, lock *flock.Flock, file remoteFile, partial string) error {
	for start := time.Now(); time.Since(start) < maxLockWait; {
		if locked, err := lock.TryLock(); locked || err != nil {
			return err
		}
		j.report(file, sizeOf(partial), max(file.size, 0))
		if !backoff.Sleep(ctx, lockPoll, nil) {
			return ctx.Err()
		}
	}
	return fmt.Errorf("another program has held %s for %v: stop it and try again", lock.Path(), maxLockWait)
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
