package diloco

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// An Outcome is a round that has closed.
type Outcome struct {
	Record
	// Verdicts has one for each holder that was given tokens.
	Verdicts []Verdict
	Evidence []Evidence
	// Bytes is the size of the changes that holders fetched from each other.
	Bytes int64
	// SetBack, from Resume, lists the stages that go on from an older checkpoint, since no holder of their last answers.
	SetBack []int
}

// A Verdict says whether a holder's work in a round counts.
type Verdict struct {
	Holder        peer.ID
	Stage, Tokens int
	Weight        float64 // from 0 to 1
	Accepted      bool
	Why           string // not
}

// Evidence names a holder that has signed what no honest one would.
type Evidence struct {
	Holder peer.ID
	Fault  string
}

// A job is a call of Resume or Close.
type job struct {
	tallies       []*tally // nil once the record is made
	progress      json.RawMessage
	began, quorum time.Time
	// patience is a quarter of the round. Machines that are slow to train are slow to average too.
	patience     time.Duration
	awaited      map[peer.ID]bool // nil for all
	outcome      Outcome
	err          error
	closed, over bool
}

// Resume makes round 0 if there is none, and has every holder drop the steps since the last. run is random, and not zero.
func (e *Entry) Resume(run uint64, now time.Time) {
	e.run, e.job = run, &job{began: now}
	e.unsettle()
}

// Close begins to close the round in which holders have trained on so many tokens. attempt is random.
func (e *Entry) Close(attempt uint64, tokens map[peer.ID]int, progress json.RawMessage, now time.Time) {
	e.job = &job{began: now, progress: progress, patience: min(now.Sub(e.ended)/4, maxPatience)}
	if e.signed == nil || len(progress) > MaxProgress {
		e.end(fmt.Errorf("a round needs one before it, and at most %d bytes of progress", MaxProgress))
		return
	}
	if err := e.save(); err != nil {
		e.end(err)
		return
	}
	for stage, shape := range e.Shapes {
		ids := e.attending(stage, func(a *attendee) bool { return tokens[a.id] > 0 })
		worked := len(ids) > 0
		ids = append(ids, slices.DeleteFunc(e.Ready(stage), func(id peer.ID) bool { return tokens[id] > 0 })...)
		if len(ids) == 0 {
			e.end(e.noHolder(stage))
			return
		}
		if !worked && len(tokens) > 0 {
			e.end(fmt.Errorf("stage %d: %w", stage, ErrWorkLost))
			return
		}
		t := &tally{stage: stage, shape: shape, grace: max(shape.grace(), e.job.patience), ballot: Ballot{e.record.Mark(stage), attempt}}
		for _, id := range ids[:min(len(ids), MaxHolders)] {
			t.voters = append(t.voters, &voter{id: id, tokens: tokens[id], delay: e.holders[id].delay})
			e.holders[id].delay = 0
		}
		t.enter(Commit, now)
		e.job.tallies = append(e.job.tallies, t)
	}
}

// Finished returns the outcome of the last Resume or Close, once there is one.
func (e *Entry) Finished() (_ Outcome, over bool, _ error) {
	return e.job.outcome, e.job.over, e.job.err
}

// Cancel gives up on it. A round that has closed still has its outcome, by which holders are paid.
func (e *Entry) Cancel() {
	if e.job.closed {
		e.job.outcome.Record = e.record
		e.end(nil)
	} else {
		e.end(errors.New("it was cancelled"))
	}
}

// Busy reports whether it goes on.
func (e *Entry) Busy() bool { return e.job != nil && !e.job.over }

func (e *Entry) end(err error) { e.job.over, e.job.err, e.job.tallies = true, err, nil }

func (e *Entry) noHolder(stage int) error {
	for _, id := range e.attending(stage, func(a *attendee) bool { return a.trouble != nil }) {
		return fmt.Errorf("no holder of stage %d can train: %w", stage, e.holders[id].trouble)
	}
	if e.signed == nil {
		return fmt.Errorf("stage %d has no first weights yet; start its first holder", stage)
	}
	return fmt.Errorf("no holder of stage %d that is running has the checkpoint of round %d; start one that took part in that round", stage, e.record.Round)
}

