// Package pieces keeps one stage's part of the tuned versions and of the checkpoints, and copies them between that stage's holders.
package pieces

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// Config describes a store. Every field is required.
type Config struct {
	Dir      folder.Dir
	Self     folder.Membership
	Host     *p2p.Host
	Members  *roster.Roster
	Versions *versions.Catalogue
	Log      *slog.Logger
}

// A Store is safe for concurrent use. A piece is a file named by its CID, and stays while a version or a run wants it.
type Store struct {
	Config
	// Changed is nudged when what Complete returns may have changed. It is for one listener.
	Changed backoff.Nudge
	wake    backoff.Nudge

	mu      sync.Mutex
	runs    runs
	writing map[cid.Cid]chan struct{}
	// strays spares the files found at the start for a while: a peer that has lost its list of versions may have their only pieces.
	strays map[string]time.Time
}

// Open reads the folder's runs, and answers the entries.
func Open(c Config) (*Store, error) {
	s := &Store{Config: c, Changed: backoff.NewNudge(), wake: backoff.NewNudge(), writing: map[cid.Cid]chan struct{}{}, strays: map[string]time.Time{}}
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
		s.strays[file.Name()] = time.Now().Add(24 * time.Hour)
	}
	c.Versions.Watch(s.wake.Send)
	c.Members.Watch(s.Changed.Send) // A revocation may stop a version.
	holdCall.Serve(c.Host, c.Members.Guard("entries", custody.Member.IsEntry), s.answerHold)
	return s, nil
}

func name(id cid.Cid) folder.Name { return folder.Name(path.Join(string(folder.Pieces), id.String())) }

// Write puts a piece in the folder of a peer that has not started.
func Write(dir folder.Dir, data []byte) error {
	if err := os.MkdirAll(dir.Path(folder.Pieces), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(dir.Path(name(manifest.DescribeBytes(data).CID)), data, 0o600)
}

func (s *Store) has(piece manifest.Content) bool { return s.Dir.Has(name(piece.CID)) }

// wanted runs under mu.
func (s *Store) wanted() (pieces []manifest.Content) {
	for _, v := range s.Versions.Stored() {
		pieces = append(pieces, v.Pieces[s.Self.Stage])
	}
	for _, r := range s.runs {
		pieces = append(pieces, r.Pieces...)
	}
	return pieces
}

// Find returns the file of a piece that is here.
func (s *Store) Find(id cid.Cid) (transfer.File, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, piece := range s.wanted() {
		if piece.CID.Equals(id) {
			return transfer.File{Name: name(id), Content: piece}, s.has(piece)
		}
	}
	return transfer.File{}, false
}

// Has reports whether the stage's piece of a version is here.
func (s *Store) Has(v versions.Version) bool { return s.has(v.Pieces[s.Self.Stage]) }

// Complete lists the served versions whose pieces are here.
func (s *Store) Complete() (complete []versions.Version) {
	for _, v := range s.Versions.Served() {
		if s.Has(v) {
			complete = append(complete, v)
		}
	}
	return complete
}

// Read returns a piece. One that is damaged is deleted, so that another holder's copy replaces it.
func (s *Store) Read(id cid.Cid) ([]byte, error) {
	data, err := readChecked(s.Dir.Path(name(id)), id)
	if err != nil {
		s.Log.Warn("a piece is lost", "error", err)
		s.wake.Send()
		return nil, fmt.Errorf("the holder of stage %d has lost its piece; if no other holder of the stage has it, the publisher restores it with `peernode recover --versions`", s.Self.Stage)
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
func (s *Store) Put(ctx context.Context, claim Claim, data []byte) (manifest.Content, error) {
	piece := manifest.DescribeBytes(data)
	err := s.claim(claim, piece)
	if err == nil {
		err = s.write(ctx, piece, func(path string) error { return atomicfile.Write(path, data, 0o600) })
	}
	return piece, s.refusal(err)
}

// Restore fetches a piece that a version or a run wants, from the publisher.
func (s *Store) Restore(ctx context.Context, id cid.Cid) error {
	file, _ := s.Find(id)
	if file.Name == "" {
		return wire.Refuse(wire.Unavailable, "this peer knows of no version with that piece")
	}
	defer s.wake.Send()
	return s.refusal(s.fetch(ctx, file.Content, []peer.ID{s.Self.Manifest.Publisher}))
}

// fetch checks the whole as well as the chunks, since one stranger may have given both the CID and their hashes.
func (s *Store) fetch(ctx context.Context, piece manifest.Content, sponsors []peer.ID) error {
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
func (s *Store) write(ctx context.Context, piece manifest.Content, create func(path string) error) error {
	s.mu.Lock()
	for other := s.writing[piece.CID]; other != nil; other = s.writing[piece.CID] {
		s.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		s.mu.Lock()
	}
	done := make(chan struct{})
	s.writing[piece.CID] = done
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.writing, piece.CID)
		close(done)
	}()
	if s.has(piece) {
		return nil
	}
	if err := os.MkdirAll(s.Dir.Path(folder.Pieces), 0o700); err != nil {
		return err
	}
	return create(s.Dir.Path(name(piece.CID)))
}
