package diloco

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var cheats = []string{"", "noise", "reversed", "huge", "NaN", "two-faced", "withholds", "garbles"}

// storm loses messages and crashes machines, sometimes all at once, and then sees that everyone comes together again.
func storm(seed uint64, bug string) error {
	w := newWorld(seed, 1+int(seed%2), 3+int(seed%3)/2)
	w.bug, w.loss, w.diskFault = bug, 0.01, 0.02
	w.holders[len(w.holders)-2].cheat = cheats[seed%uint64(len(cheats))]
	w.boot()
	for range 10 {
		w.runUntil(w.upTo(6*time.Second), func() bool { return false })
		machines := append([]*machine{w.office}, w.holders...)
		switch w.rng.IntN(6) {
		case 0:
			for _, m := range machines {
				m.crash()
			}
		case 1:
			w.add(1).boot()
		default:
			machines[w.rng.IntN(len(machines))].crash()
		}
		w.checkKept()
	}
	w.loss, w.diskFault = 1e-9, 0
	for _, m := range w.holders { // The only holder that is left with a round may be the cheat.
		m.cheat = strings.NewReplacer("withholds", "was", "garbles", "was").Replace(m.cheat)
	}
	together := func() bool {
		return w.entry != nil && len(w.entry.Current(0))+len(w.entry.Current(1)) == len(w.holders)
	}
	if !w.runRounds(2, 2*time.Minute) || !w.runUntil(time.Minute, together) {
		w.fail("training did not go on after the storm: %d rounds, and %v", len(w.closed), w.failures)
	}
	return w.broken
}

