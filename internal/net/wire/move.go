package wire

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"
)

// A channel that began on a relay moves to a direct connection as soon as there is one, and loses or reorders nothing.
// The acceptance carries a ticket, which the opener shows on a new stream. Each end then finishes writing to the old
// stream and goes on in the new, and reads the new when the old has ended.
const moveSuffix = "/move"

// IsRelayed reports whether a connection goes through a relay.
func IsRelayed(conn network.Conn) bool {
	_, err := conn.RemoteMultiaddr().ValueForProtocol(ma.P_CIRCUIT)
	return err == nil
}

// A movable is a stream that another may succeed, once.
type movable struct {
	network.Stream // the first
	writing        sync.Mutex

	mu             sync.Mutex
	reader, writer network.Stream
	next           network.Stream
	// offer is open while the other end may have moved, but its answer is yet to be read.
	offer                       chan struct{}
	readDeadline, writeDeadline time.Time
	closed                      bool
}

func newMovable(first network.Stream) *movable {
	return &movable{Stream: first, reader: first, writer: first}
}

func (m *movable) ends() (reader, writer network.Stream) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reader, m.writer
}

func (m *movable) Read(p []byte) (int, error) {
	for {
		reader, _ := m.ends()
		n, err := reader.Read(p)
		switch {
		case !errors.Is(err, io.EOF):
			return n, err
		case n > 0:
			return n, nil
		case !m.readNext():
			return 0, err
		}
	}
}

func (m *movable) readNext() bool {
	m.mu.Lock()
	offer := m.offer
	m.mu.Unlock()
	if offer != nil {
		<-offer
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next == nil || m.reader == m.next {
		return false
	}
	m.reader = m.next
	m.releaseFirst()
	return true
}

// releaseFirst runs under mu. It waits, since the relayed connection closes next and the other end may still be reading.
func (m *movable) releaseFirst() {
	if m.reader == m.writer {
		time.AfterFunc(lingerTimeout, func() { _ = m.Stream.Close() })
	}
}

// Write is given whole packets, so none is split between the streams.
func (m *movable) Write(p []byte) (int, error) {
	m.writing.Lock()
	defer m.writing.Unlock()
	_, writer := m.ends()
	return writer.Write(p)
}

// adopt readies the reader for the end of the first stream.
func (m *movable) adopt(next network.Stream) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || m.next != nil {
		return false
	}
	m.next = next
	_, _ = next.SetReadDeadline(m.readDeadline), next.SetWriteDeadline(m.writeDeadline)
	return true
}

func (m *movable) writeNext() {
	m.writing.Lock()
	defer m.writing.Unlock()
	_ = m.CloseWrite() // If the first stream has failed, the readers find out.
	m.mu.Lock()
	defer m.mu.Unlock()
	m.writer = m.next
	m.releaseFirst()
}

// both notes a change, and makes it on each stream. The first may be closed already, so errors mean nothing.
func (m *movable) both(note func(), change func(network.Stream) error) error {
	m.mu.Lock()
	note()
	next := m.next
	m.mu.Unlock()
	if _ = change(m.Stream); next != nil {
		_ = change(next)
	}
	return nil
}

func (m *movable) Close() error { return m.both(func() { m.closed = true }, network.Stream.Close) }
func (m *movable) Reset() error { return m.both(func() { m.closed = true }, network.Stream.Reset) }

func (m *movable) SetReadDeadline(t time.Time) error {
	return m.both(func() { m.readDeadline = t }, func(s network.Stream) error { return s.SetReadDeadline(t) })
}

func (m *movable) SetWriteDeadline(t time.Time) error {
	return m.both(func() { m.writeDeadline = t }, func(s network.Stream) error { return s.SetWriteDeadline(t) })
}

func (m *movable) Conn() network.Conn {
	reader, _ := m.ends()
	return reader.Conn()
}

func (m *movable) Scope() network.StreamScope { return readerScope{m.Stream.Scope(), m} }

// readerScope charges a packet to the stream that brings it, which is not known until it comes.
type readerScope struct {
	network.StreamScope
	stream *movable
}

func (s readerScope) ReserveMemory(size int, priority uint8) error {
	reader, _ := s.stream.ends()
	return reader.Scope().ReserveMemory(size, priority)
}

func (s readerScope) ReleaseMemory(size int) {
	reader, _ := s.stream.ends()
	reader.Scope().ReleaseMemory(size)
}

// moveWhenDirect is the opener's part.
func (m *movable) moveWhenDirect(h host.Host, line protocol.ID, ticket []byte, done <-chan struct{}) {
	to := m.Conn().RemotePeer()
	for wait := tick; ; {
		select {
		case <-done:
			return
		case <-time.After(wait):
		}
		if slices.ContainsFunc(h.Network().ConnsToPeer(to), func(conn network.Conn) bool { return !IsRelayed(conn) }) {
			if m.move(h, line, ticket) {
				return
			}
			wait = openTimeout
		}
	}
}

func (m *movable) move(h host.Host, line protocol.ID, ticket []byte) bool {
	ctx, cancel := context.WithTimeout(network.WithNoDial(ownerOf(h).Context(), "moving off a relay"), openTimeout)
	defer cancel()
	next, err := h.NewStream(ctx, m.Conn().RemotePeer(), line+moveSuffix)
	if err != nil {
		return false
	}
	offer := make(chan struct{})
	m.mu.Lock()
	m.offer = offer
	m.mu.Unlock()
	_ = next.SetDeadline(time.Now().Add(openTimeout))
	moved := !IsRelayed(next.Conn()) && Packet{Kind: kindAccept, Header: ticket}.write(next) == nil
	if moved {
		answer, err := readPacket(next, next.Scope(), 0)
		moved = err == nil && answer.Kind == kindAccept && m.adopt(next)
	}
	close(offer)
	if !moved {
		_ = next.Reset()
		return false
	}
	m.writeNext()
	return true
}

// movers holds the relayed channels that a line has accepted.
type movers struct{ byTicket sync.Map }

type ticketOf struct {
	peer   peer.ID
	ticket string
}

// enrol makes a relayed stream movable until forget is called, and leaves any other as it is.
func (ms *movers) enrol(stream network.Stream) (_ network.Stream, ticket []byte, forget func()) {
	if !IsRelayed(stream.Conn()) {
		return stream, nil, func() {}
	}
	m, key := newMovable(stream), ticketOf{stream.Conn().RemotePeer(), rand.Text()}
	ms.byTicket.Store(key, m)
	return m, []byte(key.ticket), func() { ms.byTicket.Delete(key) }
}

// accept is the other end's part.
func (ms *movers) accept(_ context.Context, next network.Stream) error {
	request, err := readPacket(next, next.Scope(), 0)
	if err != nil {
		return err
	}
	found, ok := ms.byTicket.LoadAndDelete(ticketOf{next.Conn().RemotePeer(), string(request.Header)})
	if !ok || !found.(*movable).adopt(next) {
		return Refuse(Invalid, "no open channel has that ticket")
	}
	if err := (Packet{Kind: kindAccept}).write(next); err != nil {
		return errors.Join(err, found.(*movable).Reset())
	}
	found.(*movable).writeNext()
	return nil
}
