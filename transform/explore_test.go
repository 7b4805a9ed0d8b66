package transform

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// The explorer visits every state that two real Links can reach within a few attempts at rotation.
// Any message ever sent may be delivered next, which covers loss, repetition, delay and reordering.
// Either end may crash or give up at any point, and each save may go in any of three ways.

type saveOutcome int

const (
	saveSucceeds saveOutcome = iota
	saveFails
	saveLandsButFails
	saveLies // a planted bug
)

// Actions, beside the delivery of message n >= 0.
const (
	doStart = -1 - iota
	doWork
	doAbort
	doCrash
	doSave
	doAsk
)

// An endState is one end with its disk. It never changes: each step works on a copy.
type endState struct {
	link  Link
	disk  End
	keys  int // drawn so far
	steps map[[2]int]transition
}

type transition struct {
	to   *endState
	sent int // or -1
}

type linkState struct {
	out, in *endState
	sent    [16]uint64 // a set of messages
}

type explorer struct {
	maxKeys  int
	outcomes []saveOutcome
	ends     map[string]*endState
	messages []Message
	senders  []Side
	numbers  map[string]int
	failure  error
}

func (s *endState) copy() *endState {
	c := &endState{link: s.link, disk: s.disk, keys: s.keys, steps: map[[2]int]transition{}}
	c.link.end = copyEnd(s.link.end)
	if s.link.attempt != nil {
		a := *s.link.attempt
		a.next = copyEnd(End{Current: a.next}).Current
		c.link.attempt = &a
	}
	return c
}

func epochNames(e End) (names string) {
	for _, epoch := range e.Epochs() {
		names += epoch.ID.String()
	}
	return names
}

func (s *endState) name() string {
	name := fmt.Sprint(s.disk.Side, s.keys, s.link.unsaved, epochNames(s.link.end), "/", epochNames(s.disk))
	if a := s.link.attempt; a != nil {
		name += fmt.Sprintf("%x %x %v %v", a.offered, a.key, a.working, a.vectors != nil)
	}
	return name
}

func (x *explorer) step(from *endState, action int, outcome saveOutcome) transition {
	if t, ok := from.steps[[2]int{action, int(outcome)}]; ok {
		return t
	}
	s := from.copy()
	l := &s.link
	l.rand = source(byte(10*len(l.end.Side) + s.keys))
	l.save = func(e End) error {
		if outcome == saveSucceeds || outcome == saveLandsButFails {
			s.disk = copyEnd(e)
		}
		if outcome == saveSucceeds || outcome == saveLies {
			return nil
		}
		return errors.New("disk full")
	}
	before := l.attempt
	reply := x.act(s, action)
	if l.attempt != nil && l.attempt != before {
		s.keys++
	}
	t := transition{to: from, sent: -1}
	if s.keys <= x.maxKeys {
		if x.ends[s.name()] == nil {
			x.ends[s.name()] = s
		}
		t = transition{x.ends[s.name()], x.number(reply, l.end.Side)}
	}
	from.steps[[2]int{action, int(outcome)}] = t
	return t
}

func (x *explorer) act(s *endState, action int) *Message {
	l := &s.link
	var result Result
	switch action {
	case doStart:
		if offer, err := l.Start(); err == nil {
			return &offer
		}
	case doWork:
		if w := l.Work(); w != nil {
			w.Run()
			result, _ = l.Finish(w)
		}
	case doAbort:
		l.Abort()
	case doCrash:
		*l = *Resume(copyEnd(s.disk), nil, nil)
	case doSave:
		_ = l.Save()
	case doAsk:
		ask := l.Ask()
		return &ask
	default:
		if result, _ = l.Receive(x.messages[action]); result.Verdict >= Gone {
			x.failure = fmt.Errorf("the real neighbour got verdict %d", result.Verdict)
		}
	}
	return result.Reply
}

func (x *explorer) number(m *Message, sender Side) int {
	if m == nil {
		return -1
	}
	name := fmt.Sprint(sender, *m)
	if _, ok := x.numbers[name]; !ok {
		x.numbers[name] = len(x.messages)
		x.messages, x.senders = append(x.messages, *m), append(x.senders, sender)
	}
	return x.numbers[name]
}

