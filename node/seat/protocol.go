// Package seat carries a blind stage's products between an entry and the holders of its seats, and chooses, checks and pays those holders.
// See docs/internals/blind.md.
package seat

import (
	"encoding/binary"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

// The entry opens the line. The holder answers each request, in order, with a reply or a refusal.
const (
	kindPresent = wire.FirstKind + iota // holder: roster.Presence, first of all
	kindRequest                         // entry: a header, and the masked values
	kindReply                           // holder: the product
	kindRefused                         // holder: wire.Refusal
)

const (
	// A header is the epoch, the site and the tokens in four bytes each, the price of a layer in eight, and a byte that is 1 for a transposed product.
	headerBytes = len(refresh.Epoch{}) + 17
	// maxPending is the most requests that a line may have unanswered. Serving and each run of tuning have one at a time.
	maxPending = 12
)

func productLine(weights revision.Weights) wire.Line {
	const packet = headerBytes + blind.MaxProductBytes
	return wire.Line{
		Protocol: wire.ID("products" + string(weights)), MaxPacket: packet, MaxQueue: (maxPending + 1) * packet,
		Opens: wire.Rate{PerSecond: 2, Burst: 20}, Packets: wire.Rate{PerSecond: 200_000, Burst: 200_000},
	}
}

func requestPacket(epoch refresh.Epoch, r blind.Request, price uint64, masked []byte) wire.Packet {
	packet := wire.Borrow(kindRequest, headerBytes, len(masked))
	header := append(packet.Header[:0], epoch[:]...)
	header = binary.LittleEndian.AppendUint32(header, uint32(r.Site))
	header = binary.LittleEndian.AppendUint32(header, uint32(r.Tokens))
	binary.LittleEndian.AppendUint64(header, price)
	if packet.Header[headerBytes-1] = 0; r.Transposed {
		packet.Header[headerBytes-1] = 1
	}
	copy(packet.Body, masked)
	return packet
}

// readRequest returns a request that fits the layout, and the size of its reply.
func readRequest(packet wire.Packet, layout blind.Layout) (epoch refresh.Epoch, r blind.Request, replyBytes int, err error) {
	if packet.Kind != kindRequest || len(packet.Header) != headerBytes || packet.Header[headerBytes-1] > 1 {
		return epoch, r, 0, wire.Refuse(wire.Invalid, "malformed message: it is no request for a product")
	}
	rest := packet.Header[copy(epoch[:], packet.Header):]
	r = blind.Request{Site: int(binary.LittleEndian.Uint32(rest)), Tokens: int(binary.LittleEndian.Uint32(rest[4:])), Transposed: rest[16] == 1}
	maskedBytes, replyBytes, err := layout.Sizes(r)
	if err != nil {
		return epoch, r, 0, wire.Refuse(wire.Invalid, "%v", err)
	}
	if len(packet.Body) != maskedBytes {
		return epoch, r, 0, wire.Refuse(wire.Invalid, "that product takes %d bytes, not %d", maskedBytes, len(packet.Body))
	}
	return epoch, r, replyBytes, nil
}

// priceOf is for a packet that readRequest has taken.
func priceOf(request wire.Packet) uint64 {
	return binary.LittleEndian.Uint64(request.Header[headerBytes-9:])
}

// siteBytes is the size of the part of a share that a request reads.
func siteBytes(layout blind.Layout, r blind.Request) int64 {
	s := layout.Sites[r.Site]
	return int64(s.Inputs) * int64(s.Outputs) * int64(s.Primes)
}

// A meter turns the products on one line into whole tokens through the blind stage, since the holder may change between any two.
// Each counts for its site's part of the share. Both ends keep one, and get the same totals.
type meter struct {
	// prepaid is the part of the last token that products have not yet used, in bytes of the share.
	prepaid int64
}

// add returns the tokens that fall due with a product, and the meter after it.
func (t meter) add(layout blind.Layout, r blind.Request) (tokens int, after meter) {
	owed, whole := int64(r.Tokens)*siteBytes(layout, r)-t.prepaid, layout.Bytes()
	due := (owed + whole - 1) / whole
	return int(due), meter{prepaid: due*whole - owed}
}
