package links

import (
	"errors"
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
)

// dataPath is what frames need: each link's ports, and the sessions that pass. It never waits for the loop.
type dataPath struct {
	width  int
	format rowFormat
	pool   *engine.Pool
	outbox outbox

	mu       sync.Mutex
	links    map[transform.LinkID]*link
	passages map[Session]*Passage
}

func newDataPath(width int, format rowFormat, pool *engine.Pool) *dataPath {
	return &dataPath{width: width, format: format, pool: pool, links: map[transform.LinkID]*link{}, passages: map[Session]*Passage{}}
}

func (d *dataPath) serve(id transform.LinkID, side transform.Side, neighbour peer.ID, epoch transform.EpochID, matrix *engine.Port) {
	d.mu.Lock()
	k := d.links[id]
	if k == nil {
		k = &link{side: side, neighbour: neighbour, ports: map[transform.EpochID]*port{}}
		d.links[id] = k
	}
	d.mu.Unlock()
	k.serve(epoch, matrix)
}

func (d *dataPath) retire(id transform.LinkID, epoch transform.EpochID) {
	d.mu.Lock()
	k := d.links[id]
	d.mu.Unlock()
	if k != nil && k.retire(epoch) {
		d.mu.Lock()
		delete(d.links, id)
		d.mu.Unlock()
	}
}

func (d *dataPath) erase() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, k := range d.links {
		k.erase()
	}
}

// add gives a passage its links, and reports whether it can use them.
func (d *dataPath) add(p *Passage) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	p.in.link, p.out.link = d.links[p.in.id], d.links[p.out.id]
	usable := p.in.usable(transform.In) && p.out.usable(transform.Out) && d.passages[p.session] == nil
	if usable {
		d.passages[p.session] = p
	}
	return usable
}

func (d *dataPath) remove(p *Passage) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.passages, p.session)
}

// deliver runs on a channel's reader, so it does no arithmetic and never waits for the session.
func (d *dataPath) deliver(from peer.ID, packet wire.Packet) error {
	header, err := decodeHeader(packet.Header)
	if err != nil {
		return err
	}
	d.enqueue(from, arrival{header: header, packet: packet})
	return nil
}

func (d *dataPath) deliverBundle(from peer.ID, packet wire.Packet) error {
	b, err := unpackBundle(packet, d.width)
	if err != nil {
		return err
	}
	for i := range len(b.frames) { // Once the last is queued, the bundle may be in use for another packet.
		d.enqueue(from, arrival{header: b.frames[i].header, bundle: b, index: i})
	}
	return nil
}

func (d *dataPath) enqueue(from peer.ID, a arrival) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.passages[a.header.Session]
	if p == nil {
		return // It is left over from an attempt that has ended.
	}
	by, queue, isGradient := p.in, p.arrivals, a.packet.Kind == kindGradient
	if isGradient {
		by, queue = p.out, p.gradients
	}
	if by.id != a.header.Link || by.neighbour != from {
		return
	}
	if a.bundle != nil && p.party == nil {
		p.fail(&Break{from, errors.New("a frame of training came in a bundle")})
		return
	}
	if !isGradient {
		if a.port = by.borrow(a.header.Epoch); a.port == nil {
			p.fail(&Break{from, errors.New("a frame names an epoch that this end does not have")})
			return
		}
	}
	select {
	case queue <- a:
	default:
		a.port.release()
		p.fail(&Break{from, fmt.Errorf("a session has more than %d frames in flight", cap(queue))})
	}
}