func TestStorms(t *testing.T) {
	seeds, _ := strconv.Atoi(os.Getenv("GIMBAL_TEST_SEEDS"))
	for seed := range uint64(max(seeds, 8)) {
		if err := storm(seed, ""); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func must(t *testing.T, w *world, finished bool) {
	t.Helper()
	if w.broken != nil || !finished {
		t.Fatalf("after %d rounds: %v; rounds failed with %v", len(w.closed), w.broken, w.failures)
	}
}

// settled is a world in which every holder takes part.
func settled(t *testing.T, w *world) *world {
	t.Helper()
	must(t, w, w.boot().runUntil(time.Minute, func() bool {
		return len(w.closed) > 0 && len(w.closed[len(w.closed)-1].Verdicts) == len(w.holders)
	}))
	return w
}

func TestTheChecksCatchPlantedBugs(t *testing.T) {
	for bug, want := range map[string]string{
		"updates are not saved":             "no disk has",
		"anyone is approved":                "stranger",
		"one CPU rounds otherwise":          "for itself",
		"a change is shown before the list": "copy",
		"a holder commits twice":            "two commitments",
	} {
		w := newWorld(1, 1, 3)
		w.bug = bug
		if bug == "anyone is approved" {
			w.add(1).stranger = true
		}
		if w.boot().runRounds(5, time.Minute); w.broken == nil || !strings.Contains(w.broken.Error(), want) {
			t.Errorf("where %s, the checks found: %v", bug, w.broken)
		}
	}
}

func TestOneCheatOfThreeIsUnpaidAndCostsNoRound(t *testing.T) {
	for _, cheat := range append(cheats, "false result") {
		t.Run(cheat, func(t *testing.T) {
			w := settled(t, newWorld(2, 1, 3))
			w.holders[2].cheat = cheat
			w.holders[2].core.HolderConfig = w.holders[2].config(w.holders[2].core.Disk)
			began := w.now
			must(t, w, w.runRounds(6, time.Minute) && len(w.failures) == 0)
			named := slices.ContainsFunc(w.closed, func(o Outcome) bool { return len(o.Evidence) > 0 })
			if named != (cheat == "NaN" || cheat == "two-faced") {
				t.Errorf("named is %v", named)
			}
			if took := w.now.Sub(began); took > 6*time.Second+3*w.shape.grace() {
				t.Errorf("six rounds took %s", took)
			}
			if last := w.closed[len(w.closed)-1]; w.keepers(last.Mark(1), 1) < 2 {
				t.Error("only one disk has the last round")
			}
		})
	}
}

func TestASilentHolderSeldomCostsItsGrace(t *testing.T) {
	for _, holders := range []int{2, 3} {
		w := settled(t, newWorld(3, 1, holders))
		w.holders[2].silent, w.loss = true, 1e-9
		began := w.now
		must(t, w, w.runRounds(12, time.Minute) && len(w.failures) == 0)
		if took := w.now.Sub(began); took > 12*time.Second+w.shape.grace() {
			t.Errorf("with %d holders, twelve rounds took %s", holders, took)
		}
		w.holders[2].silent = false
		must(t, w, w.runUntil(time.Minute, func() bool { return len(w.closed[len(w.closed)-1].Verdicts) == 1+holders }))
	}
}

func TestAHolderThatIsAlwaysJustInTimeIsBenchedAndNoOther(t *testing.T) {
	w := settled(t, newWorld(3, 1, 3))
	slow, began, before := w.holders[2], w.now, len(w.closed)
	slow.lag, w.loss = 400*time.Millisecond, 1e-9
	must(t, w, w.runRounds(30, 2*time.Minute) && len(w.failures) == 0)
	if took := w.now.Sub(began); took > 36*time.Second {
		t.Errorf("30 rounds took %s", took)
	}
	for _, outcome := range w.closed[before:] {
		if count(outcome.Verdicts, func(v Verdict) bool { return v.Accepted && v.Holder != slow.id }) != 3 {
			t.Errorf("round %d has %+v", outcome.Round, outcome.Verdicts)
		}
	}
}

func TestLongRoundsAllowMoreTimeToAverage(t *testing.T) {
	w := settled(t, newWorld(3, 1, 3))
	w.longer = 2 * time.Minute
	must(t, w, w.runRounds(2, time.Hour))
	w.holders[2].lag = 2 * w.shape.grace()
	must(t, w, w.runRounds(2, time.Hour)) // The world checks that every change is accepted.
	if last := w.closed[len(w.closed)-1]; len(last.Verdicts) != 4 {
		t.Errorf("the last round has %+v", last.Verdicts)
	}
}

func TestTheOnlyHolderWithWorkIsNotDroppedForOneWithout(t *testing.T) {
	w := settled(t, newWorld(3, 2))
	worker := w.holders[0]
	w.idle = w.holders[1]
	must(t, w, w.runRounds(2, time.Minute))
	must(t, w, w.runUntil(time.Minute, func() bool { return worker.core.ballot != nil }))
	worker.lag = w.shape.grace() * 5 / 4
	must(t, w, w.runRounds(1, time.Minute) && len(w.failures) == 0)
}

func TestChangesThatNothingConfirmsArePaidOnlyToHoldersWithAGoodRecord(t *testing.T) {
	w := newWorld(3, 3)
	w.holders[2].cheat, w.loss = "noise", 1e-9
	must(t, w, settled(t, w).runRounds(2, time.Minute))
	w.converged, w.holders[2].cheat = true, "" // It is no worse than the others now.
	paid := func(rounds int) int {
		must(t, w, w.runRounds(rounds, time.Minute))
		return count(w.closed[len(w.closed)-1].Verdicts, func(v Verdict) bool { return v.Accepted })
	}
	if soon, later := paid(2), paid(window); soon != 2 || later != 0 {
		t.Errorf("%d were paid at first, and %d later", soon, later)
	}
}

func TestAStageFallsBackWhenItsLastCheckpointIsLostForGood(t *testing.T) {
	for _, behind := range []int{3, window + 2} {
		w := settled(t, newWorld(3, 2, 2))
		w.loss = 1e-9
		lost, left := w.holders[2], w.holders[3]
		left.kill()
		must(t, w, w.runRounds(behind, time.Minute))
		lost.kill()
		left.boot()
		older, other, last := left.core.Weights(nil), w.holders[0].core.Weights(nil), w.entry.record
		went := w.runUntil(3*time.Minute, func() bool {
			return w.entry.record.Round > last.Round && len(w.entry.Current(1)) == 1 && len(w.entry.Current(0)) == 2
		})
		if must(t, w, went == (behind <= window)); went {
			if !slices.Equal(left.core.Weights(nil), older) || !slices.Equal(w.holders[0].core.Weights(nil), other) || string(w.entry.record.Progress) != string(last.Progress) {
				t.Error("falling back changed weights or progress")
			}
			must(t, w, w.runRounds(2, time.Minute))
		}
		lost.boot()
		must(t, w, w.runUntil(2*time.Minute, func() bool { return w.entry.record.Round > last.Round+3 && len(w.entry.Current(1)) == 2 }))
	}
}

func TestARoundThatHasClosedKeepsItsOutcomeWhenCancelled(t *testing.T) {
	w := settled(t, newWorld(3, 2))
	last := w.entry.record.Round
	must(t, w, w.runUntil(time.Minute, func() bool { return w.entry.record.Round > last }))
	w.entry.Cancel()
	if outcome, _, err := w.entry.Finished(); err != nil || outcome.Round != last+1 || len(outcome.Verdicts) != 2 {
		t.Errorf("it gave %+v and %v", outcome, err)
	}
}

func TestOneLiarOfTwoStopsTheRoundsUntilItIsIsolated(t *testing.T) {
	w := settled(t, newWorld(3, 2))
	liar, before := w.holders[1], len(w.closed)
	liar.cheat = "false result"
	must(t, w, w.runUntil(time.Minute, func() bool { return len(w.failures) == 3 }))
	if len(w.closed) != before || !strings.Contains(w.failures[2].Error(), "disagree") {
		t.Fatalf("%d rounds closed, and others failed with %v", len(w.closed)-before, w.failures)
	}
	liar.isolated = true
	must(t, w, w.runRounds(2, time.Minute))
}

func TestAJoinerCatchesUpThoughItsDownloadOutlastsEveryUpdateThatIsKept(t *testing.T) {
	for _, sponsors := range []int{1, 2} {
		w := newWorld(4, sponsors)
		w.shape = Shape{12 * 256, 128}
		settled(t, w)
		joiner, before, began := w.add(0), len(w.closed), w.now
		joiner.bulkDelay = time.Duration(sponsors) * 1500 * time.Millisecond
		for _, m := range w.holders {
			m.gave = 0
		}
		joiner.boot()
		must(t, w, w.runUntil(time.Minute, func() bool { return len(w.closed[len(w.closed)-1].Verdicts) == sponsors+1 }))
		rounds := len(w.closed) - before
		if rounds < 2*window || w.now.Sub(began) > time.Duration(rounds)*time.Second {
			t.Errorf("it joined in %d rounds and %s", rounds, w.now.Sub(began))
		}
		for _, m := range w.holders[:sponsors] {
			if share := w.shape.pieces() / sponsors; m.gave < share-2 || m.gave > share+4 {
				t.Errorf("one of %d sponsors gave %d of %d pieces", sponsors, m.gave, w.shape.pieces())
			}
		}
	}
}

func TestALoneHolderKeepsItsWeightsAndItsCheckpointFollows(t *testing.T) {
	w := settled(t, newWorld(5, 1))
	m := w.holders[0]
	for range 2 * window {
		must(t, w, w.runRounds(1, time.Minute))
		for i, saved := range m.core.Weights(nil) {
			if off := saved - m.live[i]; off > 3e-4 || off < -3e-4 {
				t.Fatalf("the checkpoint is %g from the replica", off)
			}
		}
		if m.core.Rebase(m.start) != nil {
			t.Fatal("the round changed the replica")
		}
		m.start = m.core.Start()
	}
	if len(m.files) > window+3 {
		t.Errorf("it keeps %d files", len(m.files))
	}
}

func TestAnEntryThatLostItsRecordTakesTheHolders(t *testing.T) {
	w := settled(t, newWorld(6, 1, 2))
	old := w.office.files[recordFile]
	for _, file := range [][]byte{old, nil, []byte("damaged")} {
		must(t, w, w.runRounds(2, time.Minute))
		last := w.entry.record.Round
		w.office.crash()
		w.office.files[recordFile] = file
		must(t, w, w.runRounds(1, time.Minute))
		if w.entry.record.Round != last+1 {
			t.Errorf("round %d followed round %d", w.entry.record.Round, last)
		}
	}
}

func TestADamagedCheckpointIsFetchedAgainAndNeverDrawnAgain(t *testing.T) {
	w := settled(t, newWorld(7, 2))
	founder := w.holders[0]
	founder.kill()
	founder.files[checkpointFile][1000]++
	delete(founder.files, reachedFile)
	founder.boot()
	if err := founder.core.Obey(Order{Step: Begin}, nil); err != nil || founder.core.Damage == nil || founder.core.state.blob != nil {
		t.Fatalf("%v; it has begun again", err)
	}
	w.loss = 1e-9
	must(t, w, w.runUntil(time.Minute, func() bool { return founder.core.Damage == nil }))
}

func TestALoneHoldersRestartIsToldAsLostWork(t *testing.T) {
	w := settled(t, newWorld(8, 1, 1))
	must(t, w, w.runUntil(time.Second, func() bool { return w.working }))
	w.holders[1].kill()
	w.holders[1].boot()
	must(t, w, w.runRounds(1, time.Minute))
	if len(w.failures) != 1 || !errors.Is(w.failures[0], ErrWorkLost) {
		t.Errorf("rounds failed with %v", w.failures)
	}
}

// The entry signs what it likes, and has a stranger that claims to hold the stage.
func TestAnEntryCanNeitherPlantWeightsNorEraseThem(t *testing.T) {
	w := settled(t, newWorld(9, 1))
	must(t, w, w.runRounds(2, time.Minute))
	w.office.kill()
	victim, stranger := w.holders[0], w.add(0)
	stranger.stranger = true
	stranger.boot()
	stranger.core.state = w.shape.firstCheckpoint(w.noise(1))
	stranger.core.state.index[0] = 100
	own, last := victim.core.Start().Mark, victim.core.record
	order := func(o Order) (answer Answer) {
		victim.obey(o, func(a Answer, _ error) { answer = a })
		w.runUntil(time.Second, func() bool { return false })
		return answer
	}

	attempt := Ballot{own, 1}
	order(Order{Step: Commit, Ballot: attempt})
	stranger.core.ballot = &ballot{Ballot: attempt}
	planted, _ := stranger.core.pledge(w.shape.quantise(make([]byte, hashBytes), w.noise(1)), 1)
	stranger.core.ballot.list = []*change{planted}
	if answer := order(Order{Step: Average, Ballot: attempt, List: []Listed{{planted.pledge, victim.core.sponsors}}}); answer.Result != nil {
		t.Error("a stranger's change was averaged")
	}
	for _, mark := range []Mark{w.records[0].Mark(0), {own.Round, Hash{1}}, {own.Round + 1, Hash{1}}, stranger.core.Start().Mark} {
		forger := NewEntry(EntryConfig{Training: testTraining, Key: w.office.key, Disk: memoryDisk{files: map[string][]byte{}}})
		_ = forger.decide(Record{Round: mark.Round, Roots: []Hash{mark.Root}})
		order(Order{Step: Settle, Record: forger.signed, Sponsors: append(victim.core.sponsors, stranger.id)})
		order(Order{Step: Begin})
		if victim.core.Start().Mark != own || w.keepers(own, 0) != 1 {
			t.Errorf("told of %v, the holder gave up its checkpoint", mark)
		}
	}
	victim.kill()
	victim.boot()
	if answer := order(Order{Step: Settle, Record: last}); *answer.At != own {
		t.Errorf("it came back at %v", answer.At)
	}
	must(t, w, true)
}

func TestRoundsLengthenOnceTheDisksBudgetIsSpent(t *testing.T) {
	w := settled(t, newWorld(10, 2))
	if w.entry.Due(19, w.now) || !w.entry.Due(20, w.now) {
		t.Error("a round of two holders is not due at 10 steps each")
	}
	w.entry.spent = w.now.Add(time.Hour)
	w.entry.Shapes[0].Values = 1e9 // Only the entry's reckoning grows.
	must(t, w, w.runRounds(1, time.Minute))
	wait := time.Duration(float64(w.entry.Shapes[0].roundWrites()) / DailyWrites * 24 * float64(time.Hour))
	if w.entry.Due(1000, w.now.Add(wait*9/10)) || !w.entry.Due(20, w.now.Add(wait)) {
		t.Errorf("the next round is not due after %s", wait)
	}
}

func TestWhatRoundingLeavesOutGoesIntoTheNextChange(t *testing.T) {
	w := settled(t, newWorld(11, 2))
	m := w.holders[0]
	must(t, w, w.runRounds(1, time.Minute))
	var sent []float32
	must(t, w, w.runUntil(time.Minute, func() bool { return m.core.ballot != nil }))
	for _, piece := range m.core.ballot.own.pieces {
		values := make([]float32, w.shape.Piece)
		addScaled(values, piece, 1)
		sent = append(sent, values...)
	}
	before := m.core.Weights(nil)
	must(t, w, w.runUntil(time.Minute, func() bool { return m.core.ballot == nil }))
	after, next := m.core.Weights(nil), m.core.Rebase(m.start)
	for i := range next {
		if off := (next[i] - after[i]) - (m.live[i] - before[i] - sent[i]); off > 1e-6 || off < -1e-6 {
			t.Fatalf("weight %d has lost %g", i, off)
		}
	}
}

func FuzzAnOrder(f *testing.F) {
	w := newWorld(12, 2).boot()
	w.runRounds(3, time.Minute)
	m := w.holders[0]
	w.runUntil(time.Minute, func() bool { return m.core.ballot != nil && m.core.ballot.list != nil })
	attempt, list := m.core.ballot.Ballot, []Listed{{Pledge: m.core.ballot.own.pledge}}
	for _, order := range []Order{{Step: Settle, Record: m.core.record}, {Step: Average, Ballot: attempt, List: list}, {Step: Commit, Ballot: attempt, Tokens: -1}} {
		data, _ := json.Marshal(order)
		f.Add(data, 0)
	}
	f.Fuzz(func(t *testing.T, data []byte, piece int) {
		var order Order
		h := NewHolder(m.config(memoryDisk{files: maps.Clone(m.files)}))
		before := h.Start().Mark
		if json.Unmarshal(data, &order) == nil && h.Obey(Order{Step: Commit, Ballot: attempt, Tokens: 1}, w.noise(1)) == nil && h.Obey(order, nil) == nil {
			_, _ = h.Answer(order)
			h.Requests()
		}
		_, _ = h.Give(m.id, Want{before.Root, piece})
		if after := NewHolder(m.config(h.Disk)).Start().Mark; after != before {
			t.Errorf("the holder went from %v to %v", before, after)
		}
	})
}
