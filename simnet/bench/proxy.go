package bench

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

// A delayProxy stands for the distance between machines: a TCP proxy on loopback that holds every byte back for a while, in each
// direction, without limiting bandwidth. It counts the bytes too.
type delayProxy struct {
	delay   atomic.Int64 // a time.Duration
	carried atomic.Int64

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

func newDelayProxy(delay time.Duration) *delayProxy {
	l := &delayProxy{}
	l.delay.Store(int64(delay))
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

func (l *delayProxy) close() {
	l.stop()
	l.running.Wait()
}

func loopback(port uint16) string {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port).String()
}

func listenOnFreePort() (net.Listener, uint16, error) {
	listener, err := net.Listen("tcp", loopback(0))
	if err != nil {
		return nil, 0, err
	}
	return listener, netip.MustParseAddrPort(listener.Addr().String()).Port(), nil
}

// listen returns a port that leads to another. If that is 0, each connection names its own in its first two bytes.
func (l *delayProxy) listen(target uint16) (uint16, error) {
	listener, port, err := listenOnFreePort()
	if err != nil {
		return 0, err
	}
	context.AfterFunc(l.ctx, func() { _ = listener.Close() })
	l.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			l.running.Go(func() { l.connect(conn, target) })
		}
	})
	return port, nil
}

func (l *delayProxy) connect(near net.Conn, target uint16) {
	ctx, hangUp := context.WithCancel(l.ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = near.Close() })
	if target == 0 && binary.Read(near, binary.BigEndian, &target) != nil {
		return
	}
	far, err := net.Dial("tcp", loopback(target))
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = far.Close() })
	l.running.Go(func() {
		defer hangUp()
		l.carry(ctx, near, far)
	})
	l.carry(ctx, far, near)
}

// carry returns when either end has closed, and all that was sent before has arrived.
func (l *delayProxy) carry(ctx context.Context, to, from net.Conn) {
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
			case inFlight <- parcel{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(l.delay.Load()))}:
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
