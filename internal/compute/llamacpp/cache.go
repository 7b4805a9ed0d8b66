package llamacpp

import (
	"slices"
	"sync"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// gone stands for a page that a window has left behind.
const gone = -1

// A cache is one session's part of the device's pools.
type cache struct {
	stage   *Stage
	host    engine.Cache // for the layers in the Go engine, if there are any
	adapter *store       // or nil

	// The stage's turn guards these.
	pages        [statePool][]int
	history      history
	finiteTokens int // how many tokens come before the first that gave NaN

	mu     sync.Mutex
	length int
	gaps   []model.Range
	prompt int  // as Expect was told
	long   bool // its tokens have the RoPE of a text that passes the model's switch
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

// Charge is how much of Room a session of so many tokens takes, on the device or in the Go engine, whichever is the fuller.
func (s *Stage) Charge(tokens int) int {
	charge := s.layout.charge(tokens)
	if s.hostLayers > 0 {
		charge = max(charge, s.host.Charge(tokens)*s.hostLayers/s.shard.Layers.Len()*s.placed.Room/s.options.Room)
	}
	return charge
}

func (c *cache) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.length
}

func (c *cache) Gaps() []model.Range {
	c.mu.Lock()
	gaps := slices.Clone(c.gaps)
	c.mu.Unlock()
	if c.host != nil {
		gaps = append(gaps, c.host.Gaps()...)
	}
	return gaps
}

func (c *cache) Expect(prompt int) {
	c.mu.Lock()
	c.prompt = prompt
	otherRope := c.length > 0 && c.stage.config.IsLong(prompt) != c.long
	c.mu.Unlock()
	if c.host != nil {
		c.host.Expect(prompt)
	}
	if otherRope {
		c.Free()
	}
}

// Free does not wait for a pass in progress, after which the pages are given back.
func (c *cache) Free() {
	s := c.stage
	c.mu.Lock()
	c.length, c.gaps = 0, nil
	c.mu.Unlock()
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
		c.rollBack(0)
		if c.settle(0); c.host != nil {
			c.host.Free()
		}
	}
	s.freed = nil
}

// held counts what the cache has of a pool.
func (c *cache) held(kind poolKind) (count int) {
	if kind == statePool {
		return len(c.history.snapshots)
	}
	for _, page := range c.pages[kind] {
		if page != gone {
			count++
		}
	}
	return count
}

// rollBack returns the states of the tokens before the position that must be run again.
func (c *cache) rollBack(position int) (replay []float32) {
	s := c.stage
	for kind, pages := range c.pages {
		keep := min(pagesFor(position), len(pages))
		s.pools[kind].giveBack(pages[keep:]...)
		c.pages[kind] = pages[:keep]
	}
	if c.finiteTokens = min(c.finiteTokens, position); s.recurrent() {
		return c.history.rollBack(position, s.config.Width, &s.pools[statePool])
	}
	return nil
}

// begin returns the position to which the cache keeps a way back, and the kind of its RoPE.
func (c *cache) begin(b engine.Span) (mark int, long bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if b.Position == 0 {
		c.long = c.stage.config.IsLong(max(c.prompt, b.Count))
	}
	return c.prompt - engine.MarkTokens, c.long
}

// grow makes room for a span's tokens, and tells it where.
func (c *cache) grow(to *span, mark int) {
	s, end := c.stage, to.Position+to.Count
	for kind := range c.pages {
		for s.layout.sizes[kind] > 0 && len(c.pages[kind]) < pagesFor(end) {
			c.pages[kind] = append(c.pages[kind], s.pools[kind].take())
		}
	}
	if to.Pages = c.pages; s.recurrent() {
		to.From, to.To = c.history.advance(end, mark, s.config.Width, &s.pools[statePool])
	}
}

// slide lets go of the window's pages that are needed neither to roll back from a length, nor to go on from the mark.
func (c *cache) slide(length, mark int) {
	l, pages := c.stage.layout, c.pages[slidingPool]
	pageBefore := func(position int) int { return max(position-l.window+1, 0) / engine.PageTokens }
	for i := range min(pageBefore(length-engine.RollbackTokens), len(pages)) {
		if isMarked := l.keepsMarks() && mark > 0 && i >= pageBefore(mark) && i <= mark/engine.PageTokens; !isMarked {
			c.stage.pools[slidingPool].giveBack(pages[i])
			pages[i] = gone
		}
	}
}

// settle shows other goroutines what a pass has left.
func (c *cache) settle(length int) {
	gaps, pages := c.history.appendGaps(nil), c.pages[slidingPool]
	for i, page := range pages {
		if page != gone {
			continue
		}
		if i == 0 || pages[i-1] != gone {
			gaps = append(gaps, model.Range{First: max(i*engine.PageTokens, 1)})
		}
		gaps[len(gaps)-1].End = (i+1)*engine.PageTokens + c.stage.layout.window - 1
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.length, c.gaps = length, gaps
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

// Branches is false, so a session's guesses form one chain.
func (*Stage) Branches() bool { return false }
