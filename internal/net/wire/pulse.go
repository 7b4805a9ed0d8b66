package wire

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// Silence is counted in ticks, so that a pause of our own process does not condemn every peer.
const (
	tick = 500 * time.Millisecond

	watchedPingTicks   = 1
	watchedSilentTicks = 7
	idlePingTicks      = 30
	idleSilentTicks    = 60

	probeTimeout = 2 * time.Second
)

// errSilent is why a channel ended when the other peer stopped answering.
var errSilent = errors.New("the peer went silent")

// pulse is a channel's liveness. Answers come from the reading goroutine, so a peer that computes slowly still gives them.
type pulse struct {
	// handling is set while the reader is busy with a packet, such as saving it, and so hears and answers nothing.
	handling   atomic.Bool
	watchers   atomic.Int32
	heardBytes atomic.Int64
	pongBytes  atomic.Int64 // the part of heardBytes that needs no answer
	// unanswered is one more than heardBytes was when Answers last waited in vain.
	unanswered atomic.Int64

	mu       sync.Mutex
	pingSent time.Time // zero while no ping is unanswered
	rtt      time.Duration
}

// A pong that repeats this header answers a ping. An empty one only says that bytes are arriving.
var pingHeader = []byte{1}

type countingReader struct {
	io.Reader
	count *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}

// Watch makes the channel end within four seconds of the peer falling silent, until release is called once.
// An unwatched channel takes half a minute, and costs almost no traffic.
func (c *Channel) Watch() (release func()) {
	c.pulse.watchers.Add(1)
	return func() { c.pulse.watchers.Add(-1) }
}

// RTT is the smoothed round trip, or zero before the first.
func (c *Channel) RTT() time.Duration {
	c.pulse.mu.Lock()
	defer c.pulse.mu.Unlock()
	return c.pulse.rtt
}

// HeardSince reports whether any bytes have come since the last call with that mark, which starts at zero.
func (c *Channel) HeardSince(mark *int64) bool {
	before := *mark
	*mark = c.pulse.heardBytes.Load()
	return *mark != before
}

// Handling reports whether this end's reader is busy with a packet, and so hears nothing.
func (c *Channel) Handling() bool { return c.pulse.handling.Load() }

// Answers reports whether the peer shows a sign of life within two seconds.
func (c *Channel) Answers() bool {
	before := c.pulse.heardBytes.Load()
	c.ping()
	const step = 10 * time.Millisecond
	ticker := time.NewTicker(step) // Late wake-ups must not add up.
	defer ticker.Stop()
	for range probeTimeout / step {
		select {
		case <-c.done:
			return false
		case <-ticker.C:
		}
		if c.pulse.heardBytes.Load() != before {
			return true
		}
	}
	c.pulse.unanswered.Store(before + 1)
	return false
}

// Silent reports whether the channel has ended, or nothing has come since Answers last waited in vain.
func (c *Channel) Silent() bool {
	return c.Err() != nil || c.pulse.unanswered.Load() == c.pulse.heardBytes.Load()+1
}

// Sound brings Silent up to date for all the channels at once.
func Sound(channels []*Channel) {
	var all sync.WaitGroup
	for _, c := range channels {
		all.Go(func() { c.Answers() })
	}
	all.Wait()
}

func (c *Channel) ping() {
	c.pulse.mu.Lock()
	defer c.pulse.mu.Unlock()
	if c.pulse.pingSent.IsZero() {
		c.pulse.pingSent = time.Now()
		c.SendPacket(Packet{Kind: kindPing, Header: pingHeader})
	}
}

func (c *Channel) hearPulse(packet Packet) {
	switch packet.Kind {
	case kindPing:
		c.pulse.pongBytes.Add(int64(packet.size()))
		c.SendPacket(Packet{Kind: kindPong, Header: pingHeader})
	case kindPong:
		c.pulse.pongBytes.Add(int64(packet.size()))
		if bytes.Equal(packet.Header, pingHeader) {
			c.pulse.measure()
		}
	}
}

func (p *pulse) measure() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pingSent.IsZero() {
		return
	}
	sample := time.Since(p.pingSent)
	p.pingSent = time.Time{}
	if p.rtt == 0 || sample < p.rtt { // Queues only ever add to a round trip.
		p.rtt = sample
	} else {
		p.rtt += (sample - p.rtt) / 5
	}
}

func (c *Channel) beat() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	c.ping()
	var heard, content int64
	var silent, silentWatched, sincePing int
	for {
		select {
		case <-c.done:
			return
		case <-c.owner.Context().Done():
			c.Close(nil)
			return
		case <-ticker.C:
		}
		watched := c.pulse.watchers.Load() > 0
		silent, silentWatched, sincePing = silent+1, silentWatched+1, sincePing+1
		if now := c.pulse.heardBytes.Load(); now != heard {
			heard, silent, silentWatched = now, 0, 0
		}
		if !watched {
			silentWatched = 0
		}
		if c.pulse.handling.Load() {
			silentWatched = 0
			c.SendPacket(Packet{Kind: kindPong})
		}
		// On a slow link the peer's ping waits behind its data, so the data itself gets an answer.
		if now := heard - c.pulse.pongBytes.Load(); now > content {
			content = now
			c.SendPacket(Packet{Kind: kindPong})
		}
		if silent >= idleSilentTicks || silentWatched >= watchedSilentTicks {
			c.abort(errSilent)
			_ = c.stream.Conn().Close() // Otherwise the next stream would be opened on it.
			return
		}
		if sincePing >= idlePingTicks || watched && sincePing >= watchedPingTicks {
			sincePing = 0
			c.ping()
		}
	}
}
