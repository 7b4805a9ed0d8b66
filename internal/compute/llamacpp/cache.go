package llamacpp

import (
	"slices"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

// A cache is one session's pages of the device's cells, which are all allocated at the start.
type cache struct {
	stage        *Stage
	host         engine.Cache // for the layers in the Go engine, if there are any
	adapter      *store       // or nil
	pages        []int
	length       atomic.Int64
	finiteTokens int // how many tokens come before the first that gave NaN
}

// NewCache returns an empty cache, which takes pages only as it fills.
func (s *Stage) NewCache() engine.Cache { return s.newCache(nil, s.host.NewCache) }

func (s *Stage) newCache(adapter *store, onHost func() engine.Cache) engine.Cache {
	c := &cache{stage: s, adapter: adapter}
	if s.hostLayers > 0 {
		c.host = onHost()
	}
	return c
}

func (c *cache) Len() int { return int(c.length.Load()) }

// Free does not wait for a pass in progress, after which the pages are given back.
func (c *cache) Free() {
	s := c.stage
	c.length.Store(0)
	s.freedMu.Lock()
	s.freed = append(s.freed, c)
	s.freedMu.Unlock()
	if s.turn.TryLock() {
		defer s.turn.Unlock()
		s.emptyFreed()
	}
}

func (s *Stage) emptyFreed() {
	s.freedMu.Lock()
	defer s.freedMu.Unlock()
	for _, c := range s.freed {
		if c.shrink(0); c.host != nil {
			c.host.Free()
		}
	}
	s.freed = nil
}

// carryNaN gives NaN to every token after one that gave NaN, as attention would have if its cells had not been overwritten.
func (c *cache) carryNaN(position int, x []float32, width int) {
	for row := range slices.Chunk(x, width) {
		if c.finiteTokens == position && finite(row[:1]) {
			c.finiteTokens++
		} else {
			fillNaN(row)
		}
		position++
	}
}

func pagesFor(tokens int) int { return engine.WholePages(tokens) / engine.PageTokens }

func (c *cache) shrink(length int) {
	keep := pagesFor(length)
	c.stage.pages.giveBack(c.pages[keep:])
	c.pages, c.finiteTokens = c.pages[:keep], min(c.finiteTokens, length)
	c.length.Store(int64(length))
}

func (c *cache) grow(length int) {
	for len(c.pages) < pagesFor(length) {
		c.pages = append(c.pages, c.stage.pages.take())
	}
	c.length.Store(int64(length))
}

// freePages lists the unused pages in order. The lowest goes first, which keeps attention's window short.
type freePages []int

func newFreePages(room int) freePages {
	pages := make(freePages, room/engine.PageTokens)
	for i := range pages {
		pages[i] = i
	}
	return pages
}

func (f *freePages) take() int {
	page := (*f)[0]
	*f = (*f)[1:]
	return page
}

func (f *freePages) giveBack(pages []int) {
	if len(pages) > 0 {
		*f = append(*f, pages...)
		slices.Sort(*f)
	}
}
