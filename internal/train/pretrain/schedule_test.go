package pretrain

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

// numbered gives examples of 8 tokens, which begin with their number.
type numbered struct{ next int }

func (d *numbered) Next() (corpus.Example, error) {
	d.next++
	return corpus.Example{Tokens: append([]int32{int32(d.next)}, make([]int32, 8)...), Learn: slices.Repeat([]bool{true}, 9)}, nil
}

func (d *numbered) Position() corpus.Position { return corpus.Position{Example: d.next} }

func newSchedule(tokens int64, crew Crew) *Schedule {
	return NewSchedule(0, Progress{Settings: Settings{Tokens: tokens, Rate: 1, Window: 8, Batch: 96}}, &numbered{}, crew)
}

func TestEachExampleIsTrainedOnceWhateverFails(t *testing.T) {
	for seed := range uint64(200) {
		random, entries := rand.New(rand.NewPCG(seed, 0)), []peer.ID{"e1", "e2"}
		s, now := newSchedule(8*200, Crew{entries, {"a", "b", "c"}}), time.Unix(1, 0)
		out, at, trained, counted := map[int]*Task{}, map[int]peer.ID{}, map[int32]int{}, 0
		for turn := 0; !s.Progress().Finished(); turn++ {
			if now = now.Add(time.Millisecond); turn > 1e5 {
				t.Fatalf("seed %d: the run is stuck at %+v", seed, s.Progress())
			}
			entry, ids := entries[random.IntN(2)], slices.Sorted(maps.Keys(out))
			switch choice := random.IntN(20); {
			case choice < 9:
				if task, _ := s.Next(entry, now); task != nil {
					out[task.ID], at[task.ID] = task, entry
				}
			case choice == 9:
				s.Lose(entry)
				maps.DeleteFunc(out, func(id int, _ *Task) bool { return at[id] == entry })
			case choice == 10:
				s.BeginClosing()
				counted += s.Close()["a"]
				s.Open(turn)
			case len(ids) > 0:
				id := ids[random.IntN(len(ids))]
				report := Report{ID: id, Route: []peer.ID{at[id], "a"}}
				if choice < 14 {
					report.Failure = "it broke"
				}
				for _, sequence := range out[id].Minibatch.Sequences {
					trained[sequence.Tokens[0]] += 1 - min(len(report.Failure), 1)
				}
				delete(out, id)
				for _, from := range []peer.ID{"stranger", at[id], at[id]} { // Only one of these counts.
					if _, err := s.Finish(from, report, now); err != nil {
						t.Fatal(err)
					}
				}
			}
		}
		times := slices.Collect(maps.Values(trained))
		if counted += s.Close()["a"]; len(times) != 200 || slices.Min(times) != 1 || slices.Max(times) != 1 || counted != 8*200 {
			t.Fatalf("seed %d: %d tokens were counted, and the examples were trained so often: %v", seed, counted, trained)
		}
	}
}

func TestARoundWaitsForAStragglerOnlyIfItIsTheOnlyRoute(t *testing.T) {
	for _, holders := range [][]peer.ID{{"a"}, {"a", "b"}} {
		s, now := newSchedule(1e6, Crew{{"e"}, holders}), time.Unix(1, 0)
		_, _ = s.Next("e", now)
		quick, _ := s.Next("e", now)
		_, _ = s.Finish("e", Report{ID: quick.ID, Route: []peer.ID{"e", "a"}}, now.Add(time.Second))
		s.BeginClosing()
		if s.MayClose(now.Add(1900*time.Millisecond)) || s.MayClose(now.Add(2100*time.Millisecond)) != (len(holders) == 2) {
			t.Errorf("with %d holders the round does not wait as long as it should", len(holders))
		}
	}
}

func TestMinibatchesAreGivenUpEverMoreSlowlyIfNoneEnds(t *testing.T) {
	s, now := newSchedule(1e6, Crew{{"e"}, {"a", "b"}}), time.Unix(1, 0)
	_, _ = s.Next("e", now)
	for _, limit := range []time.Duration{leastStall, 2 * leastStall, 4 * leastStall} {
		if now = now.Add(limit); s.MayClose(now) || !s.MayClose(now.Add(time.Second)) {
			t.Fatalf("the limit is not %s", limit)
		}
		s.Reopen(now)
	}
}

