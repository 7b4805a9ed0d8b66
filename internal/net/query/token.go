package query

import (
	"encoding/binary"

	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// A Token is the next one of the answer. Its ID is a packet's body, so that a plain token costs no allocation at either end.
type Token struct {
	ID int32 `json:"-"`
	// Odds is set if the request asked for log-probabilities.
	Odds *sample.Odds `json:"odds,omitempty"`
}

const idBytes = 4

// Packet returns the token, ready to send.
func (t Token) Packet() (packet wire.Packet, err error) {
	if t.Odds == nil {
		packet = wire.Borrow(KindToken, 0, idBytes)
	} else {
		packet, err = wire.NewPacket(KindToken, t, make([]byte, idBytes))
	}
	binary.LittleEndian.PutUint32(packet.Body, uint32(t.ID))
	return packet, err
}

// ReadToken uses up a packet of KindToken.
func ReadToken(packet wire.Packet) (Token, error) {
	defer packet.Release()
	if len(packet.Body) < idBytes {
		return Token{}, wire.Refuse(wire.Invalid, "malformed message: a token has no id")
	}
	id := int32(binary.LittleEndian.Uint32(packet.Body))
	if len(packet.Header) == 0 {
		return Token{ID: id}, nil
	}
	token := Token{ID: id}
	err := packet.Decode(&token)
	return token, err
}
