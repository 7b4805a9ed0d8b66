// Package sharestore keeps a seat's shares, and the seeds of refreshes in progress, in a folder of plain files.
// Each is written once and then only removed, so that erasing needs no free space. docs/internals/refresh.md gives the format.
package sharestore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/transform/refresh"
)

// A share on trial is a temporary file, which a restart removes.
const trialName = "trial" + temporaryExt

// A Store has a folder to itself. Lend and Holdings are safe for concurrent use, and one goroutine at a time may call the rest.
type Store struct {
	dir   string
	seat  int
	bytes int64

	mu     sync.RWMutex
	shares map[refresh.Epoch]*mapped
	steps  map[refresh.Epoch]refresh.Step
	trial  *mapped
}

// Open loads the folder of a seat, from 1 to 3, whose share has so many bytes. It creates the folder if need be. It reads
// every file through, and removes and names those that are damaged or belong elsewhere, since other peers can replace them.
func Open(dir string, seat int, bytes int64) (_ *Store, damaged []string, err error) {
	s := &Store{dir: dir, seat: seat, bytes: bytes, shares: map[refresh.Epoch]*mapped{}, steps: map[refresh.Epoch]refresh.Step{}}
	if damaged, err = s.load(); err != nil {
		s.Close()
		return nil, nil, fmt.Errorf("opening shares: %w", err)
	}
	return s, damaged, nil
}

func (s *Store) load() (damaged []string, err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		switch filepath.Ext(file.Name()) {
		case temporaryExt:
			err = s.remove(file.Name())
		case shareExt, stepExt:
			if err = s.read(file.Name()); errors.Is(err, errDamaged) {
				damaged, err = append(damaged, file.Name()), s.remove(file.Name())
			}
		}
		if err != nil {
			return nil, err
		}
	}
	// A killed process may have renamed a file without syncing the folder, and entries will count on what is reported.
	return damaged, errors.Join(atomicfile.SyncDir(filepath.Dir(filepath.Clean(s.dir))), atomicfile.SyncDir(s.dir))
}

func (s *Store) read(name string) error {
	m, err := openMapped(filepath.Join(s.dir, name))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch isShare := m.Seat == s.seat && int64(len(m.body)) == s.bytes; {
	case isShare && name == trialName:
		s.trial = m
		return nil
	case isShare && name == fileName(m.epoch, shareExt):
		s.shares[m.epoch] = m
		return nil
	case name == fileName(m.epoch, stepExt) && len(m.body) == len(refresh.Seed{}):
		s.steps[m.epoch] = refresh.Step{Record: m.Record, Seed: refresh.Seed(m.body)}
	default:
		err = errDamaged
	}
	m.close()
	return err
}

// Lend returns the share of an epoch, which may be on trial. It is read-only, and valid until release is called.
// Erasing it waits for that.
func (s *Store) Lend(epoch refresh.Epoch) (share []byte, release func(), ok bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	m := s.shares[epoch]
	if m == nil && s.trial != nil && s.trial.epoch == epoch {
		m = s.trial
	}
	if m == nil {
		return nil, nil, false
	}
	m.borrowers.Add(1)
	return m.body, m.borrowers.Done, true
}

// Holdings lists what the folder has.
func (s *Store) Holdings() (h refresh.Holdings) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, epoch := range slices.SortedFunc(maps.Keys(s.shares), refresh.Epoch.Compare) {
		h.Shares = append(h.Shares, s.shares[epoch].share())
	}
	for _, epoch := range slices.SortedFunc(maps.Keys(s.steps), refresh.Epoch.Compare) {
		h.Steps = append(h.Steps, s.steps[epoch])
	}
	if s.trial != nil {
		h.Trial = new(s.trial.share())
	}
	return h
}

func (s *Store) save(name string, record refresh.Record, fill func(io.Writer) error) error {
	w, err := create(filepath.Join(s.dir, name), s.seat, record)
	if err != nil {
		return err
	}
	defer w.Discard()
	if err := fill(w); err != nil {
		return err
	}
	if err = w.Finish(); err == nil {
		err = s.read(name)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("saving %s: %w", name, err), s.remove(name))
	}
	return nil
}

// SaveStep saves a step.
func (s *Store) SaveStep(step refresh.Step) error {
	return s.save(fileName(step.Record.Epoch(), stepExt), step.Record, func(w io.Writer) error {
		_, err := w.Write(step.Seed[:])
		return err
	})
}

// Derive saves the share that fill makes from the share of record.From. If that one has been damaged since it was read, it
// is removed instead, so that the damage gets no good checksum.
func (s *Store) Derive(record refresh.Record, fill func(w io.Writer, from []byte) error) error {
	from := s.shares[record.From]
	if from == nil {
		return fmt.Errorf("there is no share of epoch %s", record.From)
	}
	if !from.isWhole() {
		return errors.Join(fmt.Errorf("the share of epoch %s: %w", record.From, errDamaged), s.RemoveShare(record.From))
	}
	return s.save(fileName(record.Epoch(), shareExt), record, func(w io.Writer) error { return fill(w, from.body) })
}

// SaveTrial replaces the share on trial with what fill writes.
func (s *Store) SaveTrial(record refresh.Record, fill func(io.Writer) error) error {
	if err := s.RemoveTrial(); err != nil {
		return err
	}
	return s.save(trialName, record, fill)
}

// KeepTrial makes the share on trial, which there must be, one like any other.
func (s *Store) KeepTrial() error {
	if err := os.Rename(filepath.Join(s.dir, trialName), filepath.Join(s.dir, fileName(s.trial.epoch, shareExt))); err != nil {
		return err
	}
	err := atomicfile.SyncDir(s.dir)
	s.mu.Lock()
	s.shares[s.trial.epoch], s.trial = s.trial, nil
	s.mu.Unlock()
	return err
}

// RemoveTrial erases the share on trial, if there is one.
func (s *Store) RemoveTrial() error {
	s.mu.Lock()
	m := s.trial
	s.trial = nil
	s.mu.Unlock()
	if m == nil {
		return nil
	}
	m.close()
	return s.remove(trialName)
}

// RemoveShare erases a share.
func (s *Store) RemoveShare(epoch refresh.Epoch) error {
	s.mu.Lock()
	m := s.shares[epoch]
	delete(s.shares, epoch)
	s.mu.Unlock()
	if m != nil {
		m.close()
	}
	return s.remove(fileName(epoch, shareExt))
}

// RemoveStep erases the step that leads to an epoch.
func (s *Store) RemoveStep(to refresh.Epoch) error {
	if err := s.remove(fileName(to, stepExt)); err != nil {
		return err
	}
	s.mu.Lock()
	delete(s.steps, to)
	s.mu.Unlock()
	return nil
}

func (s *Store) remove(name string) error {
	if err := os.Remove(filepath.Join(s.dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicfile.SyncDir(s.dir)
}

// Close waits for what has been lent, and lends no more.
func (s *Store) Close() {
	s.mu.Lock()
	shares, trial := s.shares, s.trial
	s.shares, s.steps, s.trial = nil, nil, nil
	s.mu.Unlock()
	for _, m := range shares {
		m.close()
	}
	if trial != nil {
		trial.close()
	}
}
