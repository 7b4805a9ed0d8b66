// Package proxy stands for the distance between machines.
package proxy

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// maxInFlight bounds the reads that are on their way along one connection, each of up to 64 KiB.
const maxInFlight = 1024

// A Proxy is a TCP proxy on loopback that holds every byte back for a while, in each direction. It counts the bytes too.
type Proxy struct {
	delay   atomic.Int64 // a time.Duration
	carried atomic.Int64
	uplinks sync.Map // from a port to its machine's *uplink

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a proxy with a delay each way, and no limit on bandwidth.
func New(delay time.Duration) *Proxy {
	l := &Proxy{}
	l.SetDelay(delay)
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

// SetDelay applies to the bytes that come from now on.
func (l *Proxy) SetDelay(delay time.Duration) { l.delay.Store(int64(delay)) }

// Carried counts the bytes so far.
func (l *Proxy) Carried() int64 { return l.carried.Load() }

// Close ends every connection.
func (l *Proxy) Close() {
	l.stop()
	l.running.Wait()
}

// Loopback returns a port's address.
func Loopback(port uint16) string {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port).String()
}

// ListenOnFreePort listens on loopback.
func ListenOnFreePort() (net.Listener, uint16, error) {
	listener, err := net.Listen("tcp", Loopback(0))
	if err != nil {
		return nil, 0, err
	}
	return listener, netip.MustParseAddrPort(listener.Addr().String()).Port(), nil
}

// Listen returns a port that leads to another. If that is 0, each connection names its own in its first two bytes.
func (l *Proxy) Listen(target uint16) (uint16, error) {
	listener, port, err := ListenOnFreePort()
	if err != nil {
		return 0, err
	}
	context.AfterFunc(l.ctx, func() { _ = listener.Close() })
	l.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			l.running.Go(func() { l.connect(conn, port, target) })
		}
	})
	return port, nil
}

func (l *Proxy) connect(near net.Conn, port, target uint16) {
	ctx, hangUp := context.WithCancel(l.ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = near.Close() })
	if target == 0 && binary.Read(near, binary.BigEndian, &target) != nil {
		return
	}
	far, err := net.Dial("tcp", Loopback(target))
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = far.Close() })
	l.running.Go(func() {
		defer hangUp()
		l.carry(ctx, near, far, target)
	})
	l.carry(ctx, far, near, port)
}

// carry returns when either end has closed, and all that was sent before has arrived.
func (l *Proxy) carry(ctx context.Context, to, from net.Conn, sender uint16) {
	type parcel struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan parcel, maxInFlight)
	l.running.Go(func() {
		defer close(inFlight)
		buffer := make([]byte, 64<<10)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			l.carried.Add(int64(n))
			select {
			case inFlight <- parcel{bytes.Clone(buffer[:n]), l.sent(sender, n).Add(time.Duration(l.delay.Load()))}:
			case <-ctx.Done():
			}
		}
	})
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}
