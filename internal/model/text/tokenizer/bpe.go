package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const maxTokenBytes = 4 << 10

type modelSpec struct {
	Type         string           `json:"type"`
	Vocab        map[string]int32 `json:"vocab"`
	Merges       json.RawMessage  `json:"merges"`
	Dropout      float64          `json:"dropout"`
	Unknown      string           `json:"unk_token"`
	Prefix       string           `json:"continuing_subword_prefix"`
	Suffix       string           `json:"end_of_word_suffix"`
	FuseUnknown  bool             `json:"fuse_unk"`
	ByteFallback bool             `json:"byte_fallback"`
	IgnoreMerges bool             `json:"ignore_merges"`
}

const none = -1

type merge struct{ rank, id int32 }

type bpe struct {
	vocab        map[string]int32
	merges       map[[2]int32]merge
	markers      map[int32]bool // the tokens that text never gives
	byteIDs      [256]int32     // the <0xNN> tokens, or none
	unknown      int32
	fuseUnknown  bool
	ignoreMerges bool
}

func newBPE(spec modelSpec) (*bpe, error) {
	switch {
	case spec.Dropout != 0:
		return nil, unsupported("the BPE option", "dropout")
	case spec.Prefix != "":
		return nil, unsupported("the BPE option", "continuing_subword_prefix")
	case spec.Suffix != "":
		return nil, unsupported("the BPE option", "end_of_word_suffix")
	case len(spec.Vocab) == 0:
		return nil, errors.New("it has no vocabulary")
	}
	for token, id := range spec.Vocab {
		if err := checkID(id); err != nil {
			return nil, err
		}
		if len(token) > maxTokenBytes {
			return nil, fmt.Errorf("token %d is over the limit of %d bytes", id, maxTokenBytes)
		}
	}
	m := &bpe{vocab: spec.Vocab, unknown: none, fuseUnknown: spec.FuseUnknown, ignoreMerges: spec.IgnoreMerges}
	if spec.Unknown != "" {
		m.unknown = m.lookup(spec.Unknown)
	}
	for b := range m.byteIDs {
		if m.byteIDs[b] = none; spec.ByteFallback {
			m.byteIDs[b] = m.lookup(fmt.Sprintf("<0x%02X>", b))
		}
	}
	pairs, err := parseMerges(spec.Merges)
	if err != nil {
		return nil, fmt.Errorf("its merges are malformed: %w", err)
	}
	m.merges = make(map[[2]int32]merge, len(pairs))
	for rank, pair := range pairs {
		left, right, both := m.lookup(pair[0]), m.lookup(pair[1]), m.lookup(pair[0]+pair[1])
		if left == none || right == none || both == none {
			return nil, fmt.Errorf("the merge of %.60q and %.60q uses a token that is not in the vocabulary", pair[0], pair[1])
		}
		m.merges[[2]int32{left, right}] = merge{int32(rank), both}
	}
	return m, nil
}

// parseMerges reads both layouts: [["a", "b"]] and the older ["a b"].
func parseMerges(data json.RawMessage) (pairs [][2]string, err error) {
	head := string(data[:min(len(data), 256)])
	if !strings.HasPrefix(strings.TrimSpace(strings.TrimPrefix(head, "[")), `"`) {
		err = json.Unmarshal(data, &pairs)
		return pairs, err
	}
	var lines []string
	err = json.Unmarshal(data, &lines)
	pairs = make([][2]string, len(lines))
	for i, line := range lines {
		pairs[i][0], pairs[i][1], _ = strings.Cut(line, " ")
	}
	return pairs, err
}

func (m *bpe) lookup(token string) int32 {
	if id, ok := m.vocab[token]; ok {
		return id
	}
	return none
}

// merger applies merges in O(n log n), keeping its buffers between words.
type merger struct {
	symbols []symbol
	queue   []uint64 // a min-heap of rank<<32 | position
}

// symbol is a node of a linked list. One that was merged away has the id none.
type symbol struct{ id, previous, next int32 }

func (g *merger) encode(m *bpe, word string, ids []int32) []int32 {
	if m.ignoreMerges {
		if id := m.lookup(word); id != none && !m.markers[id] {
			return append(ids, id)
		}
	}
	g.spell(m, word)
	g.queue = slices.Grow(g.queue, len(g.symbols))
	for at := range g.symbols {
		g.offer(m, int32(at))
	}
	for len(g.queue) > 0 {
		entry := g.pop()
		at := int32(uint32(entry))
		found, ok := g.mergeAt(m, at)
		if !ok || found.rank != int32(entry>>32) {
			continue // a neighbour has changed since
		}
		left := &g.symbols[at]
		right := &g.symbols[left.next]
		left.id, left.next, right.id = found.id, right.next, none
		if int(left.next) < len(g.symbols) {
			g.symbols[left.next].previous = at
		}
		g.offer(m, left.previous)
		g.offer(m, at)
	}
	for _, s := range g.symbols {
		if s.id != none {
			ids = append(ids, s.id)
		}
	}
	return ids
}

// spell starts a word as one symbol for each character. As in the reference, a
// character is dropped if neither it, its bytes nor an unknown token exist.
func (g *merger) spell(m *bpe, word string) {
	g.symbols = slices.Grow(g.symbols[:0], utf8.RuneCountInString(word)) // Growing by steps would take several times as much.
	add := func(id int32) {
		at := int32(len(g.symbols))
		g.symbols = append(g.symbols, symbol{id, at - 1, at + 1})
	}
	afterUnknown := false
	for at, r := range word {
		char := word[at : at+utf8.RuneLen(r)]
		id, isUnknown := m.lookup(char), false
		switch {
		case id != none:
			add(id)
		case m.hasBytes(char):
			for i := range len(char) {
				add(m.byteIDs[char[i]])
			}
		case m.unknown != none:
			if isUnknown = true; !afterUnknown || !m.fuseUnknown {
				add(m.unknown)
			}
		}
		afterUnknown = isUnknown
	}
}

func (m *bpe) hasBytes(char string) bool {
	for i := range len(char) {
		if m.byteIDs[char[i]] == none {
			return false
		}
	}
	return true
}

func (g *merger) mergeAt(m *bpe, at int32) (merge, bool) {
	if at < 0 || int(g.symbols[at].next) >= len(g.symbols) {
		return merge{}, false
	}
	left := g.symbols[at]
	found, ok := m.merges[[2]int32{left.id, g.symbols[left.next].id}]
	return found, ok
}

func (g *merger) offer(m *bpe, at int32) {
	found, ok := g.mergeAt(m, at)
	if !ok {
		return
	}
	g.queue = append(g.queue, uint64(found.rank)<<32|uint64(at))
	for q, i := g.queue, len(g.queue)-1; i > 0 && q[i] < q[(i-1)/2]; i = (i - 1) / 2 {
		q[i], q[(i-1)/2] = q[(i-1)/2], q[i]
	}
}

func (g *merger) pop() uint64 {
	top, last := g.queue[0], len(g.queue)-1
	g.queue[0] = g.queue[last]
	q := g.queue[:last]
	g.queue = q
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && q[child+1] < q[child] {
			child++
		}
		if q[i] <= q[child] {
			break
		}
		q[i], q[child] = q[child], q[i]
	}
	return top
}
