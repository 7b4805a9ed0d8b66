package mesh

import (
	"cmp"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// Counts. docs/internals/links.md lists them too.
const (
	targetLinks   = 3    // a side
	offCycleLinks = 6    // a side, for a peer that stays on no cycle
	holderLinks   = 16   // usable links a side
	entryLinks    = 1024 // usable links a side, if the budget allows
	keptFactor    = 4    // frozen links included, a side holds this many times as many; likewise epoch keys

	maxLinksPerPeer = 4 // a side, of which all but one are dead
	maxConnsPerPeer = 4
	maxForks        = 16 // being made at once
	maxForksPerPeer = 4  // of those, with one neighbour
	maxExclude      = 256
	maxPeerID       = 48 // bytes; libp2p makes none above 44
	maxRun          = 64 // bytes
	maxSponsors     = 64
	maxQueue        = 8 // jobs waiting for the CPU before offers are refused
	maxOwnJobs      = 2 // of those, for rotations that this peer started

	offerBurst   = 3  // rotations of one link that may come sooner than its pace allows
	forkBurst    = 32 // forks for one peer that may come sooner than forkInterval allows
	refusalBurst = 10 // refusals logged before one a minute
	nonceSize    = 16
)

// The budget for rotation, over all of a peer's links.
const (
	cpuShare           = 10      // a tenth of one core
	diskBytesPerSecond = 400_000 // 35 GB a day
	recordBytes        = 8 << 10 // two small writes beside each port
	longestEntryPeriod = DefaultLinkExpiry / 4
)

const (
	longestSetting = 365 * 24 * time.Hour
	// acceptWait is how long an unanswered offer keeps other links from starting theirs.
	acceptWait = 2 * time.Second
	// suspectGrace lets a stale copy hear why it is refused before it is dropped.
	suspectGrace = 2 * time.Second
	// contestTime is how long a run has to answer before another run of its folder is pinned in its place.
	contestTime = 3 * time.Second
	// hearingTime is how long a peer waits for its other neighbours, before it rotates or stops on the word of some.
	hearingTime = 5 * time.Second
	// epochKeyLives is how many expiry periods an erased link's epoch key is kept.
	epochKeyLives = 30
)

// linkBudget is the share of time that one link takes up: n links may each rotate every n times this.
func (m *Mesh) linkBudget() time.Duration { return max(diskBudget(m.config.Width), m.cost*cpuShare) }

func diskBudget(width int) time.Duration {
	return time.Duration(4*int64(width)*int64(width)+recordBytes) * (time.Second / diskBytesPerSecond)
}

// Periods gives the default period of a holder with one link a side, and with all that it seeks, if its processor keeps up with its disk's budget.
func Periods(width int) (sparse, full time.Duration) {
	return max(DefaultRotate, 2*diskBudget(width)), max(DefaultRotate, 2*targetLinks*diskBudget(width))
}

func (m *Mesh) wish() time.Duration { return cmp.Or(m.config.Rotate, DefaultRotate) }

func (m *Mesh) floor() time.Duration { return cmp.Or(m.config.Rotate, m.budget()) }

// budget is the shortest period at which all the connected links can rotate.
func (m *Mesh) budget() time.Duration { return time.Duration(max(m.bound, 1)) * m.linkBudget() }

func (m *Mesh) pace(side transform.Side) Pace {
	p := Pace{Wish: m.wish(), Floor: m.floor()}
	for _, l := range m.links {
		if l.side == side && l.conn != 0 {
			p.Links++
		}
	}
	return p
}

// period is the shorter of the two ends' wishes, unless one end cannot afford it. No neighbour can
// stretch it so far that a healthy link would look silent.
func (m *Mesh) period(l *link) time.Duration {
	wish := m.wish()
	if l.pace.Wish > 0 {
		wish = min(wish, l.pace.Wish)
	}
	return min(max(wish, m.floor(), l.pace.Floor), max(m.wish(), m.config.LinkExpiry/4))
}

// maxLinks bounds the usable links on one side.
func (m *Mesh) maxLinks() int {
	switch {
	case m.config.Stage != 0:
		return holderLinks
	case m.config.Rotate != 0:
		return entryLinks
	}
	return min(max(int(longestEntryPeriod/m.linkBudget()/2), holderLinks), entryLinks)
}

// timeout bounds a wait for a neighbour. It allows for a full queue on a machine of 2 GFLOPS.
func (m *Mesh) timeout() time.Duration {
	width := time.Duration(m.config.Width)
	return max(m.config.Patience, 10*time.Second) + maxQueue*2*width*width*width
}

// forkExpiry is how long a fork waits for its first rotation: about six minutes by default.
func (m *Mesh) forkExpiry() time.Duration { return 10*m.config.Patience + 2*m.timeout() }

// backoff returns a jittered wait that doubles with each failure, up to a limit.
func (m *Mesh) backoff(failures int, limit time.Duration) time.Duration {
	wait := max(m.config.Patience/100, time.Millisecond)
	for ; failures > 0 && wait < limit; failures-- {
		wait *= 2
	}
	wait = min(wait, limit)
	return wait/2 + time.Duration(m.random.Int64N(int64(wait/2)+1)) + 1
}

// A limiter allows a burst of events, and then one each interval, which may vary between calls.
type limiter struct{ clear time.Time }

func (r *limiter) allow(now time.Time, interval time.Duration, burst int) bool {
	if r.clear.Before(now) {
		r.clear = now
	}
	if r.clear.Sub(now) > interval*time.Duration(burst-1) {
		return false
	}
	r.clear = r.clear.Add(interval)
	return true
}

// allowFork charges a fork to the peer that asked for it.
func (m *Mesh) allowFork(id peer.ID) bool {
	now := m.now()
	for other, rate := range m.forkRates {
		if rate.clear.Before(now) {
			delete(m.forkRates, other)
		}
	}
	rate := m.forkRates[id]
	allowed := rate.allow(now, max(time.Second, m.cost*cpuShare), forkBurst)
	m.forkRates[id] = rate
	return allowed
}
