package diloco

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// A world is an entry, its holders, their disks and the network between them, on one goroutine and a false clock.
type world struct {
	rng    *rand.Rand
	shape  Shape
	now    time.Time
	events []event

	entry   *Entry // nil while it is down
	office  *machine
	holders []*machine
	resumed bool
	working bool // on a round, or on closing it
	tokens  map[peer.ID]int

	// The chances that a message is lost, and that a write fails or is the last thing that a machine does.
	loss, diskFault float64
	bug             string
	// longer is added to each round's training.
	longer time.Duration
	// converged makes changes all noise. idle gets no tokens.
	converged bool
	idle      *machine

	closed   []Outcome
	records  map[int]Record
	failures []error
	broken   error // the first check to fail
}

type event struct {
	at time.Time
	do func()
}

type machine struct {
	*world
	name  string
	id    peer.ID
	key   crypto.PrivKey
	stage int
	files map[string][]byte
	// life counts its starts, so that no message or timer outlives one.
	life int
	core *Holder // nil while it is down

	live  []float32
	start Start

	cheat            string
	stranger, silent bool
	isolated         bool
	lag, bulkDelay   time.Duration
	gave             int // pieces of checkpoints
}

const testTraining = "test"

var (
	errGone  = errors.New("the connection is lost")
	errCrash = errors.New("crash")
)

// newWorld has so many holders in each stage. The first of each is its founder.
func newWorld(seed uint64, stages ...int) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 18)), shape: Shape{1300, 300}, now: time.Unix(1e9, 0), records: map[int]Record{}}
	w.office = w.newMachine("entry", -1)
	for stage, holders := range stages {
		for range holders {
			w.add(stage)
		}
	}
	return w
}

func (w *world) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(w.rng.Uint32())
	}
	return len(p), nil
}

func (w *world) newMachine(name string, stage int) *machine {
	m := &machine{world: w, name: name, stage: stage, files: map[string][]byte{}}
	m.key, _, _ = crypto.GenerateEd25519Key(w)
	m.id, _ = peer.IDFromPrivateKey(m.key)
	return m
}

func (w *world) add(stage int) *machine {
	m := w.newMachine(fmt.Sprintf("holder %d", len(w.holders)), stage)
	w.holders = append(w.holders, m)
	return m
}

func (w *world) find(id peer.ID) *machine {
	return w.holders[slices.IndexFunc(w.holders, func(m *machine) bool { return m.id == id })]
}

func (w *world) stages() int {
	return slices.MaxFunc(w.holders, func(a, b *machine) int { return a.stage - b.stage }).stage + 1
}

func (w *world) founder(stage int) peer.ID {
	return w.holders[slices.IndexFunc(w.holders, func(m *machine) bool { return m.stage == stage })].id
}

func (w *world) fail(format string, args ...any) {
	w.broken = cmp.Or(w.broken, fmt.Errorf(format, args...))
}

func (w *world) after(d time.Duration, do func()) {
	e := event{w.now.Add(d), do}
	at, _ := slices.BinarySearchFunc(w.events, e, func(a, b event) int { return cmp.Or(a.at.Compare(b.at), -1) })
	w.events = slices.Insert(w.events, at, e)
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rng.Int64N(int64(d))) }

// runUntil reports whether the condition came true in time.
func (w *world) runUntil(limit time.Duration, done func() bool) bool {
	for end := w.now.Add(limit); !done(); {
		if w.broken != nil || len(w.events) == 0 || w.now.After(end) {
			return false
		}
		e := w.events[0]
		w.events, w.now = w.events[1:], e.at
		e.do()
	}
	return true
}

func (w *world) runRounds(rounds int, limit time.Duration) bool {
	goal := len(w.closed) + rounds
	return w.runUntil(limit, func() bool { return len(w.closed) >= goal })
}

type memoryDisk struct {
	files map[string][]byte
	owner *machine // nil for a disk without faults
}

func (d memoryDisk) Read(name string, offset, length int) ([]byte, error) {
	if file := d.files[name]; length >= 0 && file != nil {
		return slices.Clone(file[offset:][:length]), nil
	}
	return slices.Clone(d.files[name]), nil
}

func (d memoryDisk) Write(name string, parts ...[]byte) error {
	m := d.owner
	faulty := m != nil && m.rng.Float64() < m.diskFault
	if (!faulty || m.rng.IntN(2) == 0) && (m == nil || m.bug != "updates are not saved" || name[0] != 'u') {
		d.files[name] = slices.Concat(parts...)
	}
	if faulty && m.rng.IntN(2) == 0 {
		panic(errCrash)
	} else if faulty {
		return errors.New("the disk is full")
	}
	return nil
}

