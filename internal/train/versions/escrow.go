package versions

import (
	"context"
	"errors"
	"os"
	"path"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/keyed"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
)

// An Escrow is the sealed copies at one holder. It is safe for concurrent use.
type Escrow struct {
	StoreConfig
	pieces *PieceStore
	// sealing is held while a piece is in memory.
	sealing sync.Mutex
	writing keyed.Lock[cid.Cid] // by piece

	mu     sync.Mutex
	copies copies
	spared map[cid.Cid]time.Time // by piece
}

// OpenEscrow reads the folder's copies, and answers the entries and the publisher.
func OpenEscrow(own *PieceStore) (*Escrow, error) {
	s := &Escrow{StoreConfig: own.StoreConfig, pieces: own, spared: map[cid.Cid]time.Time{}}
	if err := s.load(); err != nil {
		return nil, err
	}
	for _, c := range s.copies {
		s.spared[c.Piece] = time.Now().Add(grace)
	}
	s.Versions.Watch(s.settle)
	s.settle()
	s.serve()
	return s, nil
}

// load takes what either the list or its spare has, since sweep deletes every file that is not listed.
func (s *Escrow) load() error {
	var lists []copies
	for _, name := range []folder.Name{folder.Copies, folder.SpareCopies} {
		saved, err := folder.ReadOrSetAside(s.Dir, name, func(saved copies) (err error) {
			for _, c := range saved {
				err = errors.Join(err, s.check(c))
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, c := range saved {
			if !slices.ContainsFunc(s.copies, c.equals) {
				s.copies = append(s.copies, c)
			}
		}
		lists = append(lists, saved)
	}
	if !slices.EqualFunc(lists[0], lists[1], SealedCopy.equals) {
		return s.set(s.copies)
	}
	return nil
}

func (c SealedCopy) equals(other SealedCopy) bool { return reflect.DeepEqual(c, other) }

func copyFile(id cid.Cid) folder.Name {
	return folder.Name(path.Join(string(folder.Sealed), id.String()))
}

// check bounds what a stranger describes.
func (s *Escrow) check(c SealedCopy) error {
	m := s.Self.Manifest
	if !c.Piece.Defined() || !m.InRing(c.Sealer.Stage) || c.Sealer.ID == "" || c.Sealer.Invite == "" || len(c.Sealer.Operator) > 256 || c.Sealed.Validate() != nil ||
		c.Sealed.Bytes > train.PieceBytes(m.Config, m.Stages[c.Sealer.Stage].Layers, train.MaxRank, true)+sealOverhead {
		return wire.Refuse(wire.Invalid, "a sealed copy does not fit its stage")
	}
	return nil
}

func (s *Escrow) list() copies {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.copies
}

// Find returns the file of a sealed copy or of a piece, if it is here.
func (s *Escrow) Find(id cid.Cid) (transfer.File, bool) {
	if file, found := s.pieces.Find(id); found { // First, so that no copy that borrows a piece's CID can hide it.
		return file, true
	}
	for _, c := range s.list() {
		if c.Sealed.CID == id {
			return transfer.File{Name: copyFile(id), Content: c.Sealed, Sealed: true}, true
		}
	}
	return transfer.File{}, false
}

// sealOwn returns this holder's copy of one of its pieces. It fails if the piece is lost, even if the copy is not.
func (s *Escrow) sealOwn(ctx context.Context, piece cid.Cid) (SealedCopy, error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	key := s.Versions.RecoveryKey()
	unpublished := !s.wanted()[piece] // If the piece is then found, a run holds it.
	if _, found := s.pieces.Find(piece); !found || key == nil {
		return SealedCopy{}, wire.Refuse(wire.Unavailable, "this holder of stage %d lacks that piece, or the recovery key", s.Self.Stage)
	}
	data, err := s.pieces.Read(piece)
	if err != nil {
		return SealedCopy{}, wire.Refuse(wire.Unavailable, "%v", err)
	}
	for _, c := range s.list().of(s.Self.Stage, piece) {
		if c.Sealer.ID == s.Self.ID && s.isSound(c) {
			return c, nil
		}
	}
	if data, err = seal(key, s.Self.Stage, piece, data); err != nil {
		return SealedCopy{}, err
	}
	c := SealedCopy{Piece: piece, Sealer: sealerOf(s.Self.Member), Sealed: manifest.DescribeBytes(data)}
	return c, s.add(ctx, c, unpublished, func(path string) error { return atomicfile.Write(path, data, 0o600) })
}

// fetch gets a copy from a peer, unless it is not wanted.
func (s *Escrow) fetch(ctx context.Context, c SealedCopy, unpublished bool, from peer.ID) error {
	return s.add(ctx, c, unpublished, func(path string) error {
		return download(ctx, &transfer.Download{Host: s.Host, Path: path, Content: c.Sealed, Credential: s.Members.OwnCredential}, from)
	})
}

// add makes the file of a copy that is wanted, and then lists it. A piece gains one copy at a time.
// Only the copy of an unpublished version is spared: any other that no version wants has come after its version's removal.
func (s *Escrow) add(ctx context.Context, c SealedCopy, unpublished bool, create func(path string) error) error {
	if err := s.check(c); err != nil {
		return err
	}
	done, err := s.writing.Acquire(ctx, c.Piece)
	if err != nil {
		return err
	}
	defer done()
	if !s.list().wants(c.Piece, c.Sealer, s.Members.Revoked) {
		return nil
	}
	if !unpublished && !s.wanted()[c.Piece] {
		return wire.Refuse(wire.Unavailable, "that version has been removed, or has not reached this peer yet")
	}
	if _, taken := s.Find(c.Sealed.CID); taken {
		return wire.Refuse(wire.Invalid, "a sealed copy has the name of another file")
	}
	if err := os.MkdirAll(s.Dir.Path(folder.Sealed), 0o700); err != nil {
		return err
	}
	if err := create(s.Dir.Path(copyFile(c.Sealed.CID))); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if unpublished && !s.wanted()[c.Piece] {
		s.spared[c.Piece] = time.Now().Add(grace)
	}
	return s.set(s.copies.with(c, s.Members.Revoked))
}

// set runs under mu.
func (s *Escrow) set(next copies) error {
	for _, name := range []folder.Name{folder.SpareCopies, folder.Copies} {
		if err := s.Dir.Write(name, next); err != nil {
			return err
		}
	}
	s.copies = next
	return nil
}

// isSound reads a copy's file. One that is damaged or gone is forgotten, so that it is made again.
func (s *Escrow) isSound(c SealedCopy) bool {
	if transfer.Check(s.Dir.Path(copyFile(c.Sealed.CID)), c.Sealed) == nil {
		return true
	}
	s.Log.Warn("a sealed copy is damaged or missing; it will be made again", "stage", c.Sealer.Stage)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.copies = slices.DeleteFunc(slices.Clone(s.copies), c.equals)
	return false
}
