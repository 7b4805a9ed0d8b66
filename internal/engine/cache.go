package engine

import (
	"runtime"
	"sync"

	"github.com/gimbal/gimbal/internal/kernel"
	"github.com/gimbal/gimbal/internal/model"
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

// CacheBytesPerToken is what a token costs in a stage's cache, which takes PageTokens of them at a time.
func CacheBytesPerToken(c model.Config, layers model.Range, quant model.Quant) int64 {
	layout := newPageLayout(c, layers, quant)
	return int64(layout.pageBytes() / PageTokens)
}

// pageLayout divides a page by layer, then by head, then into keys and values. Both are kernel
// matrices, so attention is two ordinary products.
type pageLayout struct {
	format                 kernel.Format
	layers, heads, headDim int
	keyBytes, valueBytes   int
}

func newPageLayout(c model.Config, layers model.Range, quant model.Quant) pageLayout {
	format := floatFormat(quant)
	return pageLayout{
		format: format, layers: layers.Len(), heads: c.KVHeads, headDim: c.HeadDim,
		keyBytes: format.PackedBytes(PageTokens, c.HeadDim), valueBytes: format.PackedBytes(c.HeadDim, PageTokens),
	}
}

// floatFormat is the format of everything that is not quantised: caches, ports and odd matrices.
func floatFormat(quant model.Quant) kernel.Format {
	if quant == model.F32 {
		return kernel.F32
	}
	return kernel.F16
}

func (l *pageLayout) pageBytes() int { return l.offset(l.layers, 0) }

func (l *pageLayout) offset(layer, head int) int {
	return (layer*l.heads + head) * (l.keyBytes + l.valueBytes)
}

func (l *pageLayout) keyMemory(page []byte, layer, head int) []byte {
	return page[l.offset(layer, head):][:l.keyBytes]
}

func (l *pageLayout) valueMemory(page []byte, layer, head int) []byte {
	return page[l.offset(layer, head)+l.keyBytes:][:l.valueBytes]
}

// keys has a row for each token.
func (l *pageLayout) keys(memory []byte) kernel.Matrix {
	return kernel.NewMatrix(l.format, PageTokens, l.headDim, memory)
}

// values has a column for each token.
func (l *pageLayout) values(memory []byte) kernel.Matrix {
	return kernel.NewMatrix(l.format, l.headDim, PageTokens, memory)
}

// WholePages rounds a number of tokens up to what a cache takes for them.
func WholePages(tokens int) int { return roundUp(tokens, PageTokens) }
