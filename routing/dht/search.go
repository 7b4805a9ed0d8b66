package dht

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/routing"
)

const (
	// Every search for entries goes to the same few peers.
	contentPeriod = 30 * time.Minute

	lookupTimeout   = 10 * time.Second
	parallelLookups = 16
	// A search for a few holders ends this long after the last that answers, since what remains is waiting on dead peers.
	stragglerWait = time.Second
	// MaxHolders bounds one stage's listing.
	MaxHolders = 1024
)

// Holders returns up to most live holders of a stage, and lets the host dial them.
func (d *Directory) Holders(ctx context.Context, stage, most int) ([]Holder, error) {
	if err := d.connect(ctx); err != nil {
		return nil, err
	}
	var dials sync.WaitGroup
	defer dials.Wait()
	search, stop := context.WithTimeout(ctx, 3*lookupTimeout)
	defer stop()
	stragglers := time.AfterFunc(3*lookupTimeout, stop)
	defer stragglers.Stop()
	var mu sync.Mutex
	var holders []Holder
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for provider := range d.dht.FindProvidersAsync(search, providerKey(d.validator.manifest, stage), 4*MaxHolders) {
		lookups.Go(func() error {
			if search.Err() != nil {
				return nil
			}
			holder, err := d.lookup(search, provider.ID)
			mu.Lock()
			defer mu.Unlock()
			if err == nil && holder.Stage == stage && len(holders) < most {
				d.host.Learn(holder.Contact)
				if holders = append(holders, holder); len(holders) == most {
					stop()
				} else if most < MaxHolders && holder.ID != d.host.ID() {
					dials.Go(func() { // A dead holder's record outlives it.
						if d.host.Dial(search, holder.ID) == nil {
							stragglers.Reset(stragglerWait)
						}
					})
				}
			}
			return nil
		})
	}
	_ = lookups.Wait() // A provider without a record is simply gone.
	return holders, ctx.Err()
}

// Everyone returns the live holders of all stages and seats.
func (d *Directory) Everyone(ctx context.Context) ([]Holder, error) {
	if err := d.connect(ctx); err != nil {
		return nil, err
	}
	byStage := make([][]Holder, d.validator.manifest.StagesAndSeats())
	var lookups errgroup.Group
	lookups.SetLimit(4)
	for stage := range byStage {
		lookups.Go(func() (err error) {
			byStage[stage], err = d.Holders(ctx, stage, MaxHolders)
			return err
		})
	}
	err := lookups.Wait()
	return slices.Concat(byStage...), err
}

// WatchEntries looks for entries until ctx ends: often, or seldom while content reports true.
func (d *Directory) WatchEntries(ctx context.Context, content func() bool, found func(peer.ID)) {
	eager := backoff.Backoff{Min: 200 * time.Millisecond, Max: 30 * time.Second}
	var searched time.Time
	for ok := true; ok; ok = backoff.Sleep(ctx, eager.Next(), nil) {
		if content() && time.Since(searched) < contentPeriod {
			continue
		}
		searched = time.Now()
		entries, _ := d.Holders(ctx, 0, p2p.MaxEntries) // Status says that there is none.
		for _, entry := range entries {
			found(entry.ID)
		}
	}
}

// Capacities is what the holders advertise.
func Capacities(holders []Holder) []routing.Capacity {
	capacities := make([]routing.Capacity, len(holders))
	for i, holder := range holders {
		capacities[i] = holder.Capacity
	}
	return capacities
}

func (d *Directory) lookup(ctx context.Context, id peer.ID) (Holder, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	data, err := d.dht.GetValue(ctx, keyOf(id), dht.Quorum(2))
	if data == nil {
		return Holder{}, errors.Join(errors.New("no record"), err)
	}
	holder, err := d.validator.open(keyOf(id), data)
	if err == nil && holder.left {
		err = errors.New("the holder has left")
	}
	return holder, err
}

func (d *Directory) addrsOf(ctx context.Context, id peer.ID) ([]ma.Multiaddr, error) {
	if err := d.connect(ctx); err != nil {
		return nil, err
	}
	holder, err := d.lookup(ctx, id)
	return holder.Contact.Multiaddrs(), err
}
