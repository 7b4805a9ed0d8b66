package versions

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// Tend fetches the versions' pieces from other holders of the stage, and deletes what nothing wants, until ctx ends.
func (s *PieceStore) Tend(ctx context.Context, sponsors func() []peer.ID) {
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: time.Minute}
	for wait := time.Duration(0); backoff.Sleep(ctx, wait, s.wake); {
		s.Changed.Send()
		if err := s.sweep(); err != nil {
			s.Log.Warn("cannot delete old pieces", "error", err)
		}
		wait = time.Hour
		for _, piece := range s.own() {
			if s.has(piece) {
				continue
			} else if err := s.fetch(ctx, piece, sponsors()); err != nil {
				s.Log.Debug("cannot fetch a version's piece yet", "piece", piece.CID, "error", err)
				wait = min(wait, retry.Next())
			}
			s.Changed.Send()
		}
		if wait == time.Hour {
			retry.Reset()
		}
	}
}

// claim comes before the piece's file, so that no sweep takes it.
func (s *PieceStore) claim(claim Claim, piece manifest.Content) error {
	if err := claim.Run.Validate(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.wake.Send()
	next, err := s.runs.with(claim, piece, time.Now())
	if err != nil {
		return err
	}
	return s.setRuns(next)
}

func (s *PieceStore) setRuns(next runs) error {
	err := s.Dir.Write(folder.Runs, next)
	if err == nil {
		s.runs = next
	}
	return err
}

// settle ends the runs that have become versions, and stops sparing what is wanted. A version may come and go between two sweeps.
func (s *PieceStore) settle() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if left := s.runs.unfinished(s.Versions.Stored(), time.Now()); len(left) < len(s.runs) {
		if err := s.setRuns(left); err != nil {
			return err
		}
	}
	wanted := s.wanted() // An expired run's piece stays spared, since the run may have become a version meanwhile.
	maps.DeleteFunc(s.strays, func(name string, _ time.Time) bool { return isFileOf(name, wanted) })
	return nil
}

func (s *PieceStore) sweep() error {
	if err := s.settle(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	files, err := s.files()
	wanted := s.wanted()
	for _, file := range files {
		if !isFileOf(file.Name(), wanted) && time.Now().After(s.strays[file.Name()]) {
			err = errors.Join(err, os.Remove(filepath.Join(s.Dir.Path(folder.Pieces), file.Name())))
		}
	}
	return err
}

// isFileOf also knows the file of an unfinished download.
func isFileOf(name string, pieces []manifest.Content) bool {
	return slices.ContainsFunc(pieces, func(piece manifest.Content) bool { return strings.HasPrefix(name, piece.CID.String()) })
}

func (s *PieceStore) files() ([]fs.DirEntry, error) {
	files, err := os.ReadDir(s.Dir.Path(folder.Pieces))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return files, err
}
