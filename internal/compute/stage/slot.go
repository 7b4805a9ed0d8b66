package stage

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
)

// KeepFor is how long the cache of a finished session waits to be resumed.
const KeepFor = 10 * time.Minute

// ErrFull reports that a stage has no room for another session until one ends.
var ErrFull = errors.New("full")

// A Slot is one session's cache. One goroutine uses it, and ends it with one call of Release or Keep.
type Slot struct {
	stage    *Stage
	cache    engine.Cache
	adapter  *Adapter // or nil
	tokens   int
	charge   int
	spare    int // what it has of the stage's
	job      job
	embedded Scratch
	decoding bool
	convoy   time.Duration
	// giveWay is nil unless the slot is borrowed.
	giveWay func()

	shape   tree.Shape
	guesses *engine.Guesses // nil unless the slot branches
	planned engine.Span
	// The planned frame's known tokens start at position.
	position int
	growth   tree.Growth

	known   int // of the tokens in the cache; the rest are guesses, or of another text
	outputs outputs
}

// kept is the cache of a finished session.
type kept struct {
	key     string
	cache   engine.Cache
	known   int
	outputs outputs
	adapter *Adapter
	charge  int
	expiry  *time.Timer
}

// Reserve sets aside room for a session of so many tokens, so that it cannot run out in mid-answer.
// If a cache is still kept under the key resume, and was made with the same adapter or none, the slot begins with it.
// It keeps no outputs unless there is room for those too. Any error but ErrFull means that the session can never fit.
func (s *Stage) Reserve(tokens int, resume string, adapter *Adapter) (*Slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recall()
	need, extra := s.engine.Charge(tokens), s.outputs.charge(tokens)
	spare := min(extra, s.memory-s.room-s.spareTaken) // They are never on a GPU.
	if s.reserved+need+extra-spare > s.room {
		extra, spare = 0, 0
	}
	slot, err := s.reserve(tokens, need+extra-spare, resume, adapter)
	if err != nil {
		return nil, err
	}
	slot.spare, s.spareTaken = spare, s.spareTaken+spare
	if slot.outputs.outputFormat = s.outputs; extra == 0 {
		slot.outputs = outputs{}
	}
	return slot, nil
}

// Borrow is Reserve for a session of the base model that runs only while the stage has no other kind. The next Reserve or SetAside finds
// its room free, and calls giveWay. That must have the slot ended soon, and must not wait for it. It evicts no kept cache.
func (s *Stage) Borrow(tokens int, resume string, giveWay func()) (*Slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	need := s.engine.Charge(tokens)
	used, caches := s.used()
	if at := s.find(resume); at >= 0 {
		used, caches = used-s.kept[at].charge, caches-1
	}
	if s.sessions > len(s.borrowed) || used+need > s.room || caches >= MaxSessions {
		return nil, fmt.Errorf("stage %d has other work, so it is %w", s.number, ErrFull)
	}
	slot, err := s.reserve(tokens, need, resume, nil)
	if err == nil {
		slot.giveWay, slot.outputs, s.borrowed = giveWay, outputs{}, append(s.borrowed, slot)
	}
	return slot, err
}

func (s *Stage) recall() {
	for _, slot := range s.borrowed {
		s.sessions, s.reserved = s.sessions-1, s.reserved-slot.charge
		slot.giveWay()
	}
	s.borrowed = nil
}

// SetAside is Reserve for something that is no session, and takes so many tokens' worth of the memory: first of what caches cannot use.
func (s *Stage) SetAside(tokens int) (*Slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recall()
	spare := min(engine.WholePages(tokens), s.memory-s.room-s.spareTaken)
	slot, err := s.reserve(tokens, engine.WholePages(tokens)-spare, "", nil)
	if err == nil {
		slot.spare, s.spareTaken = spare, s.spareTaken+spare
	}
	return slot, err
}

// longest is the most tokens that a session can have within the room.
func (s *Stage) longest(tooMany int) int {
	return sort.Search(tooMany, func(tokens int) bool { return s.engine.Charge(tokens+1) > s.room })
}