// successors returns the states one step away. A step that only sends a message takes nothing away
// from what can happen next, so when there is one it is the only step that needs following.
func (x *explorer) successors(s linkState) (next []linkState) {
	for _, end := range []*endState{s.out, s.in} {
		for action := doAsk; action < len(x.messages); action++ {
			if action >= 0 && (s.sent[action/64]>>(action%64)&1 == 0 || x.senders[action] == end.disk.Side) {
				continue
			}
			for _, outcome := range x.outcomes {
				t, n := x.step(end, action, outcome), s
				if t.sent >= 0 {
					n.sent[t.sent/64] |= 1 << (t.sent % 64)
				}
				switch {
				case t.to == end && n != s:
					return []linkState{n}
				case t.to == end:
					continue
				case end == s.out:
					n.out = t.to
				default:
					n.in = t.to
				}
				next = append(next, n)
			}
		}
	}
	return next
}

// checkPair requires that the link would work whichever ends lost power, and that it can rotate again.
func checkPair(out, in *endState) error {
	for _, a := range []End{out.link.end, out.disk} {
		for _, b := range []End{in.link.end, in.disk} {
			i := slices.IndexFunc(b.Epochs(), func(e Epoch) bool { return e.ID == a.Current.ID })
			if i < 0 {
				return errors.New("no epoch in common")
			}
			if e := bridgeError(a.Current.Port, b.Epochs()[i].Port); e > 1e-6 {
				return fmt.Errorf("the ports miss the bridge by %g", e)
			}
		}
	}
	for _, s := range []*endState{out, in} {
		if !s.link.unsaved && epochNames(s.disk) != epochNames(s.link.end) && len(s.disk.Epochs()) > 1 {
			return errors.New("an erased port is still on disk, and nothing will remove it")
		}
	}
	a, b := &out.copy().link, &in.copy().link
	a.rand, a.save, b.rand, b.save = source(100), saveNothing, source(101), saveNothing
	a.Abort() // as on losing a connection
	b.Abort()
	rotations := a.end.Rotations
	if exchange(a, b, a.Ask(), nil) != Proven {
		return errors.New("the ends do not resynchronise")
	}
	if rotate(a, b); b.end.Rotations != rotations+1 || epochNames(a.end) != epochNames(b.end) {
		return errors.New("the link cannot rotate again")
	}
	return nil
}

func explore(maxKeys int, outcomes ...saveOutcome) (states int, deepest uint64, err error) {
	x := &explorer{maxKeys: maxKeys, outcomes: outcomes, ends: map[string]*endState{}, numbers: map[string]int{}}
	out, in := newEnds(2)
	first := linkState{out: (&endState{link: Link{end: out}, disk: out}).copy(), in: (&endState{link: Link{end: in}, disk: in}).copy()}
	seen := map[linkState]bool{first: true}
	checked := map[[2]*endState]bool{}
	for queue := []linkState{first}; len(queue) > 0 && x.failure == nil; queue = queue[1:] {
		s := queue[0]
		if pair := [2]*endState{s.out, s.in}; !checked[pair] {
			checked[pair], deepest = true, max(deepest, s.in.disk.Rotations)
			x.failure = checkPair(s.out, s.in)
		}
		for _, n := range x.successors(s) {
			if !seen[n] {
				seen[n], queue = true, append(queue, n)
			}
		}
	}
	return len(seen), deepest, x.failure
}

func TestEveryInterleavingKeepsTheLink(t *testing.T) {
	const attempts = 3
	states, deepest, err := explore(attempts, saveSucceeds, saveFails, saveLandsButFails)
	t.Logf("%d states", states)
	if err != nil || deepest != attempts {
		t.Fatalf("after %d states and %d rotations: %v", states, deepest, err)
	}
}

func TestTheExplorerCatchesADiskThatLies(t *testing.T) {
	if _, _, err := explore(1, saveSucceeds, saveLies); err == nil || !strings.Contains(err.Error(), "no epoch in common") {
		t.Fatalf("got %v", err)
	}
}
