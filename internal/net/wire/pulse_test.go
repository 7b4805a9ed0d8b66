package wire

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// These tests run on a virtual clock, over pipes.

type pipeConn struct {
	network.Conn
	closed atomic.Bool
}

func (*pipeConn) RemotePeer() peer.ID { return "other" }
func (c *pipeConn) Close() error {
	c.closed.Store(true)
	return nil
}

type pipeStream struct {
	network.Stream
	pipe net.Conn
	conn pipeConn
	// Each write is cut into pieces of a kilobyte, and each piece takes this long.
	delay   time.Duration
	written atomic.Int64
}

func (s *pipeStream) Write(p []byte) (n int, err error) {
	for wrote := 0; n < len(p) && err == nil; n += wrote {
		time.Sleep(s.delay)
		wrote, err = s.pipe.Write(p[n:min(n+1024, len(p))])
	}
	s.written.Add(int64(n))
	return n, err
}

func (s *pipeStream) Read(p []byte) (int, error)         { return s.pipe.Read(p) }
func (s *pipeStream) Close() error                       { return s.pipe.Close() }
func (s *pipeStream) Reset() error                       { return s.pipe.Close() }
func (s *pipeStream) SetDeadline(t time.Time) error      { return s.pipe.SetDeadline(t) }
func (s *pipeStream) SetReadDeadline(t time.Time) error  { return s.pipe.SetReadDeadline(t) }
func (s *pipeStream) SetWriteDeadline(t time.Time) error { return s.pipe.SetWriteDeadline(t) }
func (s *pipeStream) ID() string                         { return "pipe" }
func (s *pipeStream) Conn() network.Conn                 { return &s.conn }
func (s *pipeStream) Scope() network.StreamScope         { return &network.NullScope{} }

type pipeEnd struct {
	*Channel
	stream   *pipeStream
	received atomic.Int64
}

func startEnd(t *testing.T, line Line, pipe net.Conn, delay time.Duration) *pipeEnd {
	end := &pipeEnd{stream: &pipeStream{pipe: pipe, delay: delay}}
	end.Channel = line.start(unowned{}, end.stream)
	go func() {
		for _, err := end.Receive(); err == nil; _, err = end.Receive() {
			end.received.Add(1)
		}
	}()
	t.Cleanup(func() {
		end.Close(nil)
		time.Sleep(time.Minute)
	})
	return end
}

func startPair(t *testing.T, line Line, delay time.Duration) (a, b *pipeEnd) {
	left, right := net.Pipe()
	return startEnd(t, line, left, delay), startEnd(t, line, right, delay)
}

func startWithMutePeer(t *testing.T) *pipeEnd {
	left, right := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, right) }()
	return startEnd(t, testLine(), left, 0)
}

func TestSilenceEndsAChannelAndItsConnection(t *testing.T) {
	for watched, within := range map[bool][2]time.Duration{true: {3 * time.Second, 4 * time.Second}, false: {29 * time.Second, 31 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			end, began := startWithMutePeer(t), time.Now()
			if release := end.Watch(); !watched {
				release()
			}
			<-end.Done()
			synctest.Wait()
			if took := time.Since(began); took < within[0] || took > within[1] || !errors.Is(end.Err(), errSilent) || !end.stream.conn.closed.Load() {
				t.Errorf("watched %t: ended after %s with %v", watched, took, end.Err())
			}
		})
	}
}

func TestAnIdleChannelLastsAndCostsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startPair(t, testLine(), 40*time.Millisecond)
		time.Sleep(time.Hour + 14*time.Second)
		if sent := a.stream.written.Load(); sent > 2*3600 {
			t.Errorf("%d bytes in an idle hour", sent)
		}
		defer a.Watch()() // The silence before a watch must not count against the peer.
		time.Sleep(time.Minute)
		must(t, errors.Join(a.Err(), b.Err()))
		if rtt := a.RTT(); rtt < 80*time.Millisecond || rtt > 120*time.Millisecond || a.received.Load() != 0 {
			t.Errorf("the round trip is %s, and %d pulses reached the reader", rtt, a.received.Load())
		}
	})
}

func TestALongPacketOnASlowLinkIsNotSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startPair(t, testLine(), 100*time.Millisecond)
		defer a.Watch()()
		a.SendPacket(Packet{Kind: FirstKind, Body: make([]byte, 1000<<10)})
		time.Sleep(2 * time.Minute)
		if err := errors.Join(a.Err(), b.Err()); err != nil || b.received.Load() != 1 {
			t.Errorf("%d packets arrived: %v", b.received.Load(), err)
		}
	})
}

func TestAnswersTellsALivePeerFromAMuteOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live, _ := startPair(t, testLine(), 300*time.Millisecond)
		time.Sleep(5 * time.Second)
		if alive, mute := live.Answers(), startWithMutePeer(t).Answers(); !alive || mute {
			t.Errorf("the live peer answers: %t; the mute one: %t", alive, mute)
		}
	})
}

func TestAFastSenderIsSlowedAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line := testLine()
		line.Packets = Rate{PerSecond: 100, Burst: 10}
		a, b := startPair(t, line, 0)
		for range 1000 {
			a.Send(FirstKind, nil)
		}
		time.Sleep(5 * time.Second)
		halfway := b.received.Load()
		time.Sleep(6 * time.Second)
		if halfway < 490 || halfway > 511 || b.received.Load() != 1000 {
			t.Errorf("%d packets after 5 s, and %d after 11", halfway, b.received.Load())
		}
	})
}

func TestAPeerThatDoesNotReadCannotFillMemory(t *testing.T) {
	for size, fits := range map[int]int{1 << 20: 7, 0: maxQueued - 1} {
		synctest.Test(t, func(t *testing.T) {
			left, _ := net.Pipe()
			end, packet := startEnd(t, testLine(), left, 0), Packet{Kind: FirstKind, Body: make([]byte, size)}
			for range fits {
				end.SendPacket(packet)
			}
			must(t, end.Err())
			for range 3 {
				end.SendPacket(packet)
			}
			if err := end.Err(); err == nil || !strings.Contains(err.Error(), "too slowly") {
				t.Errorf("packets of %d bytes: %v", size, err)
			}
		})
	}
}
