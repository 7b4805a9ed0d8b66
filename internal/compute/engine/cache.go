package engine

import (
	"runtime"
	"sync"

	"github.com/gimbal/gimbal/internal/model"
)

// PageTokens is the step in which a Cache grows.
const PageTokens = 64

type pagedCache struct {
	stage   *Stage
	adapter *Adapter // or nil

	mu     sync.Mutex
	tables *pageTables // the pass's alone while the cache is pinned
	length int
	prompt int  // as Expect was told
	long   bool // its tokens have the RoPE of a text that passes the model's switch
	pinned bool
	freed  bool // while pinned
}

type pageTables [pageKinds]pageTable

func (t *pageTables) trim(length, mark int) {
	for i := range t {
		t[i].trim(length, mark)
	}
}

// NewCache returns an empty cache, which takes memory only as it fills. One that is dropped
// without Free keeps its memory until the garbage collector finds it.
func (s *Stage) NewCache() Cache { return s.newCache(nil) }

// NewCache returns an empty cache of the adapter's stage, whose tokens are all computed with it.
func (a *Adapter) NewCache() Cache { return a.stage.newCache(a) }

func (s *Stage) newCache(adapter *Adapter) Cache {
	c := &pagedCache{stage: s, adapter: adapter, tables: new(pageTables)}
	for kind, store := range s.pages {
		c.tables[kind] = pageTable{paging: s.layout.kinds[kind], store: store}
	}
	runtime.AddCleanup(c, func(t *pageTables) { t.trim(0, 0) }, c.tables)
	return c
}

func (c *pagedCache) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.length
}

func (c *pagedCache) Free() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.length, c.freed = 0, c.pinned
	if !c.pinned {
		c.trim()
	}
}

func (c *pagedCache) trim() { c.tables.trim(c.length, c.prompt-MarkTokens) }

func (c *pagedCache) Expect(prompt int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.prompt = prompt; c.stage.config.IsLong(prompt) != c.long && !c.pinned {
		c.length = 0
		c.trim()
	}
}

func (c *pagedCache) Gaps() (gaps []model.Range) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.tables {
		gaps = c.tables[i].appendGaps(gaps)
	}
	return gaps
}

// pin makes room for a span, and keeps the pages from Free until unpin.
func (c *pagedCache) pin(span Span) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := checkPosition(span.Position, c.length); err != nil {
		return err // freed since the batch was checked: a new page would hold another session's tokens
	}
	for i := range c.tables {
		if c.tables[i].crossesGap(span.Position) { // A new page in the gap would pass for the one that was there.
			c.length = span.Position
			c.trim()
		}
	}
	for i := range c.tables {
		if err := c.tables[i].grow(span.end()); err != nil {
			c.trim()
			return err
		}
	}
	c.pinned = true
	return nil
}

// advance gives a pinned cache the length that a span leaves it with.
func (c *pagedCache) advance(span Span) {
	c.mu.Lock()
	if span.Position == 0 {
		c.long = c.stage.config.IsLong(max(c.prompt, span.Count))
	}
	c.mu.Unlock()
	c.setLength(span.end())
}

// setLength rolls a pinned cache back or extends it, unless it has been freed.
func (c *pagedCache) setLength(length int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.freed {
		c.length = length
	}
}

func (c *pagedCache) unpin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pinned, c.freed = false, false
	c.trim()
}

// pinAll pins the caches of a batch that check has passed, and gives them their new lengths. After an error
// each is as it was, or rolled back to its span's position.
func pinAll(batch []Span) error {
	for i, span := range batch {
		if err := span.Cache.(*pagedCache).pin(span); err != nil {
			unpinAll(batch[:i])
			return err
		}
	}
	for _, span := range batch {
		span.Cache.(*pagedCache).advance(span)
	}
	return nil
}

func unpinAll(batch []Span) {
	for _, span := range batch {
		span.Cache.(*pagedCache).unpin()
	}
}
