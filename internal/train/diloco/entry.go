package diloco

import (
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
