// Package wire carries messages over libp2p streams, each within limits of size, time and rate.
// A Call is one request and its reply; a Channel is a lasting stream that notices a silent peer.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/libp2p/go-libp2p/core/network"
)

// A Kind says what a packet holds. Readers skip kinds that they do not know, so later releases can add more.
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
	buffer := append(make([]byte, 0, p.size()), byte(p.Kind))
	buffer = binary.BigEndian.AppendUint32(buffer, uint32(len(p.Header)))
	buffer = binary.BigEndian.AppendUint32(buffer, uint32(len(p.Body)))
	buffer = append(append(buffer, p.Header...), p.Body...)
	_, err := w.Write(buffer)
	if p.Secret && err == nil { // After an error the transport may still be reading the buffer.
		clear(buffer)
		clear(p.Body)
	}
	return err
}

// readPacket reserves the packet's memory with the resource manager before it allocates any.
func readPacket(r io.Reader, scope network.ResourceScope, limit int) (Packet, error) {
	var prefix [prefixBytes]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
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
	data := make([]byte, total)
	if _, err := io.ReadFull(r, data); err != nil {
		return Packet{}, err
	}
	return Packet{Kind: Kind(prefix[0]), Header: data[:headerBytes:headerBytes], Body: data[headerBytes:]}, nil
}
