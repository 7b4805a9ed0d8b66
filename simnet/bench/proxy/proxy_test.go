package proxy

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"
)

func TestALineDelaysBothWaysAndLosesNothing(t *testing.T) {
	const delay = 20 * time.Millisecond
	echo, target, err := ListenOnFreePort()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = echo.Close() }()
	sent := bytes.Repeat([]byte("gimbal"), 100_000)
	go func() {
		if conn, err := echo.Accept(); err == nil {
			_, _ = io.CopyN(conn, conn, int64(len(sent)))
			_ = conn.Close()
		}
	}()
	l := New(delay)
	defer l.Close()
	port, err := l.Listen(0)
	if err != nil {
		t.Fatal(err)
	}
	var conn net.Conn
	if conn, err = dialer(port).DialContext(t.Context(), "tcp", Loopback(target)); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	began := time.Now()
	if _, err := conn.Write(sent); err != nil {
		t.Fatal(err)
	}
	got, err := io.ReadAll(conn)
	if took := time.Since(began); err != nil || !bytes.Equal(got, sent) || took < 2*delay || l.Carried() != 2*int64(len(sent)) {
		t.Errorf("%d of %d bytes came back after %s, with %d counted: %v", len(got), len(sent), took, l.Carried(), err)
	}
}

func TestAMachinesPortsShareItsBandwidth(t *testing.T) {
	l := New(0)
	defer l.Close()
	l.Limit(8e3, 1, 2)
	first := l.sent(1, 100_000)
	if gap := l.sent(2, 3000).Sub(first); gap != 3*time.Second {
		t.Errorf("3,000 bytes took %s at 1,000 a second", gap)
	}
	if !l.sent(3, 3000).Before(first) {
		t.Error("another machine waited too")
	}
}
