package grammar

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// Limits on all the patterns of a spec.
const (
	maxPatternBytes = 8 << 10
	maxInstructions = 32 << 10
	// Past this, the places that were remembered are forgotten.
	maxRememberedBytes = 8 << 20
)

const (
	datePattern = `\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(19|20)(0[48]|[2468][048]|[13579][26])-02-29|2000-02-29`
	timePattern = `([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)`
	hostPattern = `([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\.)+[a-zA-Z]{2,20}`
	bytePattern = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	zodEmail    = `^(?!\.)(?!.*\.\.)`
)

// Each of these allows only valid values, though not every one.
var formats = map[string]string{
	"date":      datePattern,
	"time":      timePattern,
	"date-time": "(" + datePattern + ")T" + timePattern,
	"duration":  `P(\d{1,6}[YMWD]|(\d{1,6}D)?T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))`,
	"email":     `[a-zA-Z0-9]+([._+-][a-zA-Z0-9]+)*@` + hostPattern,
	"hostname":  hostPattern,
	"uri":       `https?://` + hostPattern + `(/[\w.~+=&-]*)*(\?[\w.~+=&-]*)?`,
	"ipv4":      bytePattern + `(\.` + bytePattern + `){3}`,
	"ipv6":      `[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}`,
	"uuid":      `[0-9a-f]{8}-[0-9a-f]{4}-[1-8][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}`,
}

// The parser folds the case of a range one character at a time, outside any budget.
var ignoresCase, beyondASCII = regexp.MustCompile(`\(\?[a-zA-Z-]*i`), regexp.MustCompile(`[^[:ascii:]]|\\x\{`)

// patterns are those of one spec.
type patterns struct {
	work                            *budget
	known                           map[string]*pattern
	bytes, instructions, remembered int
}

// A pattern follows a regular expression a character at a time, which package regexp cannot.
type pattern struct {
	all   *patterns
	steps []syntax.Inst
	// distance is the fewest characters from each instruction to a match, and spread the most, or -1 until that is needed.
	distance, spread []int32
	start            *place
	places           map[string]*place
}

// A place is where some characters have led: the instructions that can take the next.
type place struct {
	waiting           []uint32
	shortest, longest int32
	next              map[rune]*place
}

func (all *patterns) compile(source string) (*pattern, error) {
	if p := all.known[source]; p != nil {
		return p, nil
	}
	if all.bytes += len(source); all.bytes > maxPatternBytes {
		return nil, fmt.Errorf("the patterns take more than %d bytes", maxPatternBytes)
	}
	if ignoresCase.MatchString(source) && beyondASCII.MatchString(source) {
		return nil, errors.New("it ignores case and names characters beyond ASCII; write out both cases")
	}
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if all.instructions += size(tree); all.instructions > maxInstructions {
		return nil, errors.New("the patterns repeat too much; use minLength and maxLength")
	}
	// Schemas' patterns may match any part of a string. One with no anchor is taken to mean the whole of it.
	if strings.HasPrefix(source, "^") {
		tail := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
		tree = &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{tree, tail}}
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return nil, err
	}
	p := &pattern{all: all, steps: program.Inst, places: map[string]*place{}}
	if slices.ContainsFunc(p.steps, func(s syntax.Inst) bool {
		return s.Op == syntax.InstEmptyWidth && !asserts(s, syntax.EmptyBeginText) && !asserts(s, syntax.EmptyEndText)
	}) {
		return nil, errors.New("it has an assertion other than ^ and $")
	}
	p.measure()
	if p.start = p.reach([]uint32{uint32(program.Start)}, true); all.known == nil {
		all.known = map[string]*pattern{}
	}
	all.known[source] = p
	return p, nil
}

// size is about how many instructions an expression becomes. Package syntax keeps the product of repeats small.
func size(tree *syntax.Regexp) int {
	total := 2
	if tree.Op == syntax.OpLiteral {
		total += len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		total += size(sub)
	}
	return total * max(tree.Min, tree.Max, 1)
}

func asserts(s syntax.Inst, op syntax.EmptyOp) bool {
	return s.Op == syntax.InstEmptyWidth && syntax.EmptyOp(s.Arg) == op
}

func consumes(s syntax.Inst) bool { return s.Op >= syntax.InstRune }

