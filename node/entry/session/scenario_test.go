package session

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/tree"
)

var update = flag.Bool("update", false, "rewrite the scenarios' expected output")

const divider = "----\n"

// TestScenarios runs each file in testdata: commands, a divider, and the output expected. `go test -update` rewrites the output.
//
//	holder NAME [KEY=VALUE...]   adds or changes a holder, whose name starts with its stage; "entry" names the entry's own stage
//	    speed=N operator=NAME version=NAME cached=TOKENS delay=DURATION unverified=true gone=true
//	    quiet=true unlinked=HOLDER                   it has no link from that one
//	    replays=false gap=FIRST-END claims=TOKENS    about its cache
//	    refuses=full|small|broken                    at Open
//	    fails=lost|silent|unsent|local after=FRAMES  at Receive
//	    fails=link reporter=HOLDER                   its link from that one breaks; with fails=lost, that one tells of it first
//	    state=NUMBER                                 what it makes of every state, which should be 1
//	entry [KEY=VALUE...]         canary=true halted=true credit=TOKENS unpaid=true new=true
//	in DURATION COMMAND          runs a command later, and wakes a session that waits
//	sleep DURATION
//	ask TOKENS [KEY=VALUE...]    begins an answer: routes=N version=NAME nowait=true prefix=TOKENS on=HOLDER,...
//	decode N                     takes N states, and sends a token after each
//	put KNOWN GUESSES            sends a frame of drawn tokens and guesses
//	right N                      confirms N guesses
//	receive                      takes one frame's states
//	end                          prints the answer's summary
//	suspects                     prints the holders' penalties
//
// Unless it says otherwise, a holder is linked to every one of the next stage. The entry started an hour ago, unless `entry new=true` says otherwise.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			file, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			commands, want, _ := strings.Cut(strings.ReplaceAll(string(file), "\r\n", "\n"), divider)
			w := newWorld(t)
			for line := range strings.Lines(commands) {
				if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
					w.run(words)
				}
			}
			if got := w.out.String(); *update {
				if err := os.WriteFile(path, []byte(commands+divider+got), 0o600); err != nil {
					t.Fatal(err)
				}
			} else if got != want {
				t.Errorf("got:\n%s\nwant:\n%s", got, want)
			}
		})
	}
}

// settings are a command's KEY=VALUE words.
type settings map[string]string

func (w *world) settings(words []string, keys string) settings {
	s := settings{}
	for _, word := range words {
		key, value, ok := strings.Cut(word, "=")
		if !ok || !slices.Contains(strings.Fields(keys), key) {
			w.t.Fatalf("%q sets none of: %s", word, keys)
		}
		s[key] = value
	}
	return s
}

func (w *world) number(text string) int {
	n, err := strconv.Atoi(cmp.Or(text, "0"))
	if err != nil {
		w.t.Fatal(err)
	}
	return n
}

func (w *world) duration(text string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(text, "0s"))
	if err != nil {
		w.t.Fatal(err)
	}
	return d
}

func (w *world) run(words []string) {
	command, args := words[0], words[1:]
	if !slices.Contains([]string{"holder", "entry", "in", "sleep"}, command) {
		w.print("> %s", strings.Join(words, " "))
	}
	switch command {
	case "holder":
		id := peer.ID(args[0])
		if w.holders[id] == nil {
			w.holders[id] = settings{}
		}
		maps.Copy(w.holders[id], w.settings(args[1:], "speed operator version cached delay unverified gone quiet unlinked replays gap claims refuses fails after reporter state"))
		w.stirred = w.stirred || strings.Contains(strings.Join(args, " "), "quiet=")
	case "entry":
		s := w.settings(args, "canary halted credit unpaid new")
		if maps.Copy(w.entry, s); s["new"] == "true" {
			w.config.Started = w.now
		}
	case "in":
		w.later = append(w.later, scheduled{w.now.Add(w.duration(args[0])), args[1:]})
		slices.SortStableFunc(w.later, func(a, b scheduled) int { return a.at.Compare(b.at) })
	case "sleep":
		w.sleep(w.duration(args[0]), false)
	case "ask":
		w.ask(w.number(args[0]), w.settings(args[1:], "routes version nowait prefix on"))
	case "decode":
		for range w.number(args[0]) {
			if !w.receive() || !w.charge(1) {
				break
			}
			w.put(1, 0)
		}
	case "put":
		w.put(w.number(args[0]), w.number(args[1]))
	case "right":
		w.confirm(w.number(args[0]))
	case "receive":
		w.receive()
	case "end":
		for _, d := range w.drivers {
			s := d.session.Summary()
			w.print("%sroute %v, computed %d, cached %d, failovers %d", d.label, names(s.Route.Holders()), s.Computed, s.Cached, s.Failovers)
		}
		w.print("charged %d", w.meter.Charged)
	case "suspects":
		_, holders := w.config.Router.Candidates(Need{}, nil)
		var penalties []string
		for _, h := range holders {
			if h.Penalty > 0 {
				penalties = append(penalties, fmt.Sprintf("%s +%s", string(h.ID), h.Penalty))
			}
		}
		w.print("%s", cmp.Or(strings.Join(penalties, ", "), "none"))
	default:
		w.t.Fatalf("no command %q", command)
	}
}

func TestATokenAllocatesNothing(t *testing.T) {
	w := newWorld(t)
	w.run([]string{"holder", "1a"})
	s, token, position := New(w.config, Request{Capacity: 200}), []int32{7}, 0
	meter := Meter{Account: w, Routes: 1, Now: w.config.Router.Now}
	if step := s.Next(); step.Action != Open {
		t.Fatalf("got %+v", step)
	}
	s.Opened(make([]Holding, 2), time.Millisecond)
	allocations := testing.AllocsPerRun(100, func() {
		s.Put(token...)
		s.Order(tree.Frame{Position: position, Tokens: token})
		position++
		frame := s.Next().Frame
		s.Sent(frame)
		next := s.Next()
		use, err := s.Received(frame)
		if _, refusal := meter.Charge(1); next.Action != Receive || !use || err != nil || refusal != nil {
			t.Fatalf("at %d: %+v, %t, %v, %v", position, next, use, err, refusal)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations for each token", allocations)
	}
}
