package links

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
)

// A seal is a Task, and then its code.
const sealBytes = 1 + 16

// A Task is one holder's part in a frame. The zero value is to compute it, and send the states on.
type Task uint8

// The ways in which a task can differ from that. Skip alone is a replay.
const (
	Skip     Task = 1 << iota // The holder has these tokens already, and gets no states.
	Withhold                  // The next holder has them already.
)

// A Sealer lets one holder check that a frame is the next that the entry ordered, though it came through other holders.
// Otherwise one of them could run up work at the entry's expense. The entry and the holder each have one, with a key for the session.
type Sealer struct {
	Key      []byte
	sequence uint64
	mac      hash.Hash
	buffer   []byte
}

func (s *Sealer) next(run Run, task Task) []byte {
	if s.mac == nil {
		s.mac = hmac.New(sha256.New, s.Key)
	}
	s.mac.Reset()
	s.buffer = append(run.appendTo(binary.LittleEndian.AppendUint64(s.buffer[:0], s.sequence)), byte(task))
	s.mac.Write(s.buffer)
	s.sequence++
	s.buffer = s.mac.Sum(append(s.buffer[:0], byte(task)))
	return s.buffer[:sealBytes]
}

// Seal adds this holder's seal after those of the holders before it.
func (s *Sealer) Seal(frame *Frame, task Task) {
	frame.Seals = append(frame.Seals, s.next(frame.Run, task)...)
}

// Break removes the first seal, and reports whether it was this holder's for the next frame.
func (s *Sealer) Break(frame *Frame) (task Task, ok bool) {
	if len(frame.Seals) < sealBytes || !hmac.Equal(frame.Seals[:sealBytes], s.next(frame.Run, Task(frame.Seals[0]))) {
		return 0, false
	}
	task, frame.Seals = Task(frame.Seals[0]), frame.Seals[sealBytes:]
	return task, true
}
