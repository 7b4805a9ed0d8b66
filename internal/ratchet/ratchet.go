// Package ratchet lets an entry tell the newest copy of a holder's folder from an older one with the same key.
//
// A link does that too, but only for a neighbour, and a thief can simply hide an old folder's links. So each holder also
// shares a token with each entry, replaces it at every lease, and gets no lease without it.
package ratchet

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/wire"
)

// Tokens is a holder's side. Both are empty before the first step, and Next is empty between steps.
// A step is saved by the holder before it is sent, so whoever crashes, the entry has one of the two.
type Tokens struct {
	Current []byte `json:"current,omitempty"`
	Next    []byte `json:"next,omitempty"`
}

// A Store keeps either side's state in a folder, a file for each other party.
type Store struct {
	dir folder.Dir
	mu  sync.Mutex
}

// New returns the store in a locked folder.
func New(dir folder.Dir) *Store { return &Store{dir: dir} }

func fileOf(party peer.ID) folder.Name {
	sum := sha256.Sum256([]byte(party))
	return folder.Name(filepath.Join(string(folder.Tokens), hex.EncodeToString(sum[:16])+".json"))
}

func (s *Store) write(party peer.ID, value any) error {
	if err := os.MkdirAll(s.dir.Path(folder.Tokens), 0o700); err != nil {
		return err
	}
	return s.dir.Write(fileOf(party), value)
}

// Tokens returns what a holder shows to an entry.
func (s *Store) Tokens(entry peer.ID) (tokens Tokens, err error) {
	err = s.dir.ReadIfPresent(fileOf(entry), &tokens)
	return tokens, err
}

// Begin saves a next token, unless a step is unfinished. A holder calls it only while a neighbour confirms that its
// folder is the newest, or a backup that was started by mistake would lock the original out.
func (s *Store) Begin(entry peer.ID) (Tokens, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tokens, err := s.Tokens(entry)
	if err != nil || tokens.Next != nil {
		return tokens, err
	}
	tokens.Next = []byte(rand.Text())
	return tokens, s.write(entry, tokens)
}

// Finish forgets the old token, once the entry has said that it has saved next.
func (s *Store) Finish(entry peer.ID, next []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	tokens, err := s.Tokens(entry)
	if err != nil || len(next) == 0 || !bytes.Equal(tokens.Next, next) {
		return err
	}
	return s.write(entry, Tokens{Current: next})
}

// expected is an entry's side: only a hash, so that a stolen entry cannot pass for its holders.
type expected struct {
	Hash []byte `json:"hash"`
}

func hash(token []byte) []byte {
	sum := sha256.Sum256(token)
	return sum[:]
}

// A new invite starts afresh, which is how a holder that has lost its tokens comes back.
func partyOf(holder custody.Member) peer.ID { return holder.Invite + holder.ID }

// Check refuses a holder that does not have the last token saved for it.
func (s *Store) Check(holder custody.Member, shown Tokens) error {
	var want expected
	if err := s.dir.ReadIfPresent(fileOf(partyOf(holder)), &want); err != nil {
		return err
	}
	if want.Hash != nil && !bytes.Equal(want.Hash, hash(shown.Current)) && !bytes.Equal(want.Hash, hash(shown.Next)) {
		return wire.Refuse(wire.Denied, "this folder is a stale copy (a backup or a clone), since a newer one has been leased; run the newest copy, or join with a new invite and a new --dir. If there should be no other copy, have the publisher revoke this key")
	}
	return nil
}

// Step checks a holder's tokens, and saves the next.
func (s *Store) Step(holder custody.Member, shown Tokens) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(shown.Next) == 0 {
		return wire.Refuse(wire.Invalid, "a step needs a next token")
	}
	if err := s.Check(holder, shown); err != nil {
		return err
	}
	return s.write(partyOf(holder), expected{hash(shown.Next)})
}
