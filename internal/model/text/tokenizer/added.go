package tokenizer

import (
	"fmt"
	"maps"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

const (
	maxAddedTokens     = 1 << 17
	maxAddedTokenBytes = 512
	maxAddedTotalBytes = 4 << 20
)

// AddedToken is a string that always becomes one token.
type AddedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word,omitempty"`
	LStrip     bool   `json:"lstrip,omitempty"`
	RStrip     bool   `json:"rstrip,omitempty"`
	Normalized bool   `json:"normalized,omitempty"`
	Special    bool   `json:"special,omitempty"`
}

// isMarker reports whether a token gives a prompt its structure. Many that do are not flagged special, such as Qwen's
// <tool_call> and DeepSeek's <｜User｜>, but all are in brackets. The other added tokens are words and runs of spaces.
func (a AddedToken) isMarker() bool {
	name := strings.TrimSpace(a.Content)
	return a.Special || len(name) > 2 && (name[0] == '<' && name[len(name)-1] == '>' || name[0] == '[' && name[len(name)-1] == ']')
}

func (t *Tokenizer) loadAdded(tokens []AddedToken) error {
	if len(tokens) > maxAddedTokens {
		return fmt.Errorf("it has %d added tokens, over the limit of %d", len(tokens), maxAddedTokens)
	}
	t.added, t.special = make(map[string]int32, len(tokens)), map[int32]bool{}
	t.model.markers = map[int32]bool{}
	limit, total := t.newAllowance(0), 0
	for _, token := range tokens {
		if id, seen := t.added[token.Content]; seen {
			t.special[id] = t.special[id] || token.Special
			t.model.markers[id] = t.model.markers[id] || token.Special
			continue
		} else if token.Content == "" {
			continue
		}
		if token.ID < 0 {
			var known bool
			if token.ID, known = t.model.vocab[token.Content]; !known {
				continue
			}
		}
		err := checkID(token.ID)
		set, match := &t.verbatim, token.Content
		if token.Normalized && err == nil {
			var normal origin.Text
			normal, err = t.normalize(origin.Given(match), limit)
			set, match = &t.normalized, normal.String()
		}
		if err != nil {
			return err
		}
		if total += len(match); len(match) > maxAddedTokenBytes || total > maxAddedTotalBytes {
			return fmt.Errorf("added tokens are limited to %d bytes each and %d MiB in all", maxAddedTokenBytes, maxAddedTotalBytes>>20)
		}
		set.insert(match, token)
		t.added[token.Content], t.special[token.ID] = token.ID, token.Special
		t.model.markers[token.ID] = token.isMarker()
		if match != token.Content { // it may have swallowed a space
			t.setPiece(token.ID, t.decodeToken(match))
		} else if t.Piece(token.ID) == "" {
			t.setPiece(token.ID, token.Content)
		}
	}
	// A vocabulary may be able to build a marker from its letters.
	maps.DeleteFunc(t.model.merges, func(_ [2]int32, m merge) bool { return t.model.markers[m.id] })
	return nil
}

// addedSet is a trie of added tokens. Node 0 is the root.
type addedSet struct {
	starts [256]bool
	edges  map[uint64]uint64 // node<<8 | byte
	ends   map[uint64]*AddedToken
}

func (s *addedSet) insert(match string, token AddedToken) {
	if match == "" {
		return
	}
	if s.edges == nil {
		s.edges, s.ends = map[uint64]uint64{}, map[uint64]*AddedToken{}
	}
	s.starts[match[0]] = true
	var node uint64
	for i := range len(match) {
		edge := node<<8 | uint64(match[i])
		if node = s.edges[edge]; node == 0 {
			node = uint64(len(s.edges) + 1)
			s.edges[edge] = node
		}
	}
	s.ends[node] = &token
}

// longest returns the longest token that text starts with, or nil. A marker counts only if no caller gave any of it.
func (s *addedSet) longest(text origin.Text, markers map[int32]bool) (token *AddedToken, length int) {
	var node uint64
	for i := range text.Len() {
		if node = s.edges[node<<8|uint64(text.String()[i])]; node == 0 {
			break
		}
		if found := s.ends[node]; found != nil && (!markers[found.ID] || text.Slice(0, i+1).IsOwn()) {
			token, length = found, i+1
		}
	}
	return token, length
}

// aroundAdded emits the added tokens in text, and hands what lies between them to rest.
func (e *encoding) aroundAdded(set *addedSet, whole origin.Text, first bool, rest func(origin.Text, bool) error) error {
	text, done := whole.String(), 0
	for at := 0; at < len(text); at++ {
		if !set.starts[text[at]] {
			continue
		}
		if e.limit.expired() {
			return errSlow
		}
		token, length := set.longest(whole.From(at), e.model.markers)
		if token == nil {
			continue
		}
		start, end := at, at+length
		at = end - 1
		if token.SingleWord && touchesWord(text[:start], text[end:]) {
			continue
		}
		before := text[min(done, start):start]
		if token.LStrip {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if token.RStrip {
			end = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		}
		if before != "" {
			if err := rest(whole.Slice(done, done+len(before)), first && done == 0); err != nil {
				return err
			}
		}
		e.ids, done = append(e.ids, token.ID), end
	}
	if done == len(text) {
		return nil
	}
	return rest(whole.From(done), first && done == 0)
}

func touchesWord(before, after string) bool {
	left, _ := utf8.DecodeLastRuneInString(before)
	right, _ := utf8.DecodeRuneInString(after)
	return isWord(left) || isWord(right)
}

func isWord(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
