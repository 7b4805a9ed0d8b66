package grammar

import (
	"math"
	"slices"
)

type kind uint8

const (
	union    kind = iota // any of choices; with none, nothing
	literal              // one of words
	text                 // a JSON string
	number               // a JSON number
	array                // a JSON array
	record               // an object with named properties, in their order
	table                // an object with any keys
	until                // free text up to a mark
	unless               // free text that starts with none of words
	tagged               // a record in tags
	bare                 // a string with no quotes or escapes, which the first of words ends
	junction             // what follows a step
	end                  // where the answer may end
)

const unlimited = math.MaxInt32

var theEnd = &node{kind: end}

// A node is a set of texts. Schemas refer to each other, so nodes form cycles.
type node struct {
	kind kind
	// possible says that some finite text is in the set.
	possible bool
	// verbatim says that it is not JSON, so that special tokens may be part of it.
	verbatim bool
	// untyped says that its schema names no type, and so also allows values that the node leaves out.
	untyped bool
	// closed says that the answer cannot end in it.
	closed bool

	choices, flat []*node
	words         []string // sorted
	least, most   int32    // characters, items, or the tokens before a mark
	pattern       *pattern
	bounds        bounds
	prefix        []*node // an array's first items
	keys, rest    *node   // rest is an array's other items, a table's values, or the last tag
	closer        *node   // what follows each value in tags
	properties    []property
	// needed counts the properties up to the last required one.
	needed int32
	next   []thread
}

type property struct {
	key      string // as it is written, with quotes and colon
	value    *node
	required bool
}

func (n *node) item(i int32) *node {
	if int(i) < len(n.prefix) {
		return n.prefix[i]
	}
	return n.rest
}

// canBeBuilt judges a node by those of its parts that are known to be possible.
func (n *node) canBeBuilt() bool {
	switch n.kind {
	case union:
		return slices.ContainsFunc(n.choices, func(c *node) bool { return c.possible })
	case literal:
		return len(n.words) > 0
	case text:
		return n.least <= n.most && (n.pattern == nil || n.pattern.start.shortest <= min(n.most, unlimited-1) && n.pattern.start.longest >= n.least)
	case number:
		return n.bounds.any()
	case array:
		for i := range min(n.least, int32(len(n.prefix))+1) {
			if !n.item(i).possible {
				return false
			}
		}
		return n.least <= n.most
	case record:
		return !slices.ContainsFunc(n.properties, func(p property) bool { return p.required && !p.value.possible })
	}
	return true
}

// prune finds the possible nodes and drops the rest, so that an answer is never led where it cannot end.
func prune(nodes []*node, work *budget) {
	for changed := true; changed && work.err() == nil; {
		changed = false
		for _, n := range slices.Backward(nodes) {
			if n.possible {
				continue
			}
			work.spend(1 + len(n.choices) + len(n.prefix) + len(n.properties))
			if n.canBeBuilt() {
				n.possible, changed = true, true
			}
		}
	}
	for _, n := range nodes {
		n.properties = slices.DeleteFunc(n.properties, func(p property) bool { return !p.value.possible })
		for i, p := range n.properties {
			if p.required {
				n.needed = int32(i) + 1
			}
		}
	}
}

// leaves returns the possible nodes, other than unions, that n stands for.
func (n *node) leaves(work *budget) []*node {
	if n.flat == nil {
		seen := map[*node]bool{}
		var visit func(*node)
		visit = func(m *node) {
			if work.spend(4); seen[m] || !m.possible {
				return
			}
			if seen[m] = true; m.kind != union {
				n.flat = append(n.flat, m)
			}
			for _, choice := range m.choices {
				visit(choice)
			}
		}
		visit(n)
	}
	return n.flat
}

// disjoint reports whether no value can follow both schemas, as their types, constants or tags show.
func disjoint(a, b *node, work *budget, nested bool) bool {
	for _, x := range a.leaves(work) {
		for _, y := range b.leaves(work) {
			if work.spend(1); work.err() != nil || !x.differs(y, work, nested) {
				return false
			}
		}
	}
	return true
}

func (n *node) differs(other *node, work *budget, nested bool) bool {
	switch {
	case (n.untyped || other.untyped) && (n.kind != record || other.kind != record):
		return false
	case n.kind == literal:
		work.spend(len(n.words))
		return !slices.ContainsFunc(n.words, other.mayHold)
	case other.kind == literal:
		return other.differs(n, work, nested)
	case n.kind != record || other.kind != record:
		return n.opener() != other.opener()
	}
	work.spend(len(n.properties) * len(other.properties))
	return !nested && slices.ContainsFunc(n.properties, func(p property) bool {
		return p.required && slices.ContainsFunc(other.properties, func(q property) bool {
			return q.required && p.key == q.key && disjoint(p.value, q.value, work, true)
		})
	})
}

func (n *node) mayHold(word string) bool {
	if n.kind == literal {
		_, found := slices.BinarySearch(n.words, word)
		return found
	}
	return n.opener() == word[0] || n.kind == number && (word[0] == '-' || isDigit(word[0]))
}

func (n *node) opener() byte {
	switch n.kind {
	case text:
		return '"'
	case array:
		return '['
	case record, table:
		return '{'
	}
	return 0
}
