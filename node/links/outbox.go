package links

import (
	"slices"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/stage"
)

// The rest of a batch follows within microseconds, unless one of its sessions has ended.
const partyWait = 2 * time.Millisecond

// A Party is the sessions that a stage computed in one batch, as one of them sees it: its *stage.Slot.
type Party interface {
	// Depart reports whether this session is the last of them to send.
	Depart() (last bool)
}

// An outbox holds the frames of a batch until the last has come. Those that take one link then cross its port in one
// product and leave as one bundle, where each would otherwise read the whole port and cost both ends a system call.
type outbox struct {
	mu          sync.Mutex
	parcels     []parcel
	rows        []float32
	lists       []byte // the parcels' seals and growths
	headerBytes int
	late        *time.Timer

	src, dst []float32
}

type parcel struct {
	from *Passage
	Frame
	rows []float32
}

// hold reports whether it has taken a frame. If not, the caller sends it, and none of the session's earlier frames is still here.
func (o *outbox) hold(p *Passage, frame Frame, x []float32) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	last, width := p.party.Depart(), p.path.width
	if last && len(o.parcels) == 0 || len(x) > stage.DecodeTokens*width {
		o.flush()
		return false
	}
	size := bundledBytes + (&frameHeader{Frame: frame}).size()
	if len(o.parcels) == maxBundleFrames || len(o.rows)+len(x) > maxFrameTokens*width || o.headerBytes+size > maxHeaderBytes {
		o.flush()
	}
	for _, list := range [...]*[]byte{&frame.Seals, &frame.Growth.Grafts, &frame.Growth.Slots, &frame.Growth.Parents} {
		o.lists = append(o.lists, *list...)
		*list = o.lists[len(o.lists)-len(*list):]
	}
	o.rows = append(o.rows, x...)
	o.parcels, o.headerBytes = append(o.parcels, parcel{p, frame, o.rows[len(o.rows)-len(x):]}), o.headerBytes+size
	switch {
	case last:
		o.flush()
	case o.late == nil:
		o.late = time.AfterFunc(partyWait, o.giveUp)
	case len(o.parcels) == 1:
		o.late.Reset(partyWait)
	}
	return true
}

func (o *outbox) giveUp() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flush()
}

func (o *outbox) flush() {
	if len(o.parcels) == 0 {
		return
	}
	if o.late != nil {
		o.late.Stop()
	}
	for len(o.parcels) > 0 {
		by := o.parcels[0].from.out
		o.send(by)
		o.parcels = slices.DeleteFunc(o.parcels, func(c parcel) bool { return c.takes(by) })
	}
	o.rows, o.lists, o.headerBytes = o.rows[:0], o.lists[:0], 0
}

func (c parcel) takes(by side) bool {
	return c.from.out.link == by.link && c.from.out.channel == by.channel
}

// send bundles the parcels that take one link.
func (o *outbox) send(by side) {
	by.mu.Lock()
	defer by.mu.Unlock()
	var room [maxBundleFrames]bundled
	frames, port, path := room[:0], by.newest, o.parcels[0].from.path
	o.src = o.src[:0]
	for _, c := range o.parcels {
		switch p := c.from; {
		case !c.takes(by):
		case port == nil:
			p.fail(p.downstream(errErased))
		default:
			c.Rotations += by.served - p.servedAt
			frames = append(frames, bundled{header: frameHeader{p.session, by.id, port.epoch, c.Frame, path.format}, rows: len(c.rows) / path.width})
			o.src = append(o.src, c.rows...)
		}
	}
	if port != nil {
		o.dst = xslices.Resize(o.dst, len(o.src))
		port.Apply(path.pool, o.dst, o.src)
		by.channel.SendPacket(packBundle(frames, o.dst, path.width))
	}
}
