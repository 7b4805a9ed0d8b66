package links

import (
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	maxBundleFrames = stage.MaxSessions
	// bundledBytes come before each frame's header in a bundle's: its rows and its size.
	bundledBytes = 2 + 2
)

// A bundle is several sessions' frames in one packet, with one link, epoch and format, and no more rows in all than a frame may have.
// The first of those sessions to receive takes them all through the port.
type bundle struct {
	packet  wire.Packet
	frames  []bundled
	x       []float32
	crossed sync.Once
	unread  atomic.Int32 // frames; if a session ends without reading its own, the collector gets the memory
}

type bundled struct {
	header frameHeader
	rows   int
	// These are set in crossing.
	x   []float32
	err error
}

var spareBundles = sync.Pool{New: func() any { return new(bundle) }}

func packBundle(frames []bundled, x []float32, width int) wire.Packet {
	format, size := frames[0].header.Format, 0
	for i := range frames {
		size += bundledBytes + frames[i].header.size()
	}
	packet := wire.Borrow(kindBundle, size, len(x)/width*format.rowBytes(width))
	header := packet.Header[:0]
	for i := range frames {
		f := &frames[i]
		header = binary.LittleEndian.AppendUint16(header, uint16(f.rows))
		header = f.header.appendTo(binary.LittleEndian.AppendUint16(header, uint16(f.header.size())))
	}
	format.appendRows(packet.Body[:0], x, width)
	return packet
}

var errMalformedBundle = errors.New("a bundle of frames is malformed")

func unpackBundle(packet wire.Packet, width int) (*bundle, error) {
	b, rows := spareBundles.Get().(*bundle), 0
	*b = bundle{packet: packet, frames: b.frames[:0], x: b.x}
	for rest := packet.Header; len(rest) > 0; {
		if len(rest) < bundledBytes || len(b.frames) == maxBundleFrames {
			return nil, errMalformedBundle
		}
		count, end := int(binary.LittleEndian.Uint16(rest)), bundledBytes+int(binary.LittleEndian.Uint16(rest[2:]))
		if end > len(rest) {
			return nil, errMalformedBundle
		}
		h, err := decodeHeader(rest[bundledBytes:end])
		if err != nil {
			return nil, err
		}
		b.frames, rows, rest = append(b.frames, bundled{header: h, rows: count}), rows+count, rest[end:]
		if first := &b.frames[0].header; h.Link != first.Link || h.Epoch != first.Epoch || h.Format != first.Format {
			return nil, errMalformedBundle
		}
	}
	if len(b.frames) == 0 {
		return nil, errMalformedBundle
	}
	if sent, err := b.frames[0].header.Format.countRows(packet.Body, width); err != nil || sent != rows {
		return nil, errMalformedBundle
	}
	b.unread.Store(int32(len(b.frames)))
	return b, nil
}

// states returns a frame's, in this stage's basis. They last until release. Bad numbers in one frame do not touch the others.
func (b *bundle) states(frame int, port *port, path *dataPath) ([]float32, error) {
	b.crossed.Do(func() {
		format, body, width := b.frames[0].header.Format, b.packet.Body, path.width
		b.x = xslices.Resize(b.x, len(body)/format.rowBytes(width)*width)
		for i, x := 0, b.x; i < len(b.frames); i++ {
			f := &b.frames[i]
			f.x, x = x[:f.rows*width], x[f.rows*width:]
			f.err, body = format.decode(f.x, body, width), body[f.rows*format.rowBytes(width):]
		}
		port.Apply(path.pool, b.x, b.x)
	})
	return b.frames[frame].x, b.frames[frame].err
}

// release ends one session's use of its frame.
func (b *bundle) release() {
	if b.unread.Add(-1) == 0 {
		b.packet.Release()
		spareBundles.Put(b)
	}
}