// act runs part of a machine's program, which a write may end.
func (m *machine) act(do func()) {
	defer func() {
		if r := recover(); r == errCrash { //nolint:errorlint // It is a panic's value.
			m.crash()
		} else if r != nil {
			panic(r)
		}
	}()
	do()
}

func (m *machine) kill() {
	if m.life++; m == m.office {
		m.entry = nil
	}
	m.core, m.live = nil, nil
}

func (m *machine) crash() {
	m.kill()
	m.later(m.upTo(5*time.Second), m.boot)
}

func (m *machine) later(d time.Duration, do func()) {
	life := m.life
	m.after(d, func() {
		if m.life == life {
			m.act(do)
		}
	})
}

func (m *machine) config(disk Disk) HolderConfig {
	config := HolderConfig{
		Training: testTraining, Stage: m.stage, Stages: m.stages(), Shape: m.shape, Outer: Outer{0.7, 0.6}, Self: m.id, Key: m.key, Disk: disk, Random: m.world,
		Approved: func(id peer.ID) bool { return !m.find(id).stranger || m.stranger || m.bug == "anyone is approved" },
		First: func() ([]float32, error) {
			if m.founder(m.stage) != m.id {
				return nil, nil
			}
			return m.noise(1), nil
		},
	}
	if m.bug == "one CPU rounds otherwise" && m == m.holders[len(m.holders)-1] {
		config.Outer.Rate = math.Nextafter32(config.Outer.Rate, 1)
	}
	if alter := alterations[m.cheat]; alter != nil {
		config.Alter = func(_ int, to peer.ID, change []float32) { alter(m, to, change) }
	}
	return config
}

func (m *machine) boot() {
	if m != m.office {
		m.core = NewHolder(m.config(memoryDisk{m.files, m}))
		return
	}
	m.entry = NewEntry(EntryConfig{
		Training: testTraining, Shapes: slices.Repeat([]Shape{m.shape}, m.stages()), Key: m.key, Disk: memoryDisk{m.files, m}, Steps: 10,
		IsEntry: func(id peer.ID) bool { return id == m.id }, Founder: m.founder,
		Isolated: func(id peer.ID) bool { return m.find(id).isolated },
	})
	m.resumed, m.working = false, false
	m.tick()
}

func (w *world) boot() *world {
	for _, m := range w.holders {
		m.boot()
	}
	w.office.act(w.office.boot)
	return w
}

func (w *world) noise(deviation float64) []float32 {
	values := make([]float32, w.shape.Values)
	for i := range values {
		values[i] = float32(deviation * w.rng.NormFloat64())
	}
	return values
}

// downhill is the part of a round's change that honest holders share.
func downhill(round, i int) float32 { return float32(0.01 * math.Sin(float64(i*i+round))) }

func scale(change []float32, factor float32) {
	for i := range change {
		change[i] *= factor
	}
}

var alterations = map[string]func(m *machine, to peer.ID, change []float32){
	"noise": func(m *machine, _ peer.ID, change []float32) {
		for i := range change {
			change[i] = float32(0.01 * math.Sin(float64(7*i*i*i+len(m.records))))
		}
	},
	"reversed": func(_ *machine, _ peer.ID, change []float32) { scale(change, -1) },
	"huge":     func(_ *machine, _ peer.ID, change []float32) { scale(change, 100) },
	"NaN":      func(_ *machine, _ peer.ID, change []float32) { change[700] = float32(math.NaN()) },
	"two-faced": func(m *machine, to peer.ID, change []float32) {
		if to == m.founder(m.stage) {
			scale(change, -1)
		}
	},
}

// call carries a request and its reply. serve calls reply once, unless its machine dies first.
func call[T any](from, to *machine, serve func(reply func(T, error)), hear func(T, error)) {
	var nothing T
	w, life, answered := from.world, from.life, false
	reply := func(value T, err error) {
		w.after(w.upTo(60*time.Millisecond), func() {
			if from.life == life && !answered {
				answered = true
				from.act(func() { hear(value, err) })
			}
		})
	}
	var watch func()
	served := to.life
	watch = func() {
		if to.life != served {
			reply(nothing, errGone)
		} else if !answered && from.life == life {
			w.after(300*time.Millisecond, watch)
		}
	}
	w.after(300*time.Millisecond, watch)
	delay := w.upTo(60*time.Millisecond) + from.lag + to.lag
	if w.rng.Float64() < w.loss {
		delay = w.upTo(4 * time.Second) // It comes after later ones.
	}
	switch {
	case to.core == nil:
		reply(nothing, errGone)
	case to.silent || w.rng.Float64() < w.loss:
		w.after(10*time.Second, func() { reply(nothing, errGone) })
	case w.rng.Float64() < w.loss:
		to.later(delay, func() { serve(func(T, error) { reply(nothing, errGone) }) })
	default:
		to.later(delay, func() { serve(reply) })
	}
}

