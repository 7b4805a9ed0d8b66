package diloco

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
)

// EntryConfig is what an Entry needs.
type EntryConfig struct {
	Training string
	Shapes   []Shape // by stage
	Key      crypto.PrivKey
	Disk     Disk
	// Steps is how many each holder takes in a round.
	Steps int
	// IsEntry says whose records count.
	IsEntry func(peer.ID) bool
	// Isolated says whom the entry has found to cheat.
	Isolated func(peer.ID) bool
	// Founder, unless nil, names the holder that draws a stage's weights. Otherwise every holder has them.
	Founder func(stage int) peer.ID
}

// Addressed is an order for one holder. Its outcome goes to Entry.Hear.
type Addressed struct {
	To    peer.ID
	Stage int
	Order Order
}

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

// Evidence is what a holder signed and no honest one would.
type Evidence struct {
	Holder      peer.ID
	Stage       int
	Fault       string
	Commitments []Pledge
}

// attendee is a holder that the entry can reach.
type attendee struct {
	id       peer.ID
	stage    int
	at       *Mark // by its last answer
	fallback Hash
	standing
	ready   bool
	heard   bool // since the record last changed
	trouble error
	next    time.Time
	waiting bool
	delay   time.Duration // for which the last round waited for it to settle
}

// A bench keeps a holder that missed or delayed a round out of the next ones, for twice as many each time. So a slow or silent one
// seldom costs the others their grace.
type bench struct{ rounds, until int }

const (
	maxBench    = 64
	retryAfter  = time.Second
	maxPatience = time.Minute
)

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

// An Entry closes rounds, and keeps the holders at the last one's checkpoints. One goroutine uses it at a time.
type Entry struct {
	EntryConfig
	signed *signedRecord
	record Record
	saved  bool
	run    uint64 // until the round in which it began has closed

	holders map[peer.ID]*attendee
	benches map[peer.ID]bench
	job     *job
	ended   time.Time // the last job
	// spent is when the disks' budget will have made up for the rounds so far.
	spent time.Time
}

// NewEntry goes on from the record on the disk. Without one that can be read, it takes the holders'.
func NewEntry(config EntryConfig) *Entry {
	e := &Entry{EntryConfig: config, saved: true, holders: map[peer.ID]*attendee{}, benches: map[peer.ID]bench{}}
	e.signed, e.record, _ = readRecord(config.Disk, recordFile, config.Training, len(config.Shapes))
	return e
}

// Last returns the record of the last round that closed.
func (e *Entry) Last() (_ Record, begun bool) { return e.record, e.signed != nil }

// See says which approved holders of a stage can be reached now.
func (e *Entry) See(stage int, ids []peer.ID) {
	maps.DeleteFunc(e.holders, func(id peer.ID, a *attendee) bool { return a.stage == stage && !slices.Contains(ids, id) })
	for _, id := range ids {
		if e.holders[id] == nil {
			e.holders[id] = &attendee{id: id, stage: stage}
		}
	}
}

// Lost has the entry ask a holder where it is, before it counts on it again.
func (e *Entry) Lost(id peer.ID) {
	if a := e.holders[id]; a != nil {
		a.ready = false
	}
}

