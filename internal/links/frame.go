package links

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"

	"github.com/x448/float16"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/transform"
)

// Limits on a session's frames.
const (
	MaxFrameTokens = 256
	MaxInFlight    = 8
)

// A Session is one attempt at one answer. Each attempt draws a new one, so frames of a stale attempt belong to nothing.
type Session [16]byte

// MarshalText implements encoding.TextMarshaler.
func (s Session) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Session) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(s)) {
		return errors.New("a session is 32 hexadecimal digits")
	}
	_, err := hex.Decode(s[:], text)
	return err
}

// A Run is some of one session's tokens.
type Run struct {
	// Position is that of the first token. If the cache is longer, it is rolled back to there.
	Position uint32
	Tokens   uint32
	// Keep is how many of the last tokens' states the entry wants. Only those cross the last boundary.
	Keep uint32
}

// A Frame describes a run on its way round the ring.
type Frame struct {
	Run
	// Rotations adds up, hop by hop, how often the route's links have rotated since the session opened.
	Rotations uint32
	// Seals has one for each holder still to come.
	Seals []byte
}

type rowFormat uint8

const (
	rowsF32       rowFormat = 1
	rowsScaledF16 rowFormat = 2 // an f32 scale for each row, since a first token can be 100 times longer than the rest
)

func formatFor(quant model.Quant) rowFormat {
	if quant == model.F32 {
		return rowsF32
	}
	return rowsScaledF16
}

// fixedHeader is little-endian on the wire. The seals follow it, and readers ignore any bytes after those.
type fixedHeader struct {
	Session Session
	Link    transform.LinkID
	Epoch   transform.EpochID
	Run
	Rotations uint32
	Format    rowFormat
	SealCount uint16
}

type frameHeader struct {
	fixedHeader
	seals []byte
}

func (h *frameHeader) encode() []byte {
	h.SealCount = uint16(len(h.seals) / sealBytes)
	encoded, _ := binary.Append(nil, binary.LittleEndian, &h.fixedHeader) // It fails only on types of no fixed size.
	return append(encoded, h.seals...)
}

func decodeHeader(data []byte) (h frameHeader, err error) {
	n, err := binary.Decode(data, binary.LittleEndian, &h.fixedHeader)
	end := n + int(h.SealCount)*sealBytes
	if err != nil || h.Tokens == 0 || h.Tokens > MaxFrameTokens || h.Keep > h.Tokens || end > len(data) {
		return h, errors.New("a frame has a malformed header")
	}
	h.seals = data[n:end]
	return h, nil
}

func (f rowFormat) rowBytes(width int) int {
	switch f {
	case rowsF32:
		return 4 * width
	case rowsScaledF16:
		return 4 + 2*width
	}
	return 0
}

func (f rowFormat) encode(x []float32, width int) []byte {
	body := make([]byte, 0, len(x)/width*f.rowBytes(width))
	if f == rowsF32 {
		body, _ = binary.Append(body, binary.LittleEndian, x)
		return body
	}
	for ; len(x) > 0; x = x[width:] {
		scale := float32(1e-30)
		for _, v := range x[:width] {
			if v = math.Float32frombits(math.Float32bits(v) &^ (1 << 31)); v > scale {
				scale = v
			}
		}
		body = binary.LittleEndian.AppendUint32(body, math.Float32bits(scale))
		inverse := 1 / scale
		for _, v := range x[:width] {
			body = binary.LittleEndian.AppendUint16(body, float16.Fromfloat32(v*inverse).Bits())
		}
	}
	return body
}

func (f rowFormat) decode(body []byte, width int) ([]float32, error) {
	size := f.rowBytes(width)
	if size == 0 || len(body)%size != 0 || len(body)/size > MaxFrameTokens {
		return nil, errors.New("a frame's body has an unknown format or the wrong size")
	}
	x := make([]float32, len(body)/size*width)
	if f == rowsF32 {
		_, _ = binary.Decode(body, binary.LittleEndian, x) // The sizes agree.
	} else {
		for row := x; len(row) > 0; row, body = row[width:], body[size:] {
			scale := math.Float32frombits(binary.LittleEndian.Uint32(body))
			for i := range width {
				row[i] = scale * float16.Frombits(binary.LittleEndian.Uint16(body[4+2*i:])).Float32()
			}
		}
	}
	for _, v := range x {
		if !(-maxValue <= v && v <= maxValue) {
			return nil, ErrNotFinite
		}
	}
	return x, nil
}

// Real states stay under a million. Far larger ones would overflow in a port or a norm, where nobody could be blamed.
const maxValue = 1e15

// ErrNotFinite is why a frame with a NaN, an infinity or nearly one is refused.
var ErrNotFinite = errors.New("a frame holds numbers that are not finite")
