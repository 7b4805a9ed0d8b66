package gateway

import (
	"container/list"
	"encoding/json"
	"sync"
)

const (
	memoryBytes = 64 << 20
	itemBytes   = 256 // what one costs to keep, apart from its text
)

// A memory holds the items of recent responses, for the requests that name them. Nothing reaches the disk.
// An id is a secret of 128 bits, so only a caller who got it can use it.
type memory struct {
	mu     sync.Mutex
	room   int
	byID   map[string]*list.Element
	recent list.List // of *memo, the last used first
}

type memo struct {
	id    string
	items []json.RawMessage
	size  int
}

func newMemory(bytes int) *memory { return &memory{room: bytes, byID: map[string]*list.Element{}} }

// put does nothing to a nil memory.
func (m *memory) put(id string, items ...json.RawMessage) {
	if m == nil {
		return
	}
	kept := &memo{id: id, items: items, size: itemBytes}
	for _, item := range items {
		kept.size += itemBytes + len(item)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byID[id] = m.recent.PushFront(kept)
	for m.room -= kept.size; m.room < 0; {
		oldest := m.recent.Remove(m.recent.Back()).(*memo)
		m.room += oldest.size
		delete(m.byID, oldest.id)
	}
}

func (m *memory) get(id string) ([]json.RawMessage, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	found, ok := m.byID[id]
	if !ok {
		return nil, false
	}
	m.recent.MoveToFront(found)
	return found.Value.(*memo).items, true
}
