package diloco

import (
	"encoding/json"
	"fmt"
)

// A Disk has the files of one peer.
type Disk interface {
	// Read returns part of a file, or all of it if length is negative. It returns nil if there is no such file.
	Read(name string, offset, length int) ([]byte, error)
	// Write replaces a file with the parts, and returns once that would survive a power cut. A failure leaves the old or the new.
	Write(name string, parts ...[]byte) error
}

const (
	checkpointFile = "checkpoint"
	reachedFile    = "reached.json" // the record of the holder's checkpoint
	recordFile     = "record.json"  // the entry's
)

// The files take turns: a window of them, and one for a round that has not closed.
func updateFile(round int) string { return fmt.Sprintf("update-%d", round%(window+1)) }

func readRecord(disk Disk, name, training string, stages int) (*signedRecord, Record, error) {
	data, err := disk.Read(name, 0, -1)
	if data == nil {
		return nil, Record{}, err
	}
	var value signedRecord
	if err := json.Unmarshal(data, &value); err != nil {
		return nil, Record{}, fmt.Errorf("%s: %w", name, err)
	}
	record, err := openRecord(value, training, stages)
	if err != nil {
		return nil, Record{}, fmt.Errorf("%s: %w", name, err)
	}
	return &value, record, nil
}

func writeRecord(disk Disk, name string, value *signedRecord) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return disk.Write(name, data)
}

// load replays the updates on the last checkpoint that was written whole. The last of them may be of a round that never closed.
func (h *Holder) load() error {
	file, err := h.Disk.Read(checkpointFile, 0, -1)
	if file == nil {
		return err
	}
	saved, err := h.Shape.checkpoints().parse(file)
	if err != nil {
		return fmt.Errorf("%s: %w", checkpointFile, err)
	}
	h.state = checkpoint{saved}
	h.written = h.state.round()
	for base := h.state.mark(); ; base = (Mark{base.Round + 1, h.pending.root()}) {
		file, _ := h.Disk.Read(updateFile(base.Round+1), 0, -1) // The other holders have what cannot be read.
		next, err := h.Shape.updates().parse(file)
		if err != nil || (update{next}).base() != base.Root {
			break
		}
		if h.pending != nil { // No update is made from a checkpoint whose round has not closed.
			h.state.become(h.pending)
		}
		h.pending = h.state.next(update{next})
	}
	if value, record, _ := readRecord(h.Disk, reachedFile, h.Training, h.Stages); value != nil { // An entry tells it again.
		h.record, h.target = value, record.Mark(h.Stage)
		if h.pending != nil && h.pending.root() == h.target.Root {
			h.state.become(h.pending)
			h.pending = nil
		}
	}
	return nil
}

func (h *Holder) writeCheckpoint(c checkpoint) error {
	if err := h.Disk.Write(checkpointFile, c.parts()...); err != nil {
		return err
	}
	h.written = c.round()
	return nil
}

// prepare saves an update for the next round.
func (h *Holder) prepare(u update) error {
	h.pending = nil
	if h.state.round()-h.written >= window { // The oldest update is about to be needless.
		if err := h.writeCheckpoint(h.state); err != nil {
			return err
		}
	}
	if err := h.Disk.Write(updateFile(h.state.round()+1), u.parts()...); err != nil {
		return err
	}
	h.pending = h.state.next(u)
	return nil
}

// readUpdate returns nil unless the part is on the disk.
func (h *Holder) readUpdate(round int, want Want) []byte {
	l := h.Shape.updates()
	index, _ := h.Disk.Read(updateFile(round), 0, l.indexBytes())
	switch {
	case (&blob{index: index}).root() != want.Root:
		return nil
	case want.Piece == theIndex:
		return index
	}
	piece, _ := h.Disk.Read(updateFile(round), l.offset(want.Piece), l.pieceBytes(want.Piece))
	return piece
}
