package engine

import (
	"slices"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	// RollbackTokens is how far any cache can roll back from the furthest that it has been.
	RollbackTokens = 48
	// MarkTokens is how far before the prompt's end a cache has its mark, to which it keeps a way back. The next turn of a chat
	// repeats this one's prompt, but seldom its answer or its very end, since templates drop reasoning.
	MarkTokens = 16
	// MaxMarkedWindow is the longest window that keeps a mark, which would double a large cache.
	MaxMarkedWindow = 512
	// stepTokens is room for a step of decoding, during which a cache has both its old pages and its new ones.
	stepTokens = 16
)

// paging says which pages a kind of layer needs.
type paging struct {
	bytes int // of a page, which is 0 if the stage has no such layer
	// To go on from a position, it needs the pages of the back tokens before it.
	back int
	// ahead is 1 if a full page starts the next one at once.
	ahead int
	marks bool
}

// pageBefore is the first page that is needed to go on from a position.
func (p paging) pageBefore(position int) int { return max(position-p.back, 0) / PageTokens }

func (p paging) pagesFor(tokens int) int {
	if tokens == 0 || p.bytes == 0 {
		return 0
	}
	return ceilDiv(tokens+p.ahead, PageTokens)
}

func (p paging) mostPages(tokens int) int {
	pages := ceilDiv(p.back+RollbackTokens+stepTokens, PageTokens) + 1
	if p.marks {
		pages += ceilDiv(p.back, PageTokens) + 1
	}
	return min(pages, p.pagesFor(tokens))
}

// pageTable is one cache's pages of one kind. One that has been let go is nil.
type pageTable struct {
	paging
	store *pageStore
	pages [][]byte
}

// crossesGap reports whether a page from a position's on has been let go.
func (t *pageTable) crossesGap(position int) bool {
	return slices.ContainsFunc(t.pages[min(position/PageTokens, len(t.pages)):], func(page []byte) bool { return page == nil })
}

func (t *pageTable) grow(tokens int) error {
	for len(t.pages) < t.pagesFor(tokens) {
		page, err := t.store.take()
		if err != nil {
			return err
		}
		t.pages = append(t.pages, page)
	}
	return nil
}

// trim lets go of every page that is not needed to go on from the last RollbackTokens of a length, or from a mark.
func (t *pageTable) trim(length, mark int) {
	keep := min(t.pagesFor(length), len(t.pages))
	t.store.give(t.pages[keep:])
	t.pages = t.pages[:keep]
	recent := t.pageBefore(length - RollbackTokens)
	for i := range t.pages[:min(recent, keep)] {
		if isMarked := t.marks && mark > 0 && i >= t.pageBefore(mark) && i <= mark/PageTokens; !isMarked && t.pages[i] != nil {
			t.store.give(t.pages[i : i+1])
		}
	}
}

// appendGaps lists the positions that need a page which has been let go.
func (t *pageTable) appendGaps(gaps []model.Range) []model.Range {
	for i, page := range t.pages {
		if page != nil {
			continue
		}
		if i == 0 || t.pages[i-1] != nil {
			gaps = append(gaps, model.Range{First: max(i*PageTokens, 1)})
		}
		gaps[len(gaps)-1].End = (i+1)*PageTokens + t.back
	}
	return gaps
}