func (m *machine) obey(order Order, reply func(Answer, error)) {
	var live []float32
	if order.Step == Commit && m.start == m.core.Start() {
		live = slices.Clone(m.live)
	}
	if err := m.core.Obey(order, live); err != nil {
		reply(Answer{}, err)
		return
	}
	if order.Step == Commit {
		m.committed(order)
	}
	m.fetch()
	deadline := m.now.Add(Poll)
	var poll func()
	poll = func() {
		answer, err := m.core.Answer(order)
		if err == nil && !answer.Done && m.now.Before(deadline) {
			m.later(Poll/4, poll)
			return
		}
		if m.cheat == "false result" && answer.Result != nil {
			answer.Result = &Result{Hash{1}, slices.Repeat([]Weighing{{Flaw: Malformed}}, len(answer.Result.Weighings))}
		}
		reply(answer, err)
	}
	poll()
}

// committed has a copier ask for the change at once, as if the entry had told it the hash.
func (m *machine) committed(order Order) {
	b := m.core.ballot
	if b == nil || b.own == nil || b.turn != order.Turn {
		return
	}
	if m.bug == "a change is shown before the list" {
		b.list = []*change{b.own}
	}
	if _, err := m.core.Give(m.founder(m.stage), Want{b.own.wanted, 0}); err == nil {
		m.fail("%s showed its change while others could still commit to a copy", m.name)
	}
	if m.bug == "a holder commits twice" {
		m.core.tried = nil
	}
	if m.core.Obey(order, slices.Clone(m.live)) == nil && m.core.ballot.own.wanted != b.own.wanted {
		m.fail("%s signed two commitments when an order came twice", m.name)
	}
}

func (m *machine) fetch() {
	for _, request := range m.core.Requests() {
		source := m.find(request.To)
		if source.stranger {
			m.fail("%s asked a stranger for weights", m.name)
		}
		call(m, source, func(reply func(Part, error)) { source.give(m, request, reply, 3) }, func(part Part, _ error) {
			_ = m.core.Receive(request, part) // The entry asks again.
			m.fetch()
		})
	}
}

func (m *machine) give(to *machine, request Request, reply func(Part, error), tries int) {
	part, err := m.core.Give(to.id, request.Want)
	switch {
	case errors.Is(err, ErrNotHere) && request.Piece == theIndex && tries > 0:
		m.later(Poll/4, func() { m.give(to, request, reply, tries-1) })
	case err != nil:
		reply(part, err)
	case to.stranger:
		m.fail("%s gave weights to a stranger", m.name)
	case m.cheat == "withholds" && to.id != m.founder(m.stage):
	case m.cheat == "garbles":
		part.Bytes[len(part.Bytes)-1]++
		reply(part, nil)
	case request.Bulk():
		m.gave++
		m.later(to.bulkDelay, func() { reply(part, nil) })
	default:
		reply(part, nil)
	}
}

// tick is the entry's loop, and the trainer's.
func (w *world) tick() {
	for stage := range w.stages() {
		var ids []peer.ID
		for _, m := range w.holders {
			if m.stage == stage && m.core != nil {
				ids = append(ids, m.id)
			}
		}
		w.entry.See(stage, ids)
	}
	w.office.later(100*time.Millisecond, w.tick)
	w.send()
	if w.working {
		return
	}
	if w.working = true; !w.resumed {
		w.entry.Resume(w.rng.Uint64()|1, w.now)
		w.await(func(_ Outcome, err error) { w.resumed = err == nil })
		return
	}
	w.train()
	w.office.later(300*time.Millisecond+w.longer, func() {
		w.entry.Close(w.rng.Uint64(), w.tokens, fmt.Appendf(nil, "%d", w.entry.record.Round+1), w.now)
		w.await(func(outcome Outcome, err error) {
			if err != nil {
				w.failures, w.resumed = append(w.failures, err), !errors.Is(err, ErrWorkLost) && w.rng.IntN(2) == 0
				return
			}
			w.closed = append(w.closed, outcome)
			w.checkOutcome(outcome)
		})
	})
}

func (w *world) await(then func(Outcome, error)) {
	w.send()
	if outcome, over, err := w.entry.Finished(); over {
		w.working = false
		then(outcome, err)
		return
	}
	w.office.later(50*time.Millisecond, func() { w.await(then) })
}