func (e *Entry) attending(stage int, match func(*attendee) bool) (ids []peer.ID) {
	for id, a := range e.holders {
		if a.stage == stage && match(a) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Current lists a stage's holders that have the last checkpoint.
func (e *Entry) Current(stage int) []peer.ID {
	return e.attending(stage, func(a *attendee) bool { return a.ready })
}

// Ready lists those that may train and vote. It takes benched or isolated ones only if there is no other.
func (e *Entry) Ready(stage int) []peer.ID {
	ids := e.Current(stage)
	for _, unfit := range []func(peer.ID) bool{e.Isolated, func(id peer.ID) bool { return e.benches[id].until > e.record.Round }} {
		if count(ids, unfit) < len(ids) {
			ids = slices.DeleteFunc(ids, unfit)
		}
	}
	return ids[:min(len(ids), MaxHolders)]
}

const (
	// DailyWrites is a holder's budget for rounds, in bytes. An hour's worth may be spent at once.
	DailyWrites = 100e9
	// Lone holders close a round only to save, or to let another join.
	loneRounds = 4
)

// Due reports whether a round of so many minibatches, on all routes together, is long enough.
func (e *Entry) Due(steps int, now time.Time) bool {
	most, alone := 1, len(e.holders) <= len(e.Shapes)
	for stage := range e.Shapes {
		most = max(most, len(e.Ready(stage)))
	}
	if alone {
		most = loneRounds
	}
	return steps >= e.Steps*most && e.spent.Sub(now) < time.Hour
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

func (e *Entry) unsettle() {
	for _, a := range e.holders {
		a.ready, a.heard, a.fallback, a.next = false, false, Hash{}, time.Time{}
	}
}

func (e *Entry) take(value *signedRecord, record Record) {
	e.signed, e.record, e.saved = value, record, false
	maps.DeleteFunc(e.benches, func(_ peer.ID, b bench) bool { return b.until+maxBench < record.Round })
	e.unsettle()
}

// save is what closes a round. No holder hears of a record before it, so one that a crash loses was never taken.
func (e *Entry) save() (err error) {
	if !e.saved {
		err = writeRecord(e.Disk, recordFile, e.signed)
		e.saved = err == nil
	}
	return err
}

func (e *Entry) decide(record Record) error {
	record.Training = e.Training
	value, err := signed.Sign(e.Key, record)
	if err != nil {
		return err
	}
	e.take(&value, record)
	return e.save()
}

// Orders takes the rules as far as they can go now, and returns what is to be sent. Call it after each answer, and often.
func (e *Entry) Orders(now time.Time) (orders []Addressed) {
	if e.Busy() && e.job.tallies != nil {
		orders = e.count(now)
	}
	if e.signed == nil {
		e.begin(now)
	}
	if err := e.save(); err != nil {
		if e.Busy() {
			e.end(err)
		}
		return nil
	}
	if e.Busy() && e.job.tallies == nil {
		e.await(now)
	}
	if e.signed == nil && e.Founder == nil && !e.Busy() { // A published model's holders make no checkpoint until it is needed.
		return orders
	}
	for stage := range e.Shapes {
		for _, id := range e.attending(stage, func(a *attendee) bool { return !a.ready && !a.waiting && !now.Before(a.next) }) {
			order := Order{Step: Begin}
			if e.signed != nil {
				order = Order{Step: Settle, Record: e.signed, Run: e.run, Sponsors: e.sponsors(stage, id)}
			}
			a := e.holders[id]
			a.waiting, a.next = true, now.Add(Poll)
			orders = append(orders, Addressed{id, stage, order})
		}
	}
	return orders
}

// sponsors includes those that are about to take the last round. Each joiner's list begins elsewhere.
func (e *Entry) sponsors(stage int, joiner peer.ID) []peer.ID {
	ids := e.attending(stage, func(a *attendee) bool { return a.id != joiner && a.at != nil && a.at.Round >= e.record.Round-1 })
	at, _ := slices.BinarySearch(ids, joiner)
	return slices.Concat(ids[at:], ids[:at])[:min(len(ids), MaxHolders)]
}

// begin makes the record of round 0.
func (e *Entry) begin(now time.Time) {
	var record Record
	for stage, shape := range e.Shapes {
		ids := e.attending(stage, func(a *attendee) bool { return a.at != nil && (e.Founder == nil || e.Founder(stage) == a.id) })
		unheard := e.attending(stage, func(a *attendee) bool { return !a.heard })
		at := slices.IndexFunc(ids, func(id peer.ID) bool {
			mark := *e.holders[id].at
			return mark.Round == 0 && 2*count(ids, func(other peer.ID) bool { return *e.holders[other].at == mark }) > len(ids)
		})
		if at < 0 || e.Founder == nil && len(unheard) > 0 && (!e.Busy() || now.Sub(e.job.began) < 2*shape.grace()) {
			return
		}
		record.Roots = append(record.Roots, e.holders[ids[at]].at.Root)
	}
	_ = e.decide(record) // Orders tries to save again, and reports.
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

// Hear takes the outcome of an order.
func (e *Entry) Hear(sent Addressed, answer Answer, err error, now time.Time) {
	if step := sent.Order.Step; step != Begin && step != Settle {
		if e.Busy() && e.job.tallies != nil {
			e.job.tallies[sent.Stage].hear(sent, answer, err)
		}
		return
	}
	a := e.holders[sent.To]
	if a == nil {
		return
	}
	if a.waiting, a.trouble = false, err; err == nil {
		a.at = answer.At
	}
	if sent.Order.Record != e.signed || sent.Order.Step == Settle && sent.Order.Run != e.run {
		return
	}
	a.heard, a.fallback = true, answer.Fallback
	a.ready = err == nil && e.signed != nil && a.at != nil && *a.at == e.record.Mark(a.stage)
	if err != nil || e.signed == nil {
		a.next = now.Add(retryAfter)
	}
	// Another entry has closed rounds since, or this one's folder is from a backup.
	if later := answer.Record; later != nil && e.IsEntry(later.Signer) && (!e.Busy() || e.job.tallies == nil && !e.job.closed) {
		if record, err := openRecord(*later, e.Training, len(e.Shapes)); err == nil && (e.signed == nil || record.Round > e.record.Round) {
			if e.take(later, record); !e.Busy() {
				e.run = 0
			}
		}
	}
}
