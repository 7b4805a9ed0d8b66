// Package directory is a model's Kademlia DHT. Holders are providers of their shard's CID, and each keeps a signed,
// expiring record of its capacity under its peer ID. Provider entries only say whom to look up; the record says who is alive.
package directory

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p-kad-dht/records"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/p2p"
	"github.com/gimbal/gimbal/internal/rig"
	"github.com/gimbal/gimbal/internal/signed"
	"github.com/gimbal/gimbal/internal/wire"
	"github.com/gimbal/gimbal/routing"
)

const (
	recordLife = 3 * time.Minute // renewed three times a life
	// Providers of a stage all go to the same few peers, so they are renewed less often.
	providerLives = 5
	// Copies of each record. IPFS keeps 20, for records that are renewed once a day.
	bucketSize = 8
	kadSuffix  = "/kad/1.0.0"

	// Every search for entries goes to the same few peers.
	contentPeriod = 30 * time.Minute

	lookupTimeout   = 10 * time.Second
	parallelLookups = 16
	// A search for a few holders ends this long after its last find, since what remains is waiting on dead peers.
	stragglerWait = time.Second
	// MaxHolders bounds one stage's listing.
	MaxHolders = 1024
)

var requestRate = wire.Rate{PerSecond: 200, Burst: 4 * MaxHolders}

// A Directory is one peer's part in the DHT.
type Directory struct {
	host      *p2p.Host
	dht       *dht.IpfsDHT
	prefix    protocol.ID
	validator *validator
	life      time.Duration
	refresh   backoff.Nudge
}

// Open joins the model's DHT: as a server if the host listens, and otherwise only to ask.
func Open(ctx context.Context, h *p2p.Host, m *manifest.Manifest, revoked func(custody.Member) bool) (*Directory, error) {
	d := &Directory{host: h, validator: &validator{manifest: m, revoked: revoked, now: time.Now}, life: recordLife, refresh: backoff.NewNudge()}
	d.prefix = protocol.ID("/gimbal/" + m.CID.String())
	if life := rig.From(ctx).RecordLife; life > 0 {
		d.life = life
	}
	mode := dht.ModeClient
	if slices.ContainsFunc(h.Network().ListenAddresses(), func(addr ma.Multiaddr) bool { return !p2p.IsRelayed(addr) }) {
		mode = dht.ModeServer
	}
	var err error
	d.dht, err = dht.New(h.Host, dht.Mode(mode), dht.BucketSize(bucketSize), dht.Concurrency(3),
		dht.ProtocolPrefix(d.prefix), dht.NamespacedValidator(namespace, d.validator),
		dht.MaxRecordAge(maxRecordLife), dht.ValueGCInterval(10*time.Minute), dht.OnRequestHook(screen(m)),
		dht.ProviderManagerOpts(records.ProvideValidity(providerLives*d.life), records.CleanupInterval(d.life)))
	if err != nil {
		return nil, err
	}
	h.SetFinder(d.addrsOf)
	return d, nil
}

// screen ends the stream of a peer that asks too often, or that would fill our store with keys that are no shard of this model.
func screen(m *manifest.Manifest) func(context.Context, network.Stream, *dhtpb.Message) {
	limiter := wire.NewLimiter(requestRate)
	return func(_ context.Context, stream network.Stream, request *dhtpb.Message) {
		foreign := request.Type == dhtpb.Message_ADD_PROVIDER && !slices.ContainsFunc(m.Stages, func(s manifest.Stage) bool {
			return bytes.Equal(s.Shard.CID.Hash(), request.Key)
		})
		if foreign || limiter.Take(stream.Conn().RemotePeer(), time.Now()) != nil {
			request.Key = nil // The hook cannot refuse, but every handler refuses an empty key.
			_ = stream.Reset()
		}
	}
}

// Close leaves the DHT.
func (d *Directory) Close() error { return d.dht.Close() }

func (d *Directory) connected() bool {
	return slices.ContainsFunc(d.dht.RoutingTable().ListPeers(), d.host.IsConnected)
}

