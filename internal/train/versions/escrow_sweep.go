package versions

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/member/folder"
)

// A file is spared this long while no version is known to want it: its tuner is about to publish, or this peer has lost its list of versions.
const grace = 24 * time.Hour

func (s *Escrow) wanted() map[cid.Cid]bool {
	wanted := map[cid.Cid]bool{}
	for _, v := range s.Versions.Stored() {
		for _, piece := range v.Pieces {
			wanted[piece.CID] = true
		}
	}
	return wanted
}

// settle stops sparing what a version wants, so that it goes with that version. A version may come and go between two sweeps.
func (s *Escrow) settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := s.wanted()
	maps.DeleteFunc(s.spared, func(piece cid.Cid, _ time.Time) bool { return wanted[piece] })
}

// sweep deletes what no version wants, but for the newest of what is spared.
func (s *Escrow) sweep() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := s.wanted()
	var left copies
	room := MaxKept * len(s.Self.Manifest.Stages)
	for _, c := range slices.Backward(s.copies) {
		if !wanted[c.Piece] {
			if room--; room < 0 || time.Now().After(s.spared[c.Piece]) {
				delete(s.spared, c.Piece)
				continue
			}
		}
		left = slices.Insert(left, 0, c)
	}
	if len(left) < len(s.copies) {
		if err := s.set(left); err != nil {
			return err
		}
	}
	if s.writing.Busy() { // Its file is not listed yet.
		return nil
	}
	files, err := os.ReadDir(s.Dir.Path(folder.Sealed))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if !slices.ContainsFunc(left, func(c SealedCopy) bool { return file.Name() == c.Sealed.CID.String() }) {
			err = errors.Join(err, os.Remove(filepath.Join(s.Dir.Path(folder.Sealed), file.Name())))
		}
	}
	return err
}