func (w *world) send() {
	for _, sent := range w.entry.Orders(w.now) {
		if sent.Order.Record != nil {
			w.checkRecord(w.entry.record)
		}
		to := w.find(sent.To)
		call(w.office, to, func(reply func(Answer, error)) { to.obey(sent.Order, reply) }, func(answer Answer, err error) {
			w.entry.Hear(sent, answer, err, w.now)
			w.send()
		})
	}
}

// train gives each holder that is ready its own number of tokens.
func (w *world) train() {
	w.tokens = map[peer.ID]int{}
	for stage := range w.stages() {
		for _, id := range w.entry.Ready(stage) {
			m := w.find(id)
			if m.core == nil || m.core.Start().Mark != w.entry.record.Mark(stage) {
				w.entry.Lost(id)
				continue
			}
			if m == w.idle {
				continue
			}
			if m.live == nil {
				m.live = m.core.Weights(nil)
			} else if m.start != m.core.Start() {
				if values := m.core.Rebase(m.start); values != nil {
					m.live = values
				}
			}
			m.start, w.tokens[id] = m.core.Start(), 50+w.rng.IntN(100)
			for i, noise := range w.noise(0.005) {
				if !w.converged {
					noise += downhill(m.start.Round, i)
				}
				m.live[i] += noise * float32(w.tokens[id]) / 100
			}
		}
	}
}

// keepers counts the disks from which a stage's checkpoint would come back after a power cut.
func (w *world) keepers(mark Mark, stage int) int {
	return count(w.holders, func(m *machine) bool {
		if m.stage != stage {
			return false
		}
		h := NewHolder(m.config(memoryDisk{files: maps.Clone(m.files)}))
		return h.state.blob != nil && (h.state.mark() == mark || h.state.renumbered(mark.Round).mark() == mark) || h.pending != nil && h.pending.root() == mark.Root
	})
}

func (w *world) checkRecord(record Record) {
	if known, seen := w.records[record.Round]; seen {
		if !slices.Equal(known.Roots, record.Roots) {
			w.fail("round %d closed twice", record.Round)
		}
		return
	}
	w.records[record.Round] = record
	w.checkKept()
}

func (w *world) checkKept() {
	if len(w.records) == 0 {
		return
	}
	_, saved, _ := readRecord(memoryDisk{files: w.office.files}, recordFile, testTraining, w.stages())
	if saved.Round < len(w.records)-1 {
		w.fail("holders heard of round %d before the entry saved it", len(w.records)-1)
		return
	}
	for stage := range w.stages() {
		if w.keepers(saved.Mark(stage), stage) == 0 {
			w.fail("no disk has stage %d's checkpoint of round %d", stage, saved.Round)
		}
	}
}

func (w *world) checkOutcome(outcome Outcome) {
	if string(outcome.Progress) != fmt.Sprint(outcome.Round) {
		w.fail("round %d has the progress %s", outcome.Round, outcome.Progress)
	}
	for _, evidence := range outcome.Evidence {
		if m := w.find(evidence.Holder); m.cheat == "" {
			w.fail("honest %s was named: %s", m.name, evidence.Fault)
		}
	}
	for _, v := range outcome.Verdicts {
		m := w.find(v.Holder)
		honest := count(outcome.Verdicts, func(other Verdict) bool {
			return other.Stage == v.Stage && other.Weight > 0 && w.find(other.Holder).cheat == ""
		})
		if spoils := alterations[m.cheat] != nil || m.cheat == "garbles"; spoils && honest > 1 && (v.Accepted || v.Weight > 0) && (m.cheat != "two-faced" || w.loss == 0) {
			w.fail("round %d counts the change of %s, a cheat (%s)", outcome.Round, m.name, m.cheat)
		}
		if m.cheat == "" && !v.Accepted && w.loss == 0 {
			w.fail("round %d refuses the change of honest %s: %s", outcome.Round, m.name, v.Why)
		}
	}
	for _, m := range w.holders {
		if m.core == nil || m.core.state.blob == nil {
			continue
		}
		mark := m.core.Start().Mark
		if _, err := w.shape.checkpoints().parse(slices.Concat(m.core.state.parts()...)); err != nil || mark != w.records[mark.Round].Mark(m.stage) {
			w.fail("%s has a checkpoint of round %d that is not the record's", m.name, mark.Round)
		}
		if m.cheat == "" && m.core.chase != nil && w.loss == 0 && slices.ContainsFunc(outcome.Verdicts, func(v Verdict) bool { return v.Holder == m.id }) {
			w.fail("honest %s did not work out round %d's checkpoint for itself", m.name, outcome.Round)
		}
	}
}