func TestEveryHolderIsDealtToSomeEntry(t *testing.T) {
	entries := []peer.ID{"e1", "e2", "e3"}
	for round := range 20 {
		holders := []peer.ID{"a", "b", "c", "d", "e"}[:1+round%5]
		crew, hands := Crew{entries, holders}, map[peer.ID]int{}
		for _, holder := range holders {
			for _, entry := range entries {
				if crew.IsDealt(entry, round, 1, holder) {
					hands[entry], hands[holder] = hands[entry]+1, hands[holder]+1
				}
			}
			if len(holders) >= 3 && hands[holder] != 1 {
				t.Errorf("%d entries have holder %s of %d", hands[holder], holder, len(holders))
			}
		}
		if len(hands) != len(entries)+len(holders) {
			t.Errorf("of %d holders, the deal is %v", len(holders), hands)
		}
	}
}

func TestARunEndsIfEveryMinibatchIsDropped(t *testing.T) {
	s := newSchedule(1e6, Crew{{"e"}})
	for range maxDropsInARow {
		task, _ := s.Next("e", time.Unix(1, 0))
		if _, err := s.Finish("e", Report{ID: task.ID, Failure: "NaN", Dropped: true}, time.Unix(1, 0)); err != nil {
			return
		}
	}
	t.Error("it went on")
}

// fan is an entry with a link to and from each of some holders of stage 1.
func fan(ids ...peer.ID) *routing.Ring {
	entry := routing.Holder{ID: "e"}
	var holders []routing.Holder
	for i, id := range ids {
		in, out := transform.LinkID{1, byte(i)}, transform.LinkID{2, byte(i)}
		entry.Links = append(entry.Links, routing.Link{ID: in, Side: transform.Out, Neighbour: id, Verified: true}, routing.Link{ID: out, Side: transform.In, Neighbour: id, Verified: true})
		holders = append(holders, routing.Holder{ID: id, Stage: 1, Links: []routing.Link{
			{ID: in, Side: transform.In, Neighbour: "e", Verified: true}, {ID: out, Side: transform.Out, Neighbour: "e", Verified: true},
		}})
	}
	return routing.NewRing(entry, 2, holders)
}

func TestASlowHolderGetsFewerMinibatchesAndAShunnedOneNone(t *testing.T) {
	type flight struct {
		route       routing.Route
		began, ends time.Time
	}
	d, now := NewDispatcher(rand.New(rand.NewPCG(1, 1))), time.Unix(1, 0)
	takes := map[peer.ID]time.Duration{"fast": time.Second, "slow": 5 * time.Second, "bad": time.Second}
	ring, done := fan("fast", "slow", "bad"), map[peer.ID]int{}
	var flights []flight
	for range 600 {
		for d.Shun("bad", now); len(flights) < 2; {
			route, err := d.Take(ring, now, func(int, peer.ID) bool { return true })
			if err != nil {
				t.Fatal(err)
			}
			flights = append(flights, flight{route, now, now.Add(takes[route[1].Peer])})
		}
		slices.SortFunc(flights, func(a, b flight) int { return a.ends.Compare(b.ends) })
		now = flights[0].ends
		d.Return(flights[0].route, now.Sub(flights[0].began))
		done[flights[0].route[1].Peer]++
		flights = flights[1:]
	}
	if done["bad"] > 0 || done["slow"] < 95 || done["slow"] > 105 {
		t.Errorf("the holders did %v", done)
	}
}

func TestAJobGoesOnOnlyFromARunOfTheSameData(t *testing.T) {
	start, further := corpus.Position{Data: "a"}, corpus.Position{Data: "a", Example: 9}
	for name, c := range map[string]struct {
		job          Job
		data         string
		done, tokens int64
		want         int64 // -1 for an error
	}{
		"unfinished":             {data: "a", done: 50, tokens: 100, want: 50},
		"finished, and extended": {data: "a", done: 103, tokens: 200, want: 103},
		"finished":               {data: "a", done: 103, tokens: 100, want: 103},
		"shorter than is done":   {data: "a", done: 50, tokens: 40, want: -1},
		"other data, unfinished": {data: "b", done: 50, tokens: 100, want: -1},
		"other data, finished":   {data: "b", done: 103, tokens: 100},
		"restarted":              {job: Job{Restart: true}, data: "a", done: 50, tokens: 40},
	} {
		start.Data = c.data
		got, err := c.job.Begin(Settings{Tokens: c.tokens}, start, Progress{Settings: Settings{Tokens: 100}, Done: c.done, Position: further})
		if (err != nil) != (c.want < 0) || err == nil && (got.Done != c.want || (got.Position == further) != (c.want > 0) || got.Tokens != c.tokens) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
