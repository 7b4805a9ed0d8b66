package engine

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// Spin limits, in calls of kernel.Relax. They count turns, not time, so that a fake clock cannot stall them.
const (
	// spinsInCall covers the gap between two products, which is far shorter than a sleep and a wake.
	spinsInCall = 2000
	// spinsAfterCall carries a helper from a port's product to the Forward just after it, and on to the next port.
	spinsAfterCall = 2000
)

// A job is work cut into chunks that may run in any order. No two chunks that run at the same
// time have the same worker, which is less than the pool's thread count.
type job interface {
	run(chunk, worker int)
}

// Pool spreads work over cores. The goroutine that calls is worker 0, and helpers join it if and when they wake.
// It is safe to share between stages and goroutines, whose jobs take turns.
type Pool struct {
	tier    kernel.Tier
	tierErr error

	turn    sync.Mutex // held for the length of a job
	job     job        // read only by a worker that has claimed one of its chunks
	workers []worker
	pending atomic.Int64  // chunks not yet finished
	done    chan struct{} // a helper finished the last chunk

	started atomic.Uint64 // counts jobs
	calls   atomic.Int32  // calls in progress: while there is one, another job is near
	closed  atomic.Bool
	helpers sync.WaitGroup
}

type worker struct {
	// share is the unclaimed part of this worker's run of chunks: next<<32 | end. Runs keep each
	// core reading memory in sequence. A worker that finishes its own takes from the others.
	share  atomic.Uint64
	parked atomic.Bool
	wake   chan struct{}
	_      [104]byte // keeps shares in separate cache lines
}

// CPU names the kernels in use: "generic", "avx2", "avx512", "neon" or "dotprod". It fails, as Open
// does, if GIMBAL_CPU asks for ones that cannot run here.
func CPU() (string, error) {
	tier, err := kernel.Chosen()
	return tier.String(), err
}

var monitorDeferred sync.Once

// NewPool returns a pool of so many threads. Zero means all cores; one runs inline, with no goroutine.
func NewPool(threads int) *Pool {
	if threads < 1 {
		threads = runtime.GOMAXPROCS(0)
	}
	monitorDeferred.Do(deferMonitor)
	p := &Pool{workers: make([]worker, threads), done: make(chan struct{}, 1)}
	p.tier, p.tierErr = kernel.Chosen()
	for id := 1; id < threads; id++ {
		p.workers[id].wake = make(chan struct{}, 1)
		p.helpers.Go(func() { p.help(id) })
	}
	return p
}

// Close stops the helpers. Later work still completes, on its caller alone.
func (p *Pool) Close() {
	p.closed.Store(true)
	p.wakeHelpers(len(p.workers))
	p.helpers.Wait()
}

// begin and end enclose a call that runs several jobs.
func (p *Pool) begin() { p.calls.Add(1) }
func (p *Pool) end()   { p.calls.Add(-1) }

// Tier is the instruction set of the pool's kernels.
func (p *Pool) Tier() kernel.Tier { return p.tier }

// Threads is one more than the highest worker that Each names.
func (p *Pool) Threads() int { return len(p.workers) }

// Each calls work for every chunk, in any order, and returns when all have run. No two calls at once have the same worker.
func (p *Pool) Each(chunks int, work func(chunk, worker int)) { p.run(jobFunc(work), chunks) }

type jobFunc func(chunk, worker int)

func (f jobFunc) run(chunk, worker int) { f(chunk, worker) }

// run returns when all the job's chunks have run.
func (p *Pool) run(j job, chunks int) {
	threads := len(p.workers)
	if threads == 1 || chunks <= 1 {
		for chunk := range chunks {
			j.run(chunk, 0)
		}
		return
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	p.job = j
	p.pending.Store(int64(chunks))
	for id := range p.workers {
		p.workers[id].share.Store(uint64(id*chunks/threads)<<32 | uint64((id+1)*chunks/threads))
	}
	p.started.Add(1)
	p.wakeHelpers(chunks)
	if !p.work(0) {
		p.awaitHelpers()
	}
	p.job = nil
}

// wakeHelpers wakes the parked ones among the first n workers.
func (p *Pool) wakeHelpers(n int) {
	woken := false
	for id := 1; id < min(n, len(p.workers)); id++ {
		if w := &p.workers[id]; w.parked.Load() && w.parked.CompareAndSwap(true, false) {
			w.wake <- struct{}{}
			woken = true
		}
	}
	if woken {
		// Go keeps the goroutine that was woken last for this thread, and another thread sleeps before it takes that one.
		// An empty goroutine takes the place, so that the helper starts sooner.
		go func() {}()
	}
}

// work runs chunks until none is unclaimed, and reports whether it finished the job.
func (p *Pool) work(id int) bool {
	var ran int64
	for i := range p.workers {
		share := &p.workers[(id+i)%len(p.workers)].share
		for s := share.Load(); uint32(s>>32) < uint32(s); s = share.Load() {
			if share.CompareAndSwap(s, s+1<<32) {
				p.job.run(int(s>>32), id)
				ran++
			}
		}
	}
	return ran > 0 && p.pending.Add(-ran) == 0
}

// awaitHelpers waits for the chunks that helpers are running. If one has lost its core, it gives up this one.
func (p *Pool) awaitHelpers() {
	for spins := 0; spins < spinsInCall && len(p.done) == 0; spins++ {
		kernel.Relax()
	}
	<-p.done
}

func (p *Pool) help(id int) {
	for {
		seen := p.started.Load()
		if p.closed.Load() {
			return
		}
		if p.work(id) {
			p.done <- struct{}{}
		}
		if !p.spinForJob(seen) {
			p.park(&p.workers[id], seen)
		}
	}
}

func (p *Pool) spinForJob(seen uint64) bool {
	for spins, idle := 0, 0; spins-idle < spinsInCall && idle < spinsAfterCall; spins++ {
		if p.started.Load() != seen {
			return true
		}
		if p.calls.Load() == 0 {
			idle++
		}
		kernel.Relax()
	}
	return false
}

func (p *Pool) park(w *worker, seen uint64) {
	w.parked.Store(true)
	missed := p.started.Load() != seen || p.closed.Load()
	if missed && w.parked.CompareAndSwap(true, false) {
		return
	}
	<-w.wake
}
