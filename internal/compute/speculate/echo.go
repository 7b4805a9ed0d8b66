package speculate

const (
	// A match is of the last two tokens at least, and is not followed back further than longestMatch.
	longestMatch  = 12
	maxCandidates = 32
	echoBuckets   = 1 << 12
)

// echoes finds where the end of a text has occurred in it before.
type echoes struct {
	// latest holds, for a hash of two tokens, the last position that follows such a pair; earlier chains to the one before. Zero is none.
	latest  [echoBuckets]int32
	earlier []int32
}

// An echo is an earlier position whose token may come again, since so many tokens before it have.
type echo struct{ position, length int }

func bucket(a, b int32) uint32 { return (uint32(a)*0x9e3779b1 + uint32(b)) * 0x85ebca6b >> 20 }

// index takes in the tokens that it has not seen. The text may only have grown.
func (e *echoes) index(text []int32) {
	for at := len(e.earlier); at < len(text); at++ {
		e.earlier = append(e.earlier, 0)
		if at >= 2 {
			b := bucket(text[at-2], text[at-1])
			e.earlier[at], e.latest[b] = e.latest[b], int32(at)
		}
	}
}

// find returns the longest match, or the zero echo. It tries the position after the last one first, so that a quotation is not lost among common words.
func (e *echoes) find(text []int32, last echo) (best echo) {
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
			best = echo{at, length}
		}
	}
	try(last.position + 1)
	at := e.latest[bucket(text[n-2], text[n-1])]
	for tried := 0; at > 0 && tried < maxCandidates && best.length < longestMatch; tried++ {
		try(int(at))
		at = e.earlier[at]
	}
	return best
}
