package llamacpp

import (
	"slices"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/engine"
)

// A cache is one session's pages of the device's cells, which are all allocated at the start.
type cache struct {
	stage  *Stage
	host   engine.Cache // for the layers in the Go engine, if there are any
	pages  []int
	length atomic.Int64
}

// NewCache returns an empty cache, which takes pages only as it fills.
func (s *Stage) NewCache() engine.Cache {
	c := &cache{stage: s}
	if s.hostLayers > 0 {
		c.host = s.host.NewCache()
	}
	return c
}

func (c *cache) Len() int { return int(c.length.Load()) }

// Free waits for the pass in progress.
func (c *cache) Free() {
	c.stage.turn.Lock()
	defer c.stage.turn.Unlock()
	c.shrink(0)
	if c.host != nil {
		c.host.Free()
	}
}

func pagesFor(tokens int) int { return roundUp(tokens, engine.PageTokens) / engine.PageTokens }

func (c *cache) shrink(length int) {
	keep := pagesFor(length)
	c.stage.pages.giveBack(c.pages[keep:])
	c.pages = c.pages[:keep]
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
