package engine

import "sync"

// spareBytes is about how much a stage keeps of the pages that its caches give up. It saves a
// cache that rolls back and forth, and a session that follows another, from mapping them again.
const (
	spareBytes    = 16 << 20
	maxSparePages = 256
)

// pageStore is the source of a stage's cache pages. A page comes with any contents.
type pageStore struct {
	pageBytes int

	mu       sync.Mutex
	spare    [][]byte
	maxSpare int
	mapped   int // pages, spare or in use
}

func newPageStore(pageBytes int) *pageStore {
	pageBytes = max(pageBytes, 1) // a stage may have no layer of a kind
	maxSpare := min(ceilDiv(spareBytes, pageBytes), maxSparePages)
	return &pageStore{pageBytes: pageBytes, spare: make([][]byte, 0, maxSpare), maxSpare: maxSpare}
}

func (s *pageStore) take() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.spare) - 1; last >= 0 {
		page := s.spare[last]
		s.spare = s.spare[:last]
		return page, nil
	}
	page, err := reserve(s.pageBytes, "a KV cache")
	if err == nil {
		s.mapped++
	}
	return page, err
}

// give takes the pages that are not nil, and leaves them all nil.
func (s *pageStore) give(pages [][]byte) {
	if len(pages) == 0 {
		return
	}
	defer clear(pages)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, page := range pages {
		if page == nil {
			continue
		}
		if len(s.spare) < s.maxSpare {
			s.spare = append(s.spare, page)
		} else {
			release(page)
			s.mapped--
		}
	}
}

// close releases the spare pages, and any that are given later.
func (s *pageStore) close() {
	s.mu.Lock()
	spare := s.spare
	s.spare, s.maxSpare = nil, 0
	s.mu.Unlock()
	s.give(spare)
}
