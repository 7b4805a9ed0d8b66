package speculate

const (
	// A match is of the last two tokens at least, and is not followed back further than longestMatch.
	longestMatch  = 12
	maxCandidates = 32
	ngramBuckets  = 1 << 12
)

// ngrams finds where the end of a text has occurred in it before, which is known as prompt lookup.
type ngrams struct {
	// latest holds, for a hash of two tokens, the last position that follows such a pair; earlier chains to the one before. Zero is none.
	latest  [ngramBuckets]int32
	earlier []int32
}

// A match is an earlier position whose token may come again, since so many tokens before it have.
type match struct{ position, length int }

func bucket(a, b int32) uint32 { return (uint32(a)*0x9e3779b1 + uint32(b)) * 0x85ebca6b >> 20 }

// index takes in the tokens that it has not seen. The text may only have grown.
func (g *ngrams) index(text []int32) {
	for at := len(g.earlier); at < len(text); at++ {
		g.earlier = append(g.earlier, 0)
		if at >= 2 {
			b := bucket(text[at-2], text[at-1])
			g.earlier[at], g.latest[b] = g.latest[b], int32(at)
		}
	}
}

// find returns the longest match, or the zero match. It tries the position after the last one first, so that a quotation is not lost among common words.
func (g *ngrams) find(text []int32, last match) (best match) {
	n := len(text)
	if n < 2 {
		return best
	}
	try := func(at int) {
		length := 0
		for at < n && length < min(at, longestMatch) && text[at-1-length] == text[n-1-length] {
			length++
		}
		if length > max(best.length, 1) {
			best = match{at, length}
		}
	}
	try(last.position + 1)
	at := g.latest[bucket(text[n-2], text[n-1])]
	for tried := 0; at > 0 && tried < maxCandidates && best.length < longestMatch; tried++ {
		try(int(at))
		at = g.earlier[at]
	}
	return best
}
