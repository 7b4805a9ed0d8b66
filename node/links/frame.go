package links

import (
	"encoding/binary"
	"encoding/hex"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/transform"
)

// Limits on a session's frames.
const (
	maxFrameTokens = 256
	MaxInFlight    = 8
)

// A Session is one attempt at one answer. Each attempt draws a new one, so frames of a stale attempt belong to nothing.
type Session [16]byte

// CacheKey names the cache that a session leaves at a stage, so that only its own entry can resume it.
func (s Session) CacheKey(entry peer.ID) string { return string(entry) + string(s[:]) }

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
	// Position is where the known tokens start. If the cache is longer, it is rolled back to there.
	Position uint32
	Tokens   uint32
	// Keep is how many of the last tokens' states the entry wants. Only those cross the last boundary.
	Keep uint32
	// Growth says which of the tokens are guesses, and which earlier ones were right.
	Growth tree.Growth
}

// A Frame describes a run on its way round the ring.
type Frame struct {
	Run
	// Rotations adds up, hop by hop, how often the route's links have rotated since the session opened.
	Rotations uint32
	// Seals has one for each holder still to come.
	Seals []byte
}

// frameHeader is little-endian on the wire, in this order. Readers ignore any bytes after the seals.
type frameHeader struct {
	Session Session
	Link    transform.LinkID
	Epoch   transform.EpochID
	Frame
	Format rowFormat
}

// fixedHeaderBytes is the size of all but the Growth's lists and the seals.
const fixedHeaderBytes = 3*16 + 3*4 + 2 + 4 + 1 + 2

func (h *frameHeader) size() int {
	return fixedHeaderBytes + len(h.Growth.Grafts) + 2*len(h.Growth.Slots) + len(h.Seals)
}

func (h *frameHeader) appendTo(data []byte) []byte {
	data = append(append(append(data, h.Session[:]...), h.Link[:]...), h.Epoch[:]...)
	data = binary.LittleEndian.AppendUint32(h.Run.appendTo(data), h.Rotations)
	data = binary.LittleEndian.AppendUint16(append(data, byte(h.Format)), uint16(len(h.Seals)/sealBytes))
	return append(data, h.Seals...)
}

func (r Run) appendTo(data []byte) []byte {
	for _, field := range [...]uint32{r.Position, r.Tokens, r.Keep} {
		data = binary.LittleEndian.AppendUint32(data, field)
	}
	g := r.Growth
	return append(append(append(append(data, byte(len(g.Grafts)), byte(len(g.Slots))), g.Grafts...), g.Slots...), g.Parents...)
}

var errMalformed = errors.New("a frame has a malformed header")

func decodeHeader(data []byte) (h frameHeader, err error) {
	// Seals are passed on unread, so a longer header would have the next peer close its channel with this one.
	if len(data) < fixedHeaderBytes || len(data) > maxHeaderBytes-bundledBytes {
		return h, errMalformed
	}
	h.Session, h.Link, h.Epoch = Session(data), transform.LinkID(data[16:]), transform.EpochID(data[32:])
	field := func(i int) uint32 { return binary.LittleEndian.Uint32(data[48+4*i:]) }
	h.Run = Run{Position: field(0), Tokens: field(1), Keep: field(2)}
	grafts, guesses := int(data[60]), int(data[61])
	if h.Tokens == 0 || h.Tokens > maxFrameTokens || h.Keep > h.Tokens || len(data) < fixedHeaderBytes+grafts+2*guesses {
		return h, errMalformed
	}
	data = data[62:]
	take := func(n int) (taken []byte) {
		taken, data = data[:n], data[n:]
		return taken
	}
	h.Growth = tree.Growth{Grafts: take(grafts), Slots: take(guesses), Parents: take(guesses)}
	h.Rotations, h.Format = binary.LittleEndian.Uint32(take(4)), rowFormat(take(1)[0])
	seals := int(binary.LittleEndian.Uint16(take(2))) * sealBytes
	if seals > len(data) {
		return h, errMalformed
	}
	h.Seals = take(seals)
	return h, nil
}
