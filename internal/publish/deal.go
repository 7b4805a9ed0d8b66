package publish

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/base/undo"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/refresh"
	"github.com/gimbal/gimbal/transform/sharestore"
)

// seatsOf returns those among the founders that hold a blind stage, in order.
func seatsOf(d manifest.Description, blindStage int, founders []*founder) []*founder {
	return slices.DeleteFunc(slices.Clone(founders), func(f *founder) bool {
		seat, ok := d.Seat(f.stage)
		return !ok || seat.Blind != blindStage
	})
}

// withDealer saves what write deals in the seats' folders. They are all three seats of a blind stage or none, whose shares are dropped.
// The seed fixes only the entry's keys: the shares of each deal are new.
func withDealer(d manifest.Description, seats []*founder, seed *transform.Secret, write func(shard.Dealer) error) (err error) {
	deals := make([]blind.Deal, len(d.Blind))
	var writers []*sharestore.Writer
	defer func() {
		for _, w := range writers {
			w.Discard()
		}
	}()
	for i, stage := range d.Blind {
		if deals[i].Layout, err = blind.NewLayout(d.Config, stage.Layers); err != nil {
			return err
		}
		founders := seatsOf(d, i, seats)
		var holders []refresh.Holder
		for index, f := range founders {
			holders = append(holders, refresh.Holder{ID: f.id, Seat: index + 1})
		}
		record, err := refresh.NewDeal(holders, time.Now(), rand.Reader)
		if err != nil {
			return err
		}
		for index, f := range founders {
			w, err := sharestore.Create(f.dir.Path(folder.Shares), index+1, record)
			if err != nil {
				return err
			}
			deals[i].Shares[index], writers = w, append(writers, w)
		}
	}
	secret := haar.Derive(*seed, "blind checks", 0)
	defer clear(secret[:])
	if err := write(blind.NewDealer(&secret, deals)); err != nil {
		return err
	}
	for _, w := range writers {
		err = errors.Join(err, w.Finish())
	}
	return err
}

// openSeats maps the founders' shares, so that the ring can run the entry's blind layers.
func (r *ring) openSeats(entry model.ShardSpec) (release func() error, err error) {
	var opened undo.Stack
	defer opened.UnwindOn(&err)
	if len(r.Blind) == 0 {
		return opened.Unwind, nil
	}
	keys, err := blind.ReadKeys(engine.Shard{Path: r.shard(0).Path, ShardSpec: entry}, r.BlindRanges())
	if err != nil {
		return nil, err
	}
	var seats []blind.Seats
	for i, key := range keys {
		local := blind.Local{Layout: key.Layout, Pool: r.pool}
		for index, f := range seatsOf(r.Description, i, r.founders) {
			store, _, err := sharestore.Open(f.dir.Path(folder.Shares), index+1, key.Bytes())
			if err != nil {
				return nil, err
			}
			opened.PushFunc(store.Close)
			held := store.Holdings().Shares
			if len(held) == 0 {
				return nil, fmt.Errorf("the share of %s was damaged as it was written; check the disk, and run the command again", r.StageName(f.stage))
			}
			share, giveBack, _ := store.Lend(held[0].Record.Epoch()) // The store has just listed it.
			opened.PushFunc(giveBack)
			local.Shares[index] = share
		}
		seats = append(seats, local)
	}
	r.products = blind.NewProducts(keys, seats)
	return opened.Unwind, nil
}
