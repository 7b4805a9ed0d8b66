package stitch

import (
	"context"
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/transform/refresh"
	"github.com/gimbal/gimbal/transform/sharestore"
)

// A BlindVictim is a running blind stage.
type BlindVictim struct {
	// Dirs has the folders of each seat's holders.
	Dirs [blind.SeatCount][]folder.Dir
	// Epoch returns the present one, or zero if there is none.
	Epoch func() refresh.Epoch
}

// A Share is a thief's copy of one.
type Share struct {
	Seat  int
	Epoch refresh.Epoch
	data  []byte
}

func (v BlindVictim) copyShare(seat int, epoch refresh.Epoch) (Share, error) {
	err := errors.New("a seat has no running holder")
	for _, dir := range v.Dirs[seat-1] {
		var data []byte
		if data, err = sharestore.Copy(dir.Path(folder.Shares), epoch); err == nil {
			return Share{seat, epoch, data}, nil
		}
	}
	return Share{}, err
}

// Together copies the first two seats within one epoch.
func (v BlindVictim) Together(ctx context.Context) (first, second Share, err error) {
	err = retry(ctx, func() (err error) {
		epoch := v.Epoch()
		if first, err = v.copyShare(1, epoch); err == nil {
			second, err = v.copyShare(2, epoch)
		}
		return err
	})
	return first, second, err
}

// After copies the second seat once a refresh has followed an earlier copy.
func (v BlindVictim) After(ctx context.Context, earlier Share) (later Share, err error) {
	err = retry(ctx, func() (err error) {
		epoch := v.Epoch()
		if epoch.Compare(earlier.Epoch) <= 0 {
			return errors.New("the seats have not refreshed")
		}
		later, err = v.copyShare(2, epoch)
		return err
	})
	return later, err
}

// UseShare takes one share for a blind stage's weights, which is as good a guess as any that can be made from it.
func (s *Shards) UseShare(blindStage int, share Share) {
	s.seats[blindStage].Shares = [blind.SeatCount][]byte{share.data, share.data, share.data}
}

// UseShares works out a blind stage's weights from two seats' shares, as if they were of one epoch. It overwrites the second.
func (s *Shards) UseShares(blindStage int, a, b Share) error {
	s.UseShare(blindStage, b)
	return s.seats[blindStage].Layout.Interpolate(b.data, 0, 0, a.data, a.Seat, b.data, b.Seat)
}

// Spread counts the integers of the first blind matrices now in use, in equal bins from -largest to largest.
func (s *Shards) Spread(bins int) (counts []int, largest int) {
	layout, weights := s.seats[0].Layout, s.seats[0].Shares[0]
	site := layout.Sites[0]
	var residues []byte
	for prime := range site.Primes {
		residues = append(residues, layout.Residues(weights, 0, prime)...)
	}
	values := make([]int32, site.Inputs*site.Outputs)
	site.Combine(values, [blind.SeatCount][]byte{residues, residues, residues}, [blind.SeatCount]int32{1})
	counts, largest = make([]int, bins), int(max(slices.Max(values), -slices.Min(values)))
	for _, v := range values {
		counts[(int(v)+largest)*bins/(2*largest+1)]++
	}
	return counts, largest
}
