package linkfaults

import (
	"container/heap"
	"encoding/binary"
	"fmt"
	"hash"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// width is the width of every simulated port.
const width = 4

// A world is one swarm and its event loop.
type world struct {
	seed   uint64
	source *rand.ChaCha8
	random *rand.Rand
	clock  time.Duration
	events eventQueue
	serial uint64 // of events and connections

	stages                   int
	rotate, expiry, patience time.Duration
	model                    transform.Secret
	bases                    [][]float64
	members                  []*member
	byID                     map[peer.ID]*member

	rates       faultRates
	partitions  []partition
	bug         Bug
	audit       *audit  // nil when only measuring
	undisturbed *member // a running original whose copy has been started
	meter       func(from, to *member, msg mesh.Message)

	counts Counts
	trace  io.Writer
	hash   hash.Hash64
	err    error
}

// A member is a key with a grant, and its operator's machine.
type member struct {
	custody.Standing
	name     string
	disk     *disk
	original *process // nil while it is down
	clone    *process

	hostile, departed, revoked bool
	// tainted is set once the member has lost a file or been cloned, and so may lack an epoch key that it is asked for.
	tainted, cloned bool
	rotations       int
}

func newWorld(seed uint64, trace io.Writer) *world {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	w := &world{seed: seed, source: rand.NewChaCha8(key), byID: map[peer.ID]*member{}, trace: trace, hash: fnv.New64a()}
	w.random = rand.New(w.source)
	w.rates = noFaults()
	return w
}

func (w *world) now() time.Time { return time.Unix(1_800_000_000, 0).Add(w.clock) }

func (w *world) chance(p float64) bool { return p > 0 && w.random.Float64() < p }

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d) + 1))
}

func (w *world) bytes(n int) []byte {
	b := make([]byte, n)
	_, _ = w.source.Read(b) // never fails
	return b
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) log(format string, args ...any) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%9.3f %s\n", w.clock.Seconds(), fmt.Sprintf(format, args...))
	}
}

// record adds to the trace hash.
func (w *world) record(fields ...[]byte) {
	_, _ = w.hash.Write(binary.LittleEndian.AppendUint64(nil, uint64(w.clock)))
	for _, field := range fields {
		_, _ = w.hash.Write(field)
	}
}

func (w *world) fail(check Check, format string, args ...any) {
	if w.err == nil {
		w.err = &Failure{Seed: w.seed, Check: check, At: w.clock, Detail: fmt.Sprintf(format, args...)}
		w.log("FAILED: %v", w.err)
	}
}

// must stops the run on an error that no fault explains.
func (w *world) must(err error) bool {
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("seed %d: %w", w.seed, err)
	}
	return err == nil
}

func (w *world) after(wait time.Duration, do func()) {
	w.serial++
	heap.Push(&w.events, &event{w.clock + wait, w.serial, do})
}

func (w *world) every(period time.Duration, do func()) {
	w.after(period, func() {
		do()
		w.every(period, do)
	})
}

func (w *world) runFor(d time.Duration) {
	end := w.clock + d
	for w.err == nil && len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(*event)
		w.clock = e.at
		e.do()
	}
	if w.err == nil {
		w.clock = end
	}
}

// found publishes a model, and starts one holder of each stage.
func (w *world) found() {
	copy(w.model[:], w.bytes(len(w.model)))
	for stage := range w.stages {
		w.bases = append(w.bases, basis(w.model, stage))
		w.enrol(stage)
	}
	for stage, from := range w.members {
		to := w.members[(stage+1)%w.stages]
		out, in := w.issue(from, to)
		from.disk.records[out.End.Link], to.disk.records[in.End.Link] = out, in
	}
	for _, m := range w.members {
		w.boot(m)
	}
}

// issue is the publisher making a link.
func (w *world) issue(from, to *member) (out, in mesh.Record) {
	a, b, err := transform.NewLink(w.model, width, from.Stage, to.Stage, w.source)
	w.must(err)
	return mesh.Record{End: a, Neighbour: to.ID}, mesh.Record{End: b, Neighbour: from.ID}
}

func (w *world) enrol(stage int) *member {
	// An identity multihash as long as a real Ed25519 peer ID.
	id := peer.ID(append([]byte{0, 36}, w.bytes(36)...))
	m := &member{name: fmt.Sprintf("%c%d", 'A'+stage, len(w.members)), disk: newDisk()}
	m.Standing = custody.Standing{Member: custody.Member{ID: id, Stage: stage}}
	w.renew(m)
	w.members = append(w.members, m)
	w.byID[id] = m
	w.counts.Peers++
	return m
}

func (w *world) renew(m *member) { m.LeaseEnds = w.now().Add(24 * time.Hour) }

func (w *world) join(stage int) {
	m := w.enrol(stage)
	w.log("%s joins", m.name)
	w.fetchShard(m, stage)
	w.boot(m)
}

// fetchShard is a member asking a holder of some stage for its shard.
func (w *world) fetchShard(m *member, stage int) {
	mayFetch := custody.Standing.MayFetchShard
	if w.bug.mayFetch != nil {
		mayFetch = w.bug.mayFetch
	}
	if mayFetch(m.Standing, stage, w.now(), nil) == nil && stage != m.Stage {
		w.fail(Shard, "%s was given the shard of stage %d", m.name, stage)
	}
}

// present returns the members that have not left for good.
func (w *world) present(keep func(*member) bool) []*member {
	var members []*member
	for _, m := range w.members {
		if !m.departed && keep(m) {
			members = append(members, m)
		}
	}
	return members
}

func (m *member) up() bool     { return m.original != nil }
func (m *member) honest() bool { return !m.hostile }

type event struct {
	at     time.Duration
	serial uint64
	do     func()
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}

func (q *eventQueue) Pop() any {
	e := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return e
}
