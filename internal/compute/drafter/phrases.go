package drafter

import (
	"slices"
	"sort"
)

const (
	phraseTokens    = 6
	phraseFollowers = 6
	maxPhrases      = 1 << 19
	// phraseSample is the most phrases that are read of those which end alike.
	phraseSample = 64
)

// A phrase is some tokens that the model wrote, the last first, and those that it found likeliest after them.
type phrase struct {
	Tokens    [phraseTokens]int32
	Followers [phraseFollowers]int32
	Odds      [phraseFollowers]uint8 // in 255ths
}

// phrases are sorted by their tokens, so that those which end alike lie together.
type phrases []phrase

// ending returns a text's last tokens, the last first. Those that it lacks are -1.
func ending(text []int32) (tokens [phraseTokens]int32) {
	for i := range tokens {
		if tokens[i] = -1; i < len(text) {
			tokens[i] = text[len(text)-1-i]
		}
	}
	return tokens
}

// with returns a copy that also has the phrases of some passages.
func (p phrases) with(passages []*Passage) phrases {
	all := slices.Clone(p)
	for _, passage := range passages {
		for i := 0; i < passage.Len() && len(all) < maxPhrases; i++ {
			next := phrase{Tokens: ending(passage.textOf(i))}
			for k := range next.Followers {
				next.Followers[k], next.Odds[k] = passage.likeliest[i].tokens[k], uint8(255*passage.likeliest[i].odds[k]+0.5)
			}
			all = append(all, next)
		}
	}
	slices.SortFunc(all, func(a, b phrase) int { return slices.Compare(a.Tokens[:], b.Tokens[:]) })
	return all
}

func (p phrases) frequencies(vocab int) []float32 {
	counts := make([]float32, vocab)
	for i := range p {
		for k, token := range p[i].Followers {
			counts[token] += float32(p[i].Odds[k]) / 255
		}
	}
	return counts
}

// narrow takes phrases that agree in their last so many tokens, and returns those that have a token before these.
func (p phrases) narrow(agreed int, token int32) phrases {
	p = p[sort.Search(len(p), func(i int) bool { return p[i].Tokens[agreed] >= token }):]
	return p[:sort.Search(len(p), func(i int) bool { return p[i].Tokens[agreed] > token })]
}
