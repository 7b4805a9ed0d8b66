package blind

import (
	"errors"
	"fmt"
	"io"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

var errNotResidues = errors.New("a value is outside the range of its prime")

// CheckShare refuses bytes that cannot be a share. Only a Probe shows that they are the right one.
func (l Layout) CheckShare(share []byte) error {
	if err := l.checkSize(share); err != nil {
		return err
	}
	tier, _ := kernel.Chosen() // Every tier gives the same bytes.
	for r := range l.runs(0, len(share)) {
		if !tier.AreResidues(share[r.start:r.end], r.prime) {
			return errNotResidues
		}
	}
	return nil
}

func (l Layout) checkSize(share []byte) error {
	if int64(len(share)) != l.Bytes() {
		return fmt.Errorf("the share has %d bytes, not %d", len(share), l.Bytes())
	}
	return nil
}

// Refresh writes a seat's share plus the seat's number times the seed's expansion. Three seats that do so still share the same weights.
func (l Layout) Refresh(dst io.Writer, share []byte, seat int, seed *Seed) error {
	if err := errors.Join(l.checkSize(share), checkSeats(seat)); err != nil {
		return err
	}
	tier, _ := kernel.Chosen()
	var expansion uniform
	var noise, sum []byte
	expansion.start(seed)
	defer func() {
		expansion.erase()
		clear(noise[:cap(noise)])
	}()
	for r := range l.runs(0, len(share)) {
		noise, sum = xslices.Resize(noise, r.end-r.start), xslices.Resize(sum, r.end-r.start)
		expansion.residues(tier, noise, r.prime)
		tier.AddResidues(sum, share[r.start:r.end], noise, r.prime)
		for range seat - 1 {
			tier.AddResidues(sum, sum, noise, r.prime)
		}
		if _, err := dst.Write(sum); err != nil {
			return err
		}
	}
	return nil
}

// Interpolate sets dst to a seat's bytes at an offset, from the same bytes of two other seats in one epoch. Seat 0 gives the weights' residues.
func (l Layout) Interpolate(dst []byte, offset int64, seat int, a []byte, seatA int, b []byte, seatB int) error {
	if err := checkSeats(seatA, seatB); err != nil {
		return err
	}
	if seatA == seatB || len(a) != len(dst) || len(b) != len(dst) || offset < 0 || offset > l.Bytes()-int64(len(dst)) {
		return errors.New("the chunks are not the same part of two seats' shares")
	}
	tier, _ := kernel.Chosen()
	var sums []int32
	for r := range l.runs(int(offset), int(offset)+len(dst)) {
		slope := float64(inverse(int64(seatB-seatA), r.prime)) * float64(seat-seatA)
		at := r.start - int(offset)
		sums = xslices.Resize(sums, r.end-r.start)
		tier.Combine(sums, []kernel.Term{{Residues: a[at:], Weight: 1 - slope}, {Residues: b[at:], Weight: slope}}, int64(r.prime))
		tier.Reduce(dst[at:][:len(sums)], sums, r.prime)
	}
	return nil
}

func checkSeats(seats ...int) error {
	for _, seat := range seats {
		if seat < 1 || seat > SeatCount {
			return fmt.Errorf("there is no seat %d", seat)
		}
	}
	return nil
}
