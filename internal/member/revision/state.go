package revision

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/member/manifest"
)

const (
	// Linger is how long a replaced revision stays loaded after its last use, for answers that change routes or entries.
	Linger = 30 * time.Second
	// It is used for at most so many lingers after the change, so a client that keeps it busy can keep an old price no longer.
	admitLingers = 120
	// MaxKnown bounds the revisions that a member remembers, and so every list of them.
	MaxKnown = 8
)

// A State is what one member knows of the revisions. It is not safe for concurrent use.
//
// The latest revision is pending until an entry has a route for it, and puts it in force. Neither ever goes back:
// a rollback is a new revision with old parts.
type State struct {
	founding *Revision
	known    []*Revision // oldest first, without the founding one
	inForce  *Revision
	since    time.Time
	linger   time.Duration
	used     map[ID]time.Time

	// floor is the least pay for which a holder works. It is nil in one that has yet to learn the terms on which it joins.
	floor *int64
	// agreed are replaced revisions that it worked under, and so finishes its sessions under.
	agreed []ID
}

// Saved is a State as it is stored.
type Saved struct {
	Revisions []Proof   `json:"revisions"`
	InForce   ID        `json:"in_force,omitempty"`
	Since     time.Time `json:"since,omitzero"`
	Floor     *int64    `json:"least_pay,omitempty"`
	Agreed    []ID      `json:"agreed,omitempty"`
}

// NewState restores a state. The zero Saved gives that of a member who has heard of no revision.
func NewState(m *manifest.Manifest, saved Saved, linger time.Duration) (*State, error) {
	s := &State{founding: Founding(m), since: saved.Since, linger: linger, used: map[ID]time.Time{}, floor: saved.Floor, agreed: saved.Agreed}
	for _, proof := range saved.Revisions {
		r, err := Verify(m, proof)
		if err != nil {
			return nil, err
		}
		s.known = append(s.known, r)
	}
	slices.SortFunc(s.known, compare)
	if s.inForce = s.Get(saved.InForce); s.inForce == nil {
		return nil, errors.New("it lacks the revision that is in force")
	}
	return s, nil
}

// Saved returns what to store.
func (s *State) Saved() Saved {
	saved := Saved{Revisions: []Proof{}, InForce: s.inForce.ID, Since: s.since, Floor: s.floor, Agreed: s.agreed}
	for _, r := range s.known {
		saved.Revisions = append(saved.Revisions, r.Proof)
	}
	return saved
}

// Clone returns a copy to change, so that nobody acts on a change before it is stored.
func (s *State) Clone() *State {
	clone := *s
	clone.known, clone.used, clone.agreed = slices.Clone(s.known), maps.Clone(s.used), slices.Clone(s.agreed)
	return &clone
}

// All returns the known revisions, oldest first.
func (s *State) All() []*Revision { return append([]*Revision{s.founding}, s.known...) }

// Get returns nil for an unknown revision.
func (s *State) Get(id ID) *Revision {
	for _, r := range s.All() {
		if r.ID == id {
			return r
		}
	}
	return nil
}

// InForce returns the revision on which new sessions begin.
func (s *State) InForce() *Revision { return s.inForce }

// Latest returns the revision that is pending, or else the one in force.
func (s *State) Latest() *Revision { return s.All()[len(s.known)] }

// Learn adds a revision, whoever brought it, unless it has been replaced already.
func (s *State) Learn(r *Revision, now time.Time) {
	if s.Get(r.ID) != nil || !r.After(s.inForce) {
		return
	}
	s.Use(s.Latest().ID, now)
	s.known = append(s.known, r)
	slices.SortFunc(s.known, compare)
	if len(s.known) > MaxKnown {
		at := slices.IndexFunc(s.known, func(old *Revision) bool { return old != s.inForce })
		delete(s.used, s.known[at].ID)
		s.known = slices.Delete(s.known, at, at+1)
		s.agreed = slices.DeleteFunc(s.agreed, func(id ID) bool { return s.Get(id) == nil })
	}
}

// PutInForce takes an entry's word, at a member of that stage. A holder that has no terms yet joins on these.
func (s *State) PutInForce(id ID, stage int, now time.Time) {
	r := s.Get(id)
	if r == nil || s.inForce.After(r) {
		return
	}
	replaces := r != s.inForce
	if replaces {
		if s.Agrees(s.inForce, stage) {
			s.agreed = append(s.agreed, s.inForce.ID)
		}
		s.Use(s.inForce.ID, now)
		s.inForce, s.since = r, now
	}
	if s.floor == nil || replaces && s.Agrees(r, stage) {
		s.floor = new(r.Pay(stage))
	}
}

// IsBound reports whether a holder has terms.
func (s *State) IsBound() bool { return s.floor != nil }

// Floor is the least pay to which a holder has agreed.
func (s *State) Floor() (pay int64, bound bool) {
	if s.floor == nil {
		return 0, false
	}
	return *s.floor, true
}

// Agree has a holder work for so little, until a revision that it agrees to comes into force and sets its pay.
func (s *State) Agree(pay int64) {
	if s.floor != nil && pay < *s.floor {
		s.floor = &pay
	}
}

// Agrees reports whether a holder of a stage works under a revision.
func (s *State) Agrees(r *Revision, stage int) bool {
	return s.floor != nil && r.Pay(stage) >= *s.floor || slices.Contains(s.agreed, r.ID)
}

// Use notes that a session, here or at an entry, may still need a revision.
func (s *State) Use(id ID, now time.Time) {
	if s.Get(id) != nil {
		s.used[id] = now
	}
}

// Needs reports whether a peer must fetch a revision.
func (s *State) Needs(r *Revision) bool { return r.ID == s.inForce.ID || r.ID == s.Latest().ID }

// Keeps reports whether a peer that has a revision must keep it.
func (s *State) Keeps(r *Revision, now time.Time) bool {
	used, ok := s.used[r.ID]
	return s.Needs(r) || ok && now.Sub(used) < s.linger
}

// Admits reports whether an entry that has a revision takes a session on it. One that has been replaced still serves the answers
// that began on it elsewhere, and the requests that were tokenized for it and have been waiting at their client.
func (s *State) Admits(r *Revision, now time.Time) bool {
	return !s.inForce.After(r) || now.Sub(s.since) < admitLingers*s.linger
}
