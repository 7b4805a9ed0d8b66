package grammar

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// Tokens is a model's tokenizer.
type Tokens interface {
	Piece(id int32) string
	IsSpecial(id int32) bool
}

// A Vocabulary is a model's tokens, arranged for masking. It is safe for concurrent use.
type Vocabulary struct {
	pieces  []string
	special []bool
	// sorted holds the ordinary tokens in the order of their bytes, which makes it a trie.
	sorted  []token
	others  []int32 // special, or with no bytes
	longest int
}

type token struct {
	piece string
	id    int32
	// shared counts the bytes in common with the token before.
	shared int32
	// plain says that it is whole characters, none of which means anything in a JSON string or starts a mark.
	plain bool
}

// flag comes before the text of a marker, which other tokens therefore cannot spell. It is not UTF-8.
const flag = "\xff"

func isMeaningful(r rune) bool { return r < ' ' || r == '"' || r == '\\' || r == '<' || r == '[' }

// NewVocabulary arranges the tokens of a model with so many logits.
func NewVocabulary(tokens Tokens, size int) *Vocabulary {
	v := &Vocabulary{pieces: make([]string, size), special: make([]bool, size)}
	for id := range int32(size) {
		piece := tokens.Piece(id)
		if strings.Contains(piece, flag) {
			piece = ""
		}
		if v.pieces[id], v.special[id] = piece, tokens.IsSpecial(id); v.special[id] || piece == "" {
			v.others = append(v.others, id)
			continue
		}
		v.sorted = append(v.sorted, token{piece: piece, id: id, plain: utf8.ValidString(piece) && !strings.ContainsFunc(piece, isMeaningful)})
		v.longest = max(v.longest, len(piece))
	}
	slices.SortFunc(v.sorted, func(a, b token) int { return strings.Compare(a.piece, b.piece) })
	for i := 1; i < len(v.sorted); i++ {
		t, before := &v.sorted[i], v.sorted[i-1].piece
		for int(t.shared) < len(before) && t.piece[t.shared] == before[t.shared] {
			t.shared++
		}
	}
	return v
}
