package proxy

import (
	"sync"
	"time"
)

// An uplink is a machine's line, which all its connections share.
type uplink struct {
	bitsASecond float64

	mu   sync.Mutex
	free time.Time
}

// Limit bounds what one machine sends. Its ports are the proxy's that it dials through, and those on which it listens.
func (l *Proxy) Limit(bitsASecond float64, ports ...uint16) {
	shared := &uplink{bitsASecond: bitsASecond}
	for _, port := range ports {
		l.uplinks.Store(port, shared)
	}
}

// sent returns when so many more bytes will have left the machine that has a port.
func (l *Proxy) sent(port uint16, bytes int) time.Time {
	now := time.Now()
	found, _ := l.uplinks.Load(port)
	u, limited := found.(*uplink)
	if !limited {
		return now
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.free.Before(now) {
		u.free = now
	}
	u.free = u.free.Add(time.Duration(8 * float64(bytes) / u.bitsASecond * float64(time.Second)))
	return u.free
}
