package engine

// A Runner is what serving needs of an engine. Stage is the one in Go, and its methods state the rules.
type Runner interface {
	NewCache() Cache
	Forward(batch []Span, x []float32) error
	Embed(tokens []int32, x []float32) error
	Logits(x, logits []float32) error
	Close()
}

// A Cache holds one session's keys and values for one stage. Its methods are safe to call at any time.
type Cache interface {
	// Len returns the number of tokens held.
	Len() int
	// Free empties the cache and lets go of its memory.
	Free()
}

// Span is a run of one session's tokens.
type Span struct {
	Cache Cache
	// Position is that of the first token. It is at most Cache.Len(); a lower one rolls the cache back.
	Position, Count int
}
