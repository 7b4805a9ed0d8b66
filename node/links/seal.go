package links

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
)

const sealBytes = 16

// A Sealer lets one holder check that a frame is the next that the entry ordered, though it came through other holders.
// Otherwise one of them could run up work at the entry's expense. The entry and the holder each have one, with a key for the session.
type Sealer struct {
	Key      []byte
	sequence uint64
	mac      hash.Hash
	buffer   []byte
}

func (s *Sealer) next(run Run) []byte {
	if s.mac == nil {
		s.mac = hmac.New(sha256.New, s.Key)
	}
	s.mac.Reset()
	s.buffer = run.appendTo(binary.LittleEndian.AppendUint64(s.buffer[:0], s.sequence))
	s.mac.Write(s.buffer)
	s.sequence++
	s.buffer = s.mac.Sum(s.buffer[:0])
	return s.buffer[:sealBytes]
}

// Seal adds this holder's seal after those of the holders before it.
func (s *Sealer) Seal(frame *Frame) { frame.Seals = append(frame.Seals, s.next(frame.Run)...) }

// Break removes the first seal, and reports whether it was this holder's for the next frame.
func (s *Sealer) Break(frame *Frame) bool {
	if len(frame.Seals) < sealBytes || !hmac.Equal(frame.Seals[:sealBytes], s.next(frame.Run)) {
		return false
	}
	frame.Seals = frame.Seals[sealBytes:]
	return true
}
