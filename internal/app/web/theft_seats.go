package web

import (
	"context"
	"errors"

	"github.com/gimbal/gimbal/internal/app/stitch"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/transform/refresh"
)

const spreadBins = 41

type stolenShare struct {
	Seat  string `json:"seat"`
	Epoch string `json:"epoch"`
}

// A spread counts the integers that a thief takes for the first blind matrices, in equal bins from -Largest to Largest.
type spread struct {
	Counts  []int `json:"counts"`
	Largest int   `json:"largest"`
}

func (d *demo) blindVictims() []stitch.BlindVictim {
	m := d.swarm.Manifest
	victims := make([]stitch.BlindVictim, len(m.Blind))
	for i := range victims {
		victims[i].Epoch = func() refresh.Epoch { return latestStatus(d.running(), i).Epoch }
	}
	for _, p := range d.everyone {
		if seat, ok := m.Seat(p.Stage); ok {
			dirs := &victims[seat.Blind].Dirs[seat.Number-1]
			*dirs = append(*dirs, folder.Dir(d.swarm.Dir(p.Name)))
		}
	}
	return victims
}

// robSeats gives the thief the ordinary stages as they are, so that only the shares differ from the ring's.
func (t *theft) robSeats(ctx context.Context) error {
	t.send(theftEvent{Model: "one-seat", Step: "Copying"})
	shards, err := stitch.Load(t.client.InForce(), t.route)
	if err != nil {
		return err
	}
	defer shards.Close()
	victims := t.blindVictims()
	first, second := make([]stitch.Share, len(victims)), make([]stitch.Share, len(victims))
	var joints []stitch.PortPair
	err = whileCopying(ctx, func(ctx context.Context) (err error) {
		joints, err = stitch.Together(ctx, t.route)
		for i := 0; i < len(victims) && err == nil; i++ {
			first[i], second[i], err = victims[i].Together(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	run := func(name string, both bool) error {
		event := theftEvent{Model: name, Fits: both}
		for i := range victims {
			used := []stitch.Share{first[i]}
			if shards.UseShare(i, first[i]); both {
				used, event.Fits = append(used, second[i]), event.Fits && first[i].Epoch.Compare(second[i].Epoch) == 0
				if err := shards.UseShares(i, first[i], second[i]); err != nil {
					return err
				}
			}
			for _, share := range used {
				event.Shares = append(event.Shares, stolenShare{manifest.Seat{Blind: i, Number: share.Seat}.String(), share.Epoch.String()})
			}
		}
		event.Spread = new(spread)
		event.Spread.Counts, event.Spread.Largest = shards.Spread(spreadBins)
		t.send(event)
		return t.stream(name, func(onToken func(int32)) error { return shards.Generate(ctx, joints, t.request, onToken) })
	}
	if err := run("one-seat", false); err != nil {
		return err
	}
	if err := run("seats-together", true); err != nil {
		return err
	}
	t.send(theftEvent{Model: "seats-apart", Step: "Waiting for a refresh, to copy the second seat"})
	t.hurryRefreshes()
	err = whileCopying(ctx, func(ctx context.Context) (err error) {
		for i := 0; i < len(victims) && err == nil; i++ {
			shards.UseShare(i, first[i]) // so that only two copies are in memory
			second[i] = stitch.Share{}
			second[i], err = victims[i].After(ctx, first[i])
		}
		return err
	})
	if err != nil {
		return err
	}
	return run("seats-apart", true)
}

func whileCopying(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, copyTimeout, errors.New("the copying took too long; start any stopped peer, and try again"))
	defer cancel()
	return work(ctx)
}