func (e *Entry) count(now time.Time) (orders []Addressed) {
	j, over := e.job, true
	for _, t := range j.tallies {
		if t.tick(now); t.err != nil {
			for _, v := range t.voters {
				e.Lost(v.id)
			}
			for _, id := range e.Current(t.stage) { // A benched holder may break a tie.
				delete(e.benches, id)
			}
			e.end(t.err)
			return nil
		}
		orders, over = append(orders, t.orders(now)...), over && t.over()
	}
	if !over {
		return orders
	}
	record, writes := Record{Round: e.record.Round + 1, Progress: j.progress}, int64(0)
	j.awaited = map[peer.ID]bool{}
	for _, t := range j.tallies {
		record.Roots, writes = append(record.Roots, t.result.Root), max(writes, t.shape.roundWrites())
		t.report(&j.outcome)
		tolerable := max(t.shape.grace()/2, j.patience)
		for _, v := range t.voters {
			if j.awaited[v.id] = v.out == "" && v.delay <= tolerable; !j.awaited[v.id] || v.pledge != nil && !slices.Contains(t.list, v) {
				rounds := min(2*e.benches[v.id].rounds+1, maxBench)
				e.benches[v.id] = bench{rounds, record.Round + rounds}
			} else if b := e.benches[v.id]; b.rounds > 0 && record.Round%window == 0 {
				e.benches[v.id] = bench{b.rounds / 2, b.until}
			}
		}
	}
	for i, v := range j.outcome.Verdicts {
		if a := e.holders[v.Holder]; a != nil {
			j.outcome.Verdicts[i] = a.review(v, record.Round)
		}
	}
	if e.spent.Before(now) {
		e.spent = now
	}
	e.spent = e.spent.Add(time.Duration(float64(writes) / DailyWrites * float64(24*time.Hour)))
	e.run, j.tallies, j.closed, j.began = 0, nil, true, now
	if err := e.decide(record); err != nil {
		e.end(err)
	}
	return nil
}

// await ends a job once each stage has a holder that is ready, and the others have had their grace.
func (e *Entry) await(now time.Time) {
	j, lacking, all := e.job, -1, true
	grace, limit := j.patience, j.patience
	for stage, shape := range e.Shapes {
		grace, limit = max(grace, shape.grace()), max(limit, shape.limit())
		if lacking < 0 && !slices.ContainsFunc(slices.Collect(maps.Values(e.holders)), func(a *attendee) bool {
			return a.stage == stage && (a.ready || e.signed == nil && a.at != nil)
		}) {
			lacking = stage
		}
		all = all && len(e.attending(stage, func(a *attendee) bool { return !a.heard && (j.awaited == nil || j.awaited[a.id]) })) == 0
	}
	enough := lacking < 0 && e.signed != nil
	if enough && j.quorum.IsZero() {
		j.quorum = now
	}
	j.outcome.Record, e.ended = e.record, now
	for id, awaited := range j.awaited {
		if a := e.holders[id]; enough && awaited && a != nil && !a.heard {
			a.delay = now.Sub(j.quorum)
		}
	}
	switch timedOut := now.Sub(j.began) >= limit; {
	case enough && (all || now.Sub(j.quorum) >= grace), j.closed && (all || timedOut):
		e.end(nil)
	case timedOut && lacking < 0:
		e.end(errors.New("the holders of some stage disagree on its weights; add a holder to decide between them, or stop the one that is wrong"))
	case timedOut && (j.outcome.SetBack != nil || !e.fallBack(now)):
		e.end(e.noHolder(lacking))
	}
}

// fallBack closes a round in which nothing changes, but that a stage whose checkpoint has gone takes a recent one in its place.
func (e *Entry) fallBack(now time.Time) bool {
	record := Record{Round: e.record.Round + 1, Progress: e.record.Progress}
	var setBack []int
	for stage := range e.Shapes {
		ids := e.attending(stage, func(a *attendee) bool {
			return a.fallback != Hash{} && a.at != nil && a.at.Round <= e.record.Round && a.at.Round >= e.record.Round-window
		})
		if len(ids) == 0 || e.signed == nil {
			return false
		}
		rank := func(id peer.ID) []int {
			a := e.holders[id]
			return []int{count(ids, func(other peer.ID) bool { return e.holders[other].fallback == a.fallback }), a.at.Round}
		}
		if ready := e.Ready(stage); len(ready) > 0 {
			ids = ready
		} else {
			setBack = append(setBack, stage)
		}
		best := slices.MaxFunc(ids, func(a, b peer.ID) int { return slices.Compare(rank(a), rank(b)) })
		record.Roots = append(record.Roots, e.holders[best].fallback)
	}
	e.job.began, e.job.outcome.SetBack = now, setBack
	_ = e.decide(record) // Orders tries to save again, and reports.
	return true
}
