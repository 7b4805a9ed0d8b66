package engine

import (
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// CacheBytes is the most that one session of so many tokens takes in a stage's cache.
func CacheBytes(c model.Config, layers model.Range, quant model.Quant, tokens int) int64 {
	layout := newPageLayout(c, layers, quant)
	return layout.cacheBytes(tokens)
}

// CacheBytesPerToken is the unit in which a stage's room is counted: what a token would cost if every layer had full attention.
func CacheBytesPerToken(c model.Config, layers model.Range, quant model.Quant) int64 {
	layout := newPageLayout(c, layers, quant)
	return layout.bytesPerToken()
}

// Charge is CacheBytes in units of CacheBytesPerToken.
func (s *Stage) Charge(tokens int) int {
	unit := s.layout.bytesPerToken()
	return int((s.layout.cacheBytes(tokens) + unit - 1) / max(unit, 1))
}

// WholePages rounds a number of tokens up to a whole number of pages.
func WholePages(tokens int) int { return roundUp(tokens, PageTokens) }

// A pageKind is a kind of layer that has pages of its own, since it lets go of them at its own time.
type pageKind int

const (
	fullPages pageKind = iota
	slidingPages
	recurrentPages
	pageKinds
)

// pagesOf returns false for a sublayer that remembers nothing.
func pagesOf(s model.Sublayer) (pageKind, bool) {
	switch {
	case s.Kind == model.DeltaNet:
		return recurrentPages, true
	case s.Window > 0:
		return slidingPages, true
	}
	return fullPages, s.Kind == model.Attention
}

// pageLayout divides attention's page by layer, then by head, then into keys and values. Both are kernel
// matrices, so attention is two ordinary products.
type pageLayout struct {
	format                 kernel.Format
	layers, heads, headDim int
	keyBytes, valueBytes   int
	recurrent              recurrentLayout
	kinds                  [pageKinds]paging
}

func newPageLayout(c model.Config, layers model.Range, quant model.Quant) pageLayout {
	format := floatFormat(quant)
	l := pageLayout{
		format: format, layers: layers.Len(), heads: c.KVHeads, headDim: c.HeadDim,
		keyBytes: format.PackedBytes(PageTokens, c.HeadDim), valueBytes: format.PackedBytes(c.HeadDim, PageTokens),
		recurrent: newRecurrentLayout(c.DeltaNet),
	}
	l.kinds = [pageKinds]paging{
		fullPages:      {back: c.Context},
		slidingPages:   {back: c.Window - 1, marks: c.Window <= MaxMarkedWindow},
		recurrentPages: {ahead: 1, marks: true},
	}
	for index := layers.First; index < layers.End; index++ {
		for _, s := range c.Layer(index) {
			if kind, has := pagesOf(s); kind == recurrentPages {
				l.kinds[kind].bytes += l.recurrent.layerBytes()
			} else if has {
				l.kinds[kind].bytes += l.offset(1, 0)
			}
		}
	}
	return l
}

// floatFormat is the format of everything that is not quantised: caches, ports and odd matrices.
func floatFormat(quant model.Quant) kernel.Format {
	if quant == model.F32 {
		return kernel.F32
	}
	return kernel.F16
}

func (l *pageLayout) bytesPerToken() int64 { return int64(l.offset(l.layers, 0) / PageTokens) }

func (l *pageLayout) cacheBytes(tokens int) (bytes int64) {
	for _, kind := range l.kinds {
		bytes += int64(kind.mostPages(tokens)) * int64(kind.bytes)
	}
	return bytes
}

// offset takes a layer's index among those of its kind.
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
