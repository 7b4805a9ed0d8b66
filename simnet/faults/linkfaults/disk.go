package linkfaults

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A disk is a data folder. It outlives its process.
type disk struct {
	records   map[transform.LinkID]mesh.Record
	failed    map[transform.LinkID]bool // the last write of this link returned an error
	fullUntil time.Duration
}

func newDisk() *disk {
	return &disk{records: map[transform.LinkID]mesh.Record{}, failed: map[transform.LinkID]bool{}}
}

func (d *disk) links() []transform.LinkID {
	return slices.SortedFunc(maps.Keys(d.records), func(a, b transform.LinkID) int { return bytes.Compare(a[:], b[:]) })
}

func (w *world) copyRecord(r mesh.Record) mesh.Record {
	r.End.Current = w.copyEpoch(r.End.Current)
	if r.End.Next != nil {
		next := w.copyEpoch(*r.End.Next)
		r.End.Next = &next
	}
	return r
}

func (w *world) copyEpoch(e transform.Epoch) transform.Epoch {
	if e.Port != nil {
		data, err := e.Port.AppendBinary(nil)
		w.must(err)
		e.Port, err = transform.ParsePort(width, data)
		w.must(err)
	}
	return e
}

// A store is one process's access to its disk.
type store struct{ *process }

func (s store) Save(r mesh.Record) error {
	return s.write(r.End.Link, func() {
		s.disk.records[r.End.Link] = s.w.copyRecord(r)
		s.w.audit.saved(s.process, r)
	})
}

func (s store) Remove(link transform.LinkID) error {
	return s.write(link, func() { delete(s.disk.records, link) })
}

// write may fail, or kill the process. Either way the change may have reached the disk, or not.
func (s store) write(link transform.LinkID, change func()) error {
	w := s.w
	if s.dead {
		return errors.New("the process is dead")
	}
	s.touched = append(s.touched, link)
	crash := w.chance(w.rates.crashInWrite)
	if !crash && w.clock >= s.disk.fullUntil && !w.chance(w.rates.diskError) {
		change()
		delete(s.disk.failed, link)
		return nil
	}
	if w.chance(0.4) {
		change()
	}
	if crash {
		w.crash(s.process)
	} else {
		s.disk.failed[link] = true
		w.counts.DiskErrors++
		w.log("%s fails to write %.6s", s.name, link)
	}
	return errors.New("no space left on device")
}