// Connect dials known peers if the DHT has none, and waits for one to enter its table.
func (d *Directory) Connect(ctx context.Context) error {
	const patience, step = 3 * time.Second, 10 * time.Millisecond
	if d.connected() {
		return nil
	}
	if err := d.host.Bootstrap(ctx); err != nil {
		return err
	}
	for range patience / step {
		// The DHT drops a peer after one failed request, and would not take it back for minutes if it stayed connected.
		for _, id := range d.host.Network().Peers() {
			if speaks, _ := d.host.Peerstore().FirstSupportedProtocol(id, d.prefix+kadSuffix); speaks != "" {
				_, _ = d.dht.RoutingTable().TryAddPeer(id, true, false) // Its bucket may be full.
			}
		}
		if d.connected() {
			return nil
		}
		if !backoff.Sleep(ctx, step, nil) {
			return ctx.Err()
		}
	}
	return errors.New("no known peer serves this model; give one that does with --peer")
}

// Holders returns up to most live holders of a stage, and lets the host dial them.
func (d *Directory) Holders(ctx context.Context, stage, most int) ([]Holder, error) {
	if err := d.Connect(ctx); err != nil {
		return nil, err
	}
	search, stop := context.WithTimeout(ctx, 3*lookupTimeout)
	defer stop()
	stragglers := time.AfterFunc(3*lookupTimeout, stop)
	defer stragglers.Stop()
	var mu sync.Mutex
	var holders []Holder
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for provider := range d.dht.FindProvidersAsync(search, d.validator.manifest.Stages[stage].Shard.CID, 4*MaxHolders) {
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
					stragglers.Reset(stragglerWait)
				}
			}
			return nil
		})
	}
	_ = lookups.Wait() // A provider without a record is simply gone.
	return holders, ctx.Err()
}

// Everyone returns the live holders of all stages.
func (d *Directory) Everyone(ctx context.Context) ([]Holder, error) {
	if err := d.Connect(ctx); err != nil {
		return nil, err
	}
	byStage := make([][]Holder, len(d.validator.manifest.Stages))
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
	if err := d.Connect(ctx); err != nil {
		return nil, err
	}
	holder, err := d.lookup(ctx, id)
	return holder.Contact.Multiaddrs(), err
}

// Refresh has Advertise renew the record now, after a change of address or a time offline.
func (d *Directory) Refresh() { d.refresh.Send() }

// Advertise keeps a holder's record alive until ctx ends. While capacity reports false, the record is left to expire.
func (d *Directory) Advertise(ctx context.Context, self folder.Membership, capacity func() (routing.Capacity, bool)) {
	// The first records reach only the few peers known by then, so they are repeated soon.
	renew := backoff.Backoff{Min: d.life / 30, Max: d.life / 3}
	retry := backoff.Backoff{Min: 200 * time.Millisecond, Max: d.life / 6}
	var provided time.Time
	for {
		free, serving := capacity()
		provide := self.IsEntry() || time.Since(provided) > providerLives*d.life/3
		wait := retry.Next()
		if serving && d.publish(ctx, self, record{Capacity: free}, provide) == nil {
			retry.Reset()
			if wait = renew.Next(); provide && wait > 2*renew.Min {
				provided = time.Now()
			}
		} else {
			provided = time.Time{}
		}
		if !backoff.Sleep(ctx, wait, d.refresh) {
			return
		}
	}
}

// Withdraw replaces a holder's record with one that says it has left.
func (d *Directory) Withdraw(ctx context.Context, self folder.Membership) error {
	return d.publish(ctx, self, record{Capacity: routing.Capacity{Stage: self.Stage}, Left: true}, false)
}

func (d *Directory) publish(ctx context.Context, self folder.Membership, r record, provide bool) error {
	ctx, cancel := context.WithTimeout(ctx, 3*lookupTimeout)
	defer cancel()
	r.Grant, r.Addrs, r.Expires = self.Grant, d.host.Contact().Addrs, time.Now().Add(d.life).UTC()
	value, err := signed.Sign(self.Key, r)
	if err != nil {
		return err
	}
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	// Both calls store their entry here before they look for peers, so a lone entry can be found by its first visitor.
	connected := d.Connect(ctx)
	err = d.dht.PutValue(ctx, keyOf(self.ID), data)
	if provide {
		err = errors.Join(err, d.dht.Provide(ctx, self.Manifest.Stages[self.Stage].Shard.CID, true))
	}
	return errors.Join(connected, err)
}
