package engine

import (
	"sync"

	"github.com/gimbal/gimbal/internal/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// PageTokens is the step in which a Cache grows.
const PageTokens = 64

type pagedCache struct {
	stage *Stage

	mu     sync.Mutex
	pages  [][]byte
	length int
}

// NewCache returns an empty cache, which takes memory only as it fills.
func (s *Stage) NewCache() Cache { return &pagedCache{stage: s} }

func (c *pagedCache) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.length
}

func (c *pagedCache) Free() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pages, c.length = nil, 0
}

// resize rolls the cache back or extends it, and returns its pages, which a later Free leaves intact.
func (c *pagedCache) resize(length int) [][]byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	pages := ceilDiv(length, PageTokens)
	for len(c.pages) < pages {
		c.pages = append(c.pages, make([]byte, c.stage.layout.pageBytes()))
	}
	clear(c.pages[pages:])
	c.pages, c.length = c.pages[:pages], length
	return c.pages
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

// keys has a row for each token.
func (l *pageLayout) keys(page []byte, layer, head int) kernel.Matrix {
	return kernel.NewMatrix(l.format, PageTokens, l.headDim, page[l.offset(layer, head):])
}

// values has a column for each token.
func (l *pageLayout) values(page []byte, layer, head int) kernel.Matrix {
	return kernel.NewMatrix(l.format, l.headDim, PageTokens, page[l.offset(layer, head)+l.keyBytes:])
}
