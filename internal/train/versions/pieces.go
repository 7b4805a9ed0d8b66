package versions

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/keyed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// StoreConfig describes a store. Every field is required.
type StoreConfig struct {
	Dir     folder.Dir
	Self    folder.Membership
	Host    *p2p.Host
	Members *roster.Roster
	// Admits says whose pieces may be taken. An adapter of a stranger's choosing would let it look into the stage.
	Admits   func(stage int, id peer.ID) bool
	Versions *Catalogue
	Log      *slog.Logger
}

// A PieceStore is safe for concurrent use. A piece is a file named by its CID, and stays while a version or a run wants it.
type PieceStore struct {
	StoreConfig
	// Changed is nudged when what Complete returns may have changed. It is for one listener.
	Changed backoff.Nudge
	wake    backoff.Nudge
	writing keyed.Lock[cid.Cid]

	mu   sync.Mutex
	runs runs
	// strays spares the files found at the start for a while: a peer that has lost its list of versions may have their only pieces.
	strays map[string]time.Time
}

// OpenPieces reads the folder's runs, and answers the entries.
func OpenPieces(c StoreConfig) (*PieceStore, error) {
	s := &PieceStore{StoreConfig: c, Changed: backoff.NewNudge(), wake: backoff.NewNudge(), strays: map[string]time.Time{}}
	var err error
	// A run that goes on claims its pieces again.
	if s.runs, err = folder.ReadOrSetAside(c.Dir, folder.Runs, func(runs) error { return nil }); err != nil {
		return nil, err
	}
	files, err := s.files()
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		s.strays[file.Name()] = time.Now().Add(grace)
	}
	settle := func() {
		_ = s.settle() // The sweep tries again, and logs a failure.
		s.wake.Send()
	}
	c.Versions.Watch(settle)
	settle()
	c.Members.Watch(s.Changed.Send) // A revocation may stop a version.
	holdCall.Serve(c.Host, c.Members.Guard("entries", custody.Member.IsEntry), s.answerHold)
	return s, nil
}

func pieceFile(id cid.Cid) folder.Name {
	return folder.Name(path.Join(string(folder.Pieces), id.String()))
}

// WritePiece puts a piece in the folder of a peer that has not started.
func WritePiece(dir folder.Dir, data []byte) error {
	if err := os.MkdirAll(dir.Path(folder.Pieces), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(dir.Path(pieceFile(manifest.DescribeBytes(data).CID)), data, 0o600)
}

func (s *PieceStore) has(piece manifest.Content) bool { return s.Dir.Has(pieceFile(piece.CID)) }

// own returns the stage's piece of each stored version. A seat has none.
func (s *PieceStore) own() (pieces []manifest.Content) {
	for _, v := range s.Versions.Stored() {
		if s.Self.Manifest.InRing(s.Self.Stage) {
			pieces = append(pieces, v.Pieces[s.Self.Stage])
		}
	}
	return pieces
}

// wanted runs under mu.
func (s *PieceStore) wanted() []manifest.Content {
	pieces := s.own()
	for _, r := range s.runs {
		pieces = append(pieces, r.Pieces...)
	}
	return pieces
}

// Find returns the file of a piece that is here.
func (s *PieceStore) Find(id cid.Cid) (transfer.File, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, piece := range s.wanted() {
		if piece.CID.Equals(id) {
			return transfer.File{Name: pieceFile(id), Content: piece}, s.has(piece)
		}
	}
	return transfer.File{}, false
}

// Has reports whether the stage's piece of a version is here.
func (s *PieceStore) Has(v Version) bool {
	return s.Self.Manifest.InRing(s.Self.Stage) && s.has(v.Pieces[s.Self.Stage])
}

// Complete lists the served versions whose pieces are here.
func (s *PieceStore) Complete() (complete []Version) {
	for _, v := range s.Versions.Served() {
		if s.Has(v) {
			complete = append(complete, v)
		}
	}
	return complete
}

// Read returns a piece. One that is damaged is deleted, so that another holder's copy replaces it.
func (s *PieceStore) Read(id cid.Cid) ([]byte, error) {
	data, err := readChecked(s.Dir.Path(pieceFile(id)), id)
	if err != nil {
		s.Log.Warn("a piece is lost", "error", err)
		s.wake.Send()
		return nil, fmt.Errorf("the holder of stage %d has lost its piece; if no other holder of the stage has it, %s", s.Self.Stage, s.Versions.LostPieceRemedy())
	}
	return data, nil
}

func readChecked(path string, id cid.Cid) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err == nil && !manifest.DescribeBytes(data).CID.Equals(id) {
		_ = os.Remove(path) // It fails the same check next time.
		return nil, fmt.Errorf("%s does not match its name", path)
	}
	return data, err
}

// Put stores a piece that this stage has just made.
func (s *PieceStore) Put(ctx context.Context, claim Claim, data []byte) (manifest.Content, error) {
	piece := manifest.DescribeBytes(data)
	err := s.claim(claim, piece)
	if err == nil {
		err = s.write(ctx, piece, func(path string) error { return atomicfile.Write(path, data, 0o600) })
	}
	return piece, s.refusal(err)
}

// Restore fetches a piece that a version or a run wants, from the publisher.
func (s *PieceStore) Restore(ctx context.Context, id cid.Cid) error {
	file, _ := s.Find(id)
	if file.Name == "" {
		return wire.Refuse(wire.Unavailable, "this peer knows of no version with that piece")
	}
	defer s.wake.Send()
	return s.refusal(s.fetch(ctx, file.Content, []peer.ID{s.Self.Manifest.Publisher}))
}

// fetch checks the whole as well as the chunks, since one stranger may have given both the CID and their hashes.
func (s *PieceStore) fetch(ctx context.Context, piece manifest.Content, sponsors []peer.ID) error {
	sponsors = slices.DeleteFunc(slices.Clone(sponsors), func(id peer.ID) bool { return !s.Admits(s.Self.Stage, id) })
	return s.write(ctx, piece, func(path string) error {
		download := transfer.Download{Host: s.Host, Path: path + ".new", Content: piece, Credential: s.Members.OwnCredential}
		if err := download.Fetch(ctx, sponsors); err != nil {
			return err
		}
		if _, err := readChecked(download.Path, piece.CID); err != nil {
			return err
		}
		if err := os.Rename(download.Path, path); err != nil {
			return err
		}
		return atomicfile.SyncDir(s.Dir.Path(folder.Pieces))
	})
}

// write makes a piece's file unless it is here, once nobody else is making it.
func (s *PieceStore) write(ctx context.Context, piece manifest.Content, create func(path string) error) error {
	done, err := s.writing.Acquire(ctx, piece.CID)
	if err != nil {
		return err
	}
	defer done()
	if s.has(piece) {
		return nil
	}
	if err := os.MkdirAll(s.Dir.Path(folder.Pieces), 0o700); err != nil {
		return err
	}
	return create(s.Dir.Path(pieceFile(piece.CID)))
}