func successors(s syntax.Inst) []uint32 {
	switch {
	case s.Op == syntax.InstAlt || s.Op == syntax.InstAltMatch:
		return []uint32{s.Out, s.Arg}
	case s.Op == syntax.InstMatch || s.Op == syntax.InstFail || consumes(s) && len(s.Rune) == 0:
		return nil
	}
	return []uint32{s.Out}
}

// measure works back from the match. No path passes a ^, and only one that takes no more characters passes a $.
func (p *pattern) measure() {
	before, queue := make([][]int, len(p.steps)), []int{}
	p.spread = slices.Repeat([]int32{-1}, len(p.steps))
	p.distance = slices.Repeat([]int32{unlimited}, len(p.steps))
	for i, s := range p.steps {
		for _, next := range successors(s) {
			before[next] = append(before[next], i)
		}
		if s.Op == syntax.InstMatch {
			p.distance[i], queue = 0, append(queue, i)
		}
	}
	for ; len(queue) > 0 && p.all.work.err() == nil; queue = queue[1:] {
		for _, i := range before[queue[0]] {
			p.all.work.spend(1)
			s, distance := p.steps[i], p.distance[queue[0]]
			if consumes(s) {
				distance++
			}
			blocked := asserts(s, syntax.EmptyBeginText) || asserts(s, syntax.EmptyEndText) && distance > 0
			if !blocked && distance < p.distance[i] {
				p.distance[i], queue = distance, append(queue, i)
			}
		}
	}
}

func (p *pattern) farthest(i uint32) int32 {
	if p.spread[i] >= 0 {
		return p.spread[i]
	}
	p.spread[i] = unlimited // A path that comes back here is a loop.
	s, most := p.steps[i], int32(0)
	for _, next := range successors(s) {
		if p.distance[next] < unlimited && !asserts(s, syntax.EmptyEndText) {
			most = max(most, p.farthest(next))
		}
	}
	if consumes(s) && most < unlimited {
		most++
	}
	p.spread[i] = most
	return most
}

// reach returns the place that some instructions lead to without taking a character.
func (p *pattern) reach(from []uint32, atStart bool) *place {
	at, seen := &place{shortest: unlimited}, map[uint32]bool{}
	for len(from) > 0 {
		i := from[len(from)-1]
		from = from[:len(from)-1]
		if p.all.work.spend(4); seen[i] {
			continue
		}
		seen[i], at.shortest = true, min(at.shortest, p.distance[i])
		switch s := p.steps[i]; {
		case consumes(s) && p.distance[i] < unlimited:
			at.waiting, at.longest = append(at.waiting, i), max(at.longest, p.farthest(i))
		case !consumes(s) && (s.Op != syntax.InstEmptyWidth || atStart && asserts(s, syntax.EmptyBeginText)):
			from = append(from, successors(s)...)
		}
	}
	slices.Sort(at.waiting)
	key := fmt.Sprint(at.shortest, at.waiting)
	if p.places[key] == nil {
		p.all.remember(128 + 2*len(key))
		p.places[key] = at
	}
	return p.places[key]
}

func (all *patterns) remember(bytes int) {
	if all.remembered += bytes; all.remembered <= maxRememberedBytes {
		return
	}
	all.remembered = 0
	for _, p := range all.known {
		for _, at := range p.places {
			at.next = nil
		}
		clear(p.places)
		p.start.next = nil
	}
}

func (p *pattern) after(at *place, r rune) *place {
	next := at.next[r]
	if next == nil {
		var from []uint32
		p.all.work.spend(16 + len(at.waiting))
		for _, i := range at.waiting {
			if p.steps[i].MatchRune(r) {
				from = append(from, p.steps[i].Out)
			}
		}
		next = p.reach(from, false)
		if p.all.remember(32); at.next == nil {
			at.next = map[rune]*place{}
		}
		at.next[r] = next
	}
	return next
}

// takes reports whether some character from low to high starts a match of at most room characters.
func (p *pattern) takes(at *place, low, high rune, room int32) bool {
	return slices.ContainsFunc(at.waiting, func(i uint32) bool {
		ranges := p.steps[i].Rune
		if p.all.work.spend(1 + len(ranges)/32); p.distance[i] > room {
			return false
		}
		if len(ranges) == 1 {
			return low <= ranges[0] && ranges[0] <= high
		}
		for j := 0; j < len(ranges) && ranges[j] <= high; j += 2 {
			if ranges[j+1] >= low {
				return true
			}
		}
		return false
	})
}
