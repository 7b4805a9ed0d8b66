package links

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A linkedPair is the two ends of one link, joined over TCP through a tap. The test runs their loops.
type linkedPair struct {
	testing.TB
	up, down *Links
	tapped   byteCount
}

type byteCount struct{ atomic.Int64 }

func (c *byteCount) Write(p []byte) (int, error) { c.Add(int64(len(p))); return len(p), nil }

// looseHost has no roster and no disk.
type looseHost struct{ meshHost }

func (looseHost) Leased(peer.ID) bool           { return false }
func (looseHost) Save(mesh.Record) error        { return nil }
func (looseHost) Remove(transform.LinkID) error { return nil }

func (p *linkedPair) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func newLinkedPair(tb testing.TB, width int) *linkedPair {
	p := &linkedPair{TB: tb}
	var hosts [2]host.Host
	for i := range hosts {
		h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.Transport(tcp.NewTCPTransport),
			libp2p.DisableRelay(), libp2p.DisableMetrics(), libp2p.DisableIdentifyAddressDiscovery())
		p.must(err)
		tb.Cleanup(func() { _ = h.Close() })
		hosts[i] = h
	}
	accepted := make(chan *wire.Channel, 1)
	lineFor(width).Serve(hosts[1], nil, func(c *wire.Channel) { accepted <- c; <-tb.Context().Done() })
	hosts[0].Peerstore().AddAddr(hosts[1].ID(), p.tap(hosts[1].Addrs()[0]), time.Hour)
	opened, err := lineFor(width).Open(tb.Context(), hosts[0], hosts[1].ID())
	p.must(err)
	p.up, p.down = p.newEnd(opened, 0, transform.Out, width), p.newEnd(<-accepted, 1, transform.In, width)
	return p
}

// tap returns an address that forwards one connection to another, and counts its bytes both ways.
func (p *linkedPair) tap(to ma.Multiaddr) ma.Multiaddr {
	listener, err := manet.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0"))
	p.must(err)
	far, err := manet.Dial(to)
	p.must(err)
	p.Cleanup(func() { _, _ = listener.Close(), far.Close() })
	forward := func(dst, src net.Conn) {
		_, _ = io.Copy(dst, io.TeeReader(src, &p.tapped))
		_ = dst.Close()
	}
	go func() {
		if near, err := listener.Accept(); err == nil {
			go forward(near, far)
			forward(far, near)
		}
	}()
	return listener.Multiaddr()
}

func (p *linkedPair) newEnd(channel *wire.Channel, stage int, side transform.Side, width int) *Links {
	identity := make([]byte, 4*width*width)
	for i := range width {
		binary.LittleEndian.PutUint32(identity[4*(i*width+i):], math.Float32bits(1))
	}
	// A link rotates only while there is one on the other side too, so the two peers are a ring.
	var records []mesh.Record
	for i, side := range []transform.Side{side, side.Opposite()} {
		port, err := transform.ParsePort(width, identity)
		p.must(err)
		end := transform.End{Link: transform.LinkID{byte(i + 1)}, Side: side, Current: transform.Epoch{ID: transform.EpochID{1}, Port: port}}
		records = append(records, mesh.Record{End: end, Neighbour: channel.Peer()})
	}
	l := &Links{width: width, tasks: make(chan func(), maxTasks), channels: map[mesh.Conn]*wire.Channel{1: channel}, path: newDataPath(width, rowsF32, nil)}
	l.Log, l.Self.Manifest = slog.New(slog.DiscardHandler), &manifest.Manifest{}
	l.ctx, l.stop = context.WithCancel(p.Context())
	var err error
	l.mesh, err = mesh.New(mesh.Config{
		Self: channel.Conn().LocalPeer(), Run: "run", Secret: []byte{1}, Stage: stage, Stages: 2, Width: width, Rotate: time.Hour, Patience: time.Hour,
		Records: records,
		Store:   looseHost{}, Host: looseHost{meshHost{l}}, Now: time.Now, Rand: rand.Reader,
	})
	p.must(err)
	l.mesh.Connected(1, channel.Peer(), 1-stage)
	l.running.Go(func() { channel.Close(l.read(channel, 1, false)) })
	p.Cleanup(func() { channel.Close(nil); l.running.Wait() })
	return l
}

// rotateUntil runs both loops until the first link's downstream end, which is the last to finish, has rotated so often.
func (p *linkedPair) rotateUntil(count uint64) {
	for deadline := time.After(10 * time.Minute); p.down.mesh.Links()[0].Rotations < count || p.up.mesh.Links()[1].Rotations == 0; {
		select {
		case task := <-p.up.tasks:
			task()
		case task := <-p.down.tasks:
			task()
		case <-deadline:
			p.Fatal("the link does not rotate")
		}
	}
}

// rotationBytes counts a rotation after the first, with encryption, multiplexing and any pings meanwhile.
func rotationBytes(tb testing.TB, width int) int64 {
	p := newLinkedPair(tb, width)
	p.rotateUntil(1)
	before := p.tapped.Load()
	p.up.mesh.Hurry()
	p.rotateUntil(2)
	return p.tapped.Load() - before
}

func TestARotationCostsUnder16KB(t *testing.T) {
	const width = 960
	got := rotationBytes(t, width)
	if t.Logf("%d bytes", got); got < 8*width || got >= 16_000 {
		t.Error("want the check's two vectors, and under 16,000 bytes in all")
	}
}

func BenchmarkRotationBytes(b *testing.B) {
	for _, width := range []int{960, 4096} {
		b.Run(fmt.Sprint(width), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(rotationBytes(b, width)), "bytes/rotation")
			}
		})
	}
}

// The loop may spend seconds in saving a wide port. A frame behind a rotation's messages must not wait for it.
func TestFramesPassWhileTheLoopIsBusy(t *testing.T) {
	p := newLinkedPair(t, 4)
	p.rotateUntil(1)
	channel := p.up.channels[1]
	for range maxUnhandled {
		channel.Send(kindMesh, mesh.Message{})
	}
	channel.SendPacket(wire.Packet{Kind: kindFrame}) // It is malformed, so reading it ends the channel.
	select {
	case <-p.down.channels[1].Done():
		if waiting := len(p.down.tasks); waiting != maxUnhandled {
			t.Errorf("the channel ended with %d messages waiting: %v", waiting, p.down.channels[1].Err())
		}
	case <-time.After(20 * time.Second):
		t.Fatal("the frame was not read")
	}
}
