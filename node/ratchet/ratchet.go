// Package ratchet lets an entry tell the newest copy of a holder's folder from an older one with the same key.
//
// A link does that too, but only for a neighbour, and a thief can simply hide an old folder's links. So each holder also
// shares a rolling code with each entry, replaces it at every lease, and gets no lease without it, unless its links vouch for it.
package ratchet

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// Codes is a holder's side of a rolling code. Both are empty before the first step, and Next is empty between steps.
// A step replaces Current with Next. The holder saves Next before sending it, so after any crash the entry expects one of the two.
type Codes struct {
	Current []byte `json:"current,omitempty"`
	Next    []byte `json:"next,omitempty"`
}

// A Store keeps rolling codes in a folder: a holder has a file for each entry, and an entry has one for each holder.
type Store struct {
	dir folder.Dir
	mu  sync.Mutex
}

// New returns the store in a locked folder.
func New(dir folder.Dir) *Store { return &Store{dir: dir} }

func nameOf(party peer.ID) string {
	sum := sha256.Sum256([]byte(party))
	return hex.EncodeToString(sum[:16]) + ".json"
}

func fileOf(party peer.ID) folder.Name {
	return folder.Name(filepath.Join(string(folder.RollingCodes), nameOf(party)))
}

func (s *Store) write(name folder.Name, value any) error {
	if err := os.MkdirAll(filepath.Dir(s.dir.Path(name)), 0o700); err != nil {
		return err
	}
	return s.dir.Write(name, value)
}

// Codes returns what a holder shows to an entry. A file that cannot be read counts as none, and the next step replaces it.
func (s *Store) Codes(entry peer.ID) (codes Codes) {
	if s.dir.Read(fileOf(entry), &codes) != nil {
		return Codes{}
	}
	return codes
}

// Begin saves a next code, unless a step is unfinished. A holder calls it only while its neighbours confirm that its
// folder is the newest, or a backup that was started by mistake would lock the original out.
func (s *Store) Begin(entry peer.ID) (Codes, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	codes := s.Codes(entry)
	if len(codes.Next) > 0 {
		return codes, nil
	}
	codes.Next = []byte(rand.Text())
	return codes, s.write(fileOf(entry), codes)
}

// Finish forgets the old code, once the entry has said that it has saved next.
func (s *Store) Finish(entry peer.ID, next []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(next) == 0 || !bytes.Equal(s.Codes(entry).Next, next) {
		return nil
	}
	return s.write(fileOf(entry), Codes{Current: next})
}

// expected is what an entry saves of a code. It is only a hash, so that a thief with the entry's folder cannot pose as a holder.
type expected struct {
	Hash []byte `json:"hash"`
}

func hash(code []byte) []byte {
	sum := sha256.Sum256(code)
	return sum[:]
}

// partyOf names a holder by its invite and its key, so that a key which joins with a new invite starts with no code.
func partyOf(holder custody.Member) peer.ID { return holder.Invite + holder.ID }

// markOf names the file that says that a holder has had a code. It is outside the codes' directory,
// so that a lost code can be told from one that was never made.
func markOf(holder custody.Member) folder.Name {
	return folder.Name(filepath.Join(string(folder.Leased), nameOf(partyOf(holder))))
}

// ErrOutdated is the refusal for a holder whose code is not the last, and for which its links do not vouch.
var ErrOutdated = wire.Refuse(wire.Outdated, "this folder is a stale copy (a backup or a clone), or has lost its rolling code (in tokens/); run the newest copy. "+
	"That is let in once it has live links from the stage before and to the stage after. Without those, join with a new invite and a new --dir")

// Matches reports whether a holder has the last code saved for it, or is new here.
// If the saved code is damaged or lost, nothing matches, and only Vouched can admit the holder.
func (s *Store) Matches(holder custody.Member, shown Codes) bool {
	var want expected
	if err := s.dir.Read(fileOf(partyOf(holder)), &want); errors.Is(err, fs.ErrNotExist) {
		return !s.dir.Has(markOf(holder))
	}
	return bytes.Equal(want.Hash, hash(shown.Current)) || bytes.Equal(want.Hash, hash(shown.Next))
}

// Step saves the next code of a holder that the entry has admitted.
func (s *Store) Step(holder custody.Member, shown Codes) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(shown.Next) == 0 {
		return wire.Refuse(wire.Invalid, "a step needs a next rolling code")
	}
	if err := s.write(fileOf(partyOf(holder)), expected{hash(shown.Next)}); err != nil || s.dir.Has(markOf(holder)) {
		return err
	}
	_ = s.write(markOf(holder), struct{}{}) // The code is saved, and the next step tries again.
	return nil
}