func (s *Stage) reserve(tokens, need int, resume string, adapter *Adapter) (*Slot, error) {
	slot := &Slot{stage: s, adapter: adapter, tokens: tokens, charge: need}
	switch {
	case need > s.room:
		return nil, fmt.Errorf("a holder of stage %d has memory for %d tokens, and the prompt and answer need %d; shorten one, or raise its --memory", s.number, s.longest(tokens), tokens)
	case s.sessions == MaxSessions || s.reserved+need > s.room:
		return nil, fmt.Errorf("stage %d is %w", s.number, ErrFull)
	}
	s.sessions++
	s.reserved += need
	if at := s.find(resume); at >= 0 && s.kept[at].adapter == adapter {
		slot.known, slot.outputs = s.kept[at].known, s.kept[at].outputs
		slot.cache = s.take(at)
	}
	s.evict()
	switch {
	case slot.cache != nil:
	case adapter != nil:
		slot.cache = adapter.newCache()
	default:
		slot.cache = s.engine.NewCache()
	}
	return slot, nil
}

// Forget frees the cache that is kept under a key, if there is one.
func (s *Stage) Forget(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := s.find(key); at >= 0 {
		s.take(at).Free()
	}
}

func (s *Stage) find(key string) int {
	return slices.IndexFunc(s.kept, func(k *kept) bool { return k.key == key })
}

func (s *Stage) take(at int) engine.Cache {
	k := s.kept[at]
	k.expiry.Stop()
	s.kept = slices.Delete(s.kept, at, at+1)
	return k.cache
}

// used is the room and the number of the sessions' caches and the kept ones together.
func (s *Stage) used() (room, caches int) {
	room = s.reserved
	for _, k := range s.kept {
		room += k.charge
	}
	return room, s.sessions + len(s.kept)
}

// evict frees the oldest kept caches until the rest fit beside the sessions.
func (s *Stage) evict() {
	for used, caches := s.used(); len(s.kept) > 0 && (used > s.room || caches > MaxSessions); caches-- {
		used -= s.kept[0].charge
		s.take(0).Free()
	}
}

// Convoy says, before the first Forward, that the session's other stages share this one's cores, so that pipelining gains
// nothing. While that holds for every session, a batch waits for up to the given time to include them all.
func (t *Slot) Convoy(wait time.Duration) { t.convoy = wait }

// Len is the number of known tokens in the slot's cache.
func (t *Slot) Len() int { return min(t.known, t.cache.Len()) }

// Limit says, before the first Forward, that no more than so many tokens of a resumed cache are of this session's text.
func (t *Slot) Limit(tokens int) {
	t.known = min(t.known, max(tokens, 0))
	t.outputs.cut(t.known)
}

// Expect says, before Len and the first Forward, how long the prompt is.
func (t *Slot) Expect(prompt int) { t.cache.Expect(prompt) }

// Gaps lists the positions below Len from which the slot cannot go on.
func (t *Slot) Gaps() []model.Range { return t.cache.Gaps() }

// Release ends the slot and frees its cache.
func (t *Slot) Release() {
	t.cache.Free()
	t.stage.mu.Lock()
	defer t.stage.mu.Unlock()
	t.vacate()
}

// Keep ends the slot, and leaves its cache to a later Reserve with the same key, for as long as no session needs the room.
func (t *Slot) Keep(key string) {
	if t.Len() == 0 {
		t.Release()
		return
	}
	t.outputs.cut(t.Len())
	s, k := t.stage, &kept{key: key, cache: t.cache, known: t.Len(), outputs: t.outputs, adapter: t.adapter}
	k.charge = s.engine.Charge(t.cache.Len()) + k.outputs.charge(k.outputs.rows)
	s.Forget(key) // One that was made with another adapter may be left.
	s.mu.Lock()
	defer s.mu.Unlock()
	t.vacate()
	k.expiry = time.AfterFunc(KeepFor, func() { s.Forget(key) })
	s.kept = append(s.kept, k)
	s.evict()
}

func (t *Slot) vacate() {
	if s := t.stage; t.giveWay == nil || slices.Contains(s.borrowed, t) { // Otherwise it has been recalled.
		s.sessions, s.reserved = s.sessions-1, s.reserved-t.charge
		s.borrowed = slices.DeleteFunc(s.borrowed, func(other *Slot) bool { return other == t })
	}
	t.stage.spareTaken -= t.spare
	t.setDecoding(false)
}

func (t *Slot) setDecoding(decoding bool) {
	if decoding == t.decoding {
		return
	}
	q, change := &t.stage.queue, -1
	if t.decoding = decoding; decoding {
		change = 1
	}
	if q.decoders += change; t.convoy > 0 {
		if q.convoyed += change; decoding {
			q.convoyWait = t.convoy
		}
	}
	t.stage.changed.Send()
}
