// Package revisions keeps a member's revisions in its folder, and spreads them. Their rules are in package revision.
package revisions

import (
	"cmp"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
)

// A Store is a revision.State on a disk. It is safe for concurrent use.
type Store struct {
	// Linger is revision.Linger, outside tests.
	Linger time.Duration

	dir      folder.Dir
	manifest *manifest.Manifest
	self     custody.Member
	state    atomic.Pointer[revision.State]

	mu       sync.Mutex // orders changes
	watchers []func()
}

// Read returns what a folder knows, and changes nothing.
func Read(dir folder.Dir, m *manifest.Manifest) (*revision.State, error) {
	return read(dir, m, revision.Linger)
}

// InForce is the revision that a folder last heard to be in force, for showing. With a damaged file, that is the manifest's.
func InForce(dir folder.Dir, m *manifest.Manifest) *revision.Revision {
	if state, err := Read(dir, m); err == nil {
		return state.InForce()
	}
	return revision.Founding(m)
}

func read(dir folder.Dir, m *manifest.Manifest, linger time.Duration) (*revision.State, error) {
	var saved revision.Saved
	if err := dir.ReadIfPresent(folder.Revisions, &saved); err != nil {
		return nil, err
	}
	state, err := revision.NewState(m, saved, linger)
	if err != nil {
		return nil, dir.Damaged(folder.Revisions, err)
	}
	return state, nil
}

// Open sets a damaged file aside, since any entry can tell its revisions again. self is zero for the publisher, and linger may be zero.
func Open(dir folder.Dir, m *manifest.Manifest, self custody.Member, linger time.Duration) (*Store, error) {
	s := &Store{Linger: cmp.Or(linger, revision.Linger), dir: dir, manifest: m, self: self}
	state, err := read(dir, m, s.Linger)
	if errors.Is(err, folder.ErrDamaged) {
		if err = dir.SetAside(folder.Revisions); err == nil {
			state, err = read(dir, m, s.Linger)
		}
	}
	s.state.Store(state)
	return s, err
}

// State returns the state now. The caller must not change it.
func (s *Store) State() *revision.State { return s.state.Load() }

// Agrees reports whether this holder works under a revision.
func (s *Store) Agrees(r *revision.Revision) bool {
	return IsPublishers(s.manifest, s.self) || s.State().Agrees(r, s.self.Stage)
}

// IsPublishers reports whether a holder is surely the publisher's own, which has agreed to a revision by signing it.
// Only an entry can be: the publisher chooses the name on a volunteer's invite, and a founding folder may have changed hands.
func IsPublishers(m *manifest.Manifest, holder custody.Member) bool {
	return holder.IsEntry() && (holder.Operator == "publisher" || m.Shielded && !holder.Attested)
}

// Watch calls f, which must not block, after each change that is stored.
func (s *Store) Watch(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = append(s.watchers, f)
}

// Change applies a change and stores it, or on an error does neither.
func (s *Store) Change(change func(*revision.State)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.State()
	next := before.Clone()
	change(next)
	saved := next.Saved()
	changed := !reflect.DeepEqual(saved, before.Saved())
	if changed && len(saved.Revisions) > 0 { // The manifest's own terms need no file.
		if err := s.dir.Write(folder.Revisions, saved); err != nil {
			return err
		}
	}
	s.state.Store(next)
	if changed {
		for _, f := range s.watchers {
			f()
		}
	}
	return nil
}

// PutInForce has new sessions begin on a revision.
func (s *Store) PutInForce(id revision.ID) error {
	return s.Change(func(state *revision.State) { state.PutInForce(id, s.self.Stage, time.Now().UTC()) })
}

// Use notes that sessions still need some revisions.
func (s *Store) Use(ids ...revision.ID) {
	_ = s.Change(func(state *revision.State) { // Nothing of this is stored.
		for _, id := range ids {
			state.Use(id, time.Now())
		}
	})
}
