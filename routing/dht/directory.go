// Package dht is a model's Kademlia DHT. Holders are providers of their shard's CID, and each keeps a signed,
// expiring record of its capacity under its peer ID. Provider entries only say whom to look up; the record says who is alive.
package dht

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p-kad-dht/records"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	recordLife = 3 * time.Minute // renewed three times a life
	// Providers of a stage all go to the same few peers, so they are renewed less often.
	providerLives = 5
	// Copies of each record. IPFS keeps 20, for records that are renewed once a day.
	bucketSize = 8
	kadSuffix  = "/kad/1.0.0"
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

// Config describes a directory. Only Host and Manifest are required.
type Config struct {
	Host     *p2p.Host
	Manifest *manifest.Manifest
	// Revoked says whose records to refuse.
	Revoked func(custody.Member) bool
	// RecordLife is how long a record lasts. Zero means three minutes.
	RecordLife time.Duration
}

// Open joins the model's DHT: as a server if the host listens, and otherwise only to ask.
func Open(c Config) (*Directory, error) {
	h, m := c.Host, c.Manifest
	if c.Revoked == nil {
		c.Revoked = func(custody.Member) bool { return false }
	}
	d := &Directory{host: h, validator: &validator{manifest: m, revoked: c.Revoked, now: time.Now}, life: cmp.Or(c.RecordLife, recordLife), refresh: backoff.NewNudge()}
	d.prefix = protocol.ID("/gimbal/" + m.CID.String())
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

// providerKey is what a stage's holders provide. A share has no CID, nor has an untrained stage, so those go by the publication's and their own name.
func providerKey(m *manifest.Manifest, stage int) cid.Cid {
	if m.InRing(stage) && !m.Untrained {
		return m.Stages[stage].Shard.CID
	}
	return manifest.DescribeBytes([]byte(m.CID.String() + "/" + m.StageName(stage))).CID
}

// screen ends the stream of a peer that asks too often, or that would fill our store with keys that are no stage or seat of this model.
func screen(m *manifest.Manifest) func(context.Context, network.Stream, *dhtpb.Message) {
	limiter, keys := wire.NewLimiter(requestRate), map[string]bool{}
	for stage := range m.StagesAndSeats() {
		keys[string(providerKey(m, stage).Hash())] = true
	}
	return func(_ context.Context, stream network.Stream, request *dhtpb.Message) {
		foreign := request.Type == dhtpb.Message_ADD_PROVIDER && !keys[string(request.Key)]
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

// connect dials known peers if the DHT has none, and waits for one to enter its table.
func (d *Directory) connect(ctx context.Context) error {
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
