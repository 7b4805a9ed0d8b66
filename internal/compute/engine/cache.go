package engine

import (
	"runtime"
	"sync"
)

// PageTokens is the step in which a Cache grows.
const PageTokens = 64

type pagedCache struct {
	stage   *Stage
	adapter *Adapter // or nil

	mu     sync.Mutex
	table  *pageTable // the pass's alone while the cache is pinned
	length int
	pinned bool
	freed  bool // while pinned
}

// NewCache returns an empty cache, which takes memory only as it fills. One that is dropped
// without Free keeps its memory until the garbage collector finds it.
func (s *Stage) NewCache() Cache { return s.newCache(nil) }

// NewCache returns an empty cache of the adapter's stage, whose tokens are all computed with it.
func (a *Adapter) NewCache() Cache { return a.stage.newCache(a) }

func (s *Stage) newCache(adapter *Adapter) Cache {
	c := &pagedCache{stage: s, adapter: adapter, table: &pageTable{store: s.pages}}
	runtime.AddCleanup(c, func(t *pageTable) { t.shrink(0) }, c.table)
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
		c.table.shrink(0)
	}
}

// pin makes room for a span, and keeps the pages from Free until unpin.
func (c *pagedCache) pin(span Span) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := checkPosition(span.Position, c.length); err != nil {
		return err // freed since the batch was checked: a new page would hold another session's tokens
	}
	if err := c.table.grow(span.Position + span.Count); err != nil {
		c.table.shrink(c.length)
		return err
	}
	c.pinned = true
	return nil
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
	c.table.shrink(c.length)
}

// pinAll pins the caches of a batch that check has passed, and gives them their new lengths. After an error they are as they were.
func pinAll(batch []Span) error {
	for i, span := range batch {
		if err := span.Cache.(*pagedCache).pin(span); err != nil {
			unpinAll(batch[:i])
			return err
		}
	}
	for _, span := range batch {
		span.Cache.(*pagedCache).setLength(span.Position + span.Count)
	}
	return nil
}

func unpinAll(batch []Span) {
	for _, span := range batch {
		span.Cache.(*pagedCache).unpin()
	}
}
