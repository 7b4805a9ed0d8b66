// Package wire carries messages over libp2p streams, each within limits of size, time and rate.
// A Call is one request and its reply; a Channel is a lasting stream that notices a silent peer.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	pool "github.com/libp2p/go-buffer-pool"
	"github.com/libp2p/go-libp2p/core/network"
)

// A Kind says what a packet holds.
type Kind byte

const (
	kindPing Kind = iota
	kindPong
	kindRefusal
	kindAccept

	// FirstKind is the lowest kind that a protocol may define.
	FirstKind Kind = 16
)

const (
	prefixBytes = 9 // kind, header length, body length
	// A refusal must fit where only small messages are expected.
	minPacketLimit = 4096
)

// A Packet is a small header, usually JSON, and an optional binary body.
type Packet struct {
	Kind   Kind
	Header []byte
	Body   []byte
	// Secret has the body overwritten once it is sent.
	Secret bool
	// buffer, unless nil, is the packet as it is on the wire, with Header and Body inside it.
	buffer []byte
	// outgoing says that buffer is the sender's to give back. A received packet may be sent on, and stays its receiver's.
	outgoing bool
}

// Larger packets are rare, and their buffers are left to the collector.
const maxPooled = 256 << 10

// Borrow returns a packet of these sizes for the caller to fill in. Sending it gives its memory back.
func Borrow(kind Kind, headerBytes, bodyBytes int) Packet {
	var buffer []byte
	if size := prefixBytes + headerBytes + bodyBytes; size <= maxPooled {
		buffer = pool.Get(size)
	} else {
		buffer = make([]byte, size)
	}
	buffer[0] = byte(kind)
	binary.BigEndian.PutUint32(buffer[1:], uint32(headerBytes))
	binary.BigEndian.PutUint32(buffer[5:], uint32(bodyBytes))
	body := prefixBytes + headerBytes
	return Packet{Kind: kind, Header: buffer[prefixBytes:body:body], Body: buffer[body:len(buffer):len(buffer)], buffer: buffer, outgoing: true}
}

// Release lets a received packet's memory be used again. It is optional, and nothing may use the packet afterwards.
func (p Packet) Release() {
	if len(p.buffer) <= maxPooled {
		pool.Put(p.buffer)
	}
}

// NewPacket makes a packet with a JSON header.
func NewPacket(kind Kind, header any, body []byte) (Packet, error) {
	encoded, err := json.Marshal(header)
	return Packet{Kind: kind, Header: encoded, Body: body}, err
}

// Decode reads the packet's JSON header.
func (p Packet) Decode(header any) error {
	if err := json.Unmarshal(p.Header, header); err != nil {
		return Refuse(Invalid, "malformed message: %v", err)
	}
	return nil
}

// On decodes a packet's header and hands it to f.
func On[T any](packet Packet, f func(T) error) error {
	var message T
	if err := packet.Decode(&message); err != nil {
		return err
	}
	return f(message)
}

func (p Packet) size() int { return prefixBytes + len(p.Header) + len(p.Body) }

// write makes one call to w, since each call costs a record and a system call.
func (p Packet) write(w io.Writer) error {
	whole := p
	if !p.outgoing {
		whole = Borrow(p.Kind, len(p.Header), len(p.Body))
		copy(whole.Header, p.Header)
		copy(whole.Body, p.Body)
	}
	if _, err := w.Write(whole.buffer); err != nil {
		return err // The transport may still be reading the buffer.
	}
	if p.Secret {
		clear(whole.buffer)
		clear(p.Body)
	}
	whole.Release()
	return nil
}

// readPacket reserves the packet's memory with the resource manager before it allocates any.
func readPacket(r io.Reader, scope network.ResourceScope, limit int) (Packet, error) {
	prefix := pool.Get(prefixBytes)
	defer pool.Put(prefix)
	if _, err := io.ReadFull(r, prefix); err != nil {
		return Packet{}, err
	}
	headerBytes := int64(binary.BigEndian.Uint32(prefix[1:]))
	total := headerBytes + int64(binary.BigEndian.Uint32(prefix[5:]))
	if limit = max(limit, minPacketLimit); total > int64(limit) {
		return Packet{}, Refuse(Invalid, "a message of %d bytes is over the limit of %d", total, limit)
	}
	if err := scope.ReserveMemory(int(total), network.ReservationPriorityHigh); err != nil {
		return Packet{}, fmt.Errorf("no memory for a message of %d bytes: %w", total, err)
	}
	defer scope.ReleaseMemory(int(total))
	packet := Borrow(Kind(prefix[0]), int(headerBytes), int(total-headerBytes))
	if _, err := io.ReadFull(r, packet.buffer[prefixBytes:]); err != nil {
		return Packet{}, err
	}
	packet.outgoing = false
	return packet, nil
}
