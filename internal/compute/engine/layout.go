package engine

import (
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// CacheBytesPerToken is what a token costs in a stage's cache, which takes PageTokens of them at a time.
func CacheBytesPerToken(c model.Config, layers model.Range, quant model.Quant) int64 {
	layout := newPageLayout(c, layers, quant)
	return int64(layout.pageBytes() / PageTokens)
}

// CacheBytes is the most that one session of so many tokens takes in a stage's cache.
func CacheBytes(c model.Config, layers model.Range, quant model.Quant, tokens int) int64 {
	return int64(WholePages(tokens)) * CacheBytesPerToken(c, layers, quant)
}

// WholePages rounds a number of tokens up to what a cache takes for them.
func WholePages(tokens int) int { return roundUp(tokens, PageTokens) }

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
