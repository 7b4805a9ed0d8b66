package simquic

import (
	"maps"
	"sync"

	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Datagrams is the name under which a meter counts whole UDP payloads: every protocol, and QUIC's own bytes.
const Datagrams protocol.ID = "udp"

// A Meter counts bytes by protocol, sent and received together.
type Meter struct {
	// A host only logs. libp2p's own counter, which has the other methods, lags by a second.
	metrics.Reporter

	mu    sync.Mutex
	bytes map[protocol.ID]int64
}

// NewMeter returns a meter at zero.
func NewMeter() *Meter { return &Meter{bytes: map[protocol.ID]int64{}} }

// Add counts some bytes.
func (m *Meter) Add(id protocol.ID, bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bytes[id] += bytes
}

// Take returns the counts, and sets them to zero.
func (m *Meter) Take() map[protocol.ID]int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer clear(m.bytes)
	return maps.Clone(m.bytes)
}

// LogSentMessageStream counts a write to a stream.
func (m *Meter) LogSentMessageStream(bytes int64, id protocol.ID, _ peer.ID) { m.Add(id, bytes) }

// LogRecvMessageStream counts a read from a stream.
func (m *Meter) LogRecvMessageStream(bytes int64, id protocol.ID, _ peer.ID) { m.Add(id, bytes) }

// LogSentMessage hears of the same bytes again.
func (*Meter) LogSentMessage(int64) {}

// LogRecvMessage hears of the same bytes again.
func (*Meter) LogRecvMessage(int64) {}
