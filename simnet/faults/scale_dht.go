package faults

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	mocknet "github.com/libp2p/go-libp2p/p2p/net/mock"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/undo"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/routing/dht"
	"github.com/gimbal/gimbal/simnet/faults/simquic"
)

// Peers arrive one by one, so that their timers do not all fire together.
const arrivalGap = 60 * time.Millisecond

// dhtAlone runs the production directory and nothing else, over pipes, which lets a thousand peers fit in a process.
// It measures only Load.DHTBytes.
func (s trafficSurvey) dhtAlone(ctx context.Context) (_ swarmLoads, err error) {
	var opened undo.Stack
	defer func() { err = errors.Join(err, opened.Unwind()) }()
	dir, err := os.MkdirTemp("", "gimbal-dht-")
	if err != nil {
		return swarmLoads{}, err
	}
	opened.Push(func() error { return os.RemoveAll(dir) })
	n := &pipes{Mocknet: mocknet.New(), dir: dir, opened: &opened}
	opened.Push(n.Close)
	if n.granter, err = publishTiny(ctx, dir); err != nil {
		return swarmLoads{}, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer n.running.Wait()
	defer stop()
	meters := make([]*simquic.Meter, s.Peers)
	for i := range meters {
		if meters[i], err = n.add(ctx, i); err != nil {
			return swarmLoads{}, err
		}
		s.Progress("joining", int64(i+1), int64(s.Peers))
		if !backoff.Sleep(ctx, arrivalGap, nil) {
			return swarmLoads{}, ctx.Err()
		}
	}
	if err := s.wait(ctx, "settling", s.Settle); err != nil {
		return swarmLoads{}, err
	}
	for _, meter := range meters {
		meter.Take()
	}
	if err := s.wait(ctx, "measuring", s.Window); err != nil {
		return swarmLoads{}, err
	}
	loads := make([]Load, s.Peers)
	for i, meter := range meters {
		loads[i] = loadOf(meter.Take(), s.Window)
	}
	return summarise(loads), nil
}

// A granter makes members without an entry.
type granter struct {
	manifest  *manifest.Manifest
	publisher crypto.PrivKey
}

func publishTiny(ctx context.Context, dir string) (g granter, err error) {
	o := publish.Options{Model: filepath.Join(dir, "model"), Out: filepath.Join(dir, "out"), Stages: stages}
	if err := testmodel.Write(o.Model, 1); err != nil {
		return g, err
	}
	if g.manifest, err = publish.Publish(ctx, o); err != nil {
		return g, err
	}
	g.publisher, _, err = folder.Dir(publish.Dir(o.Out)).Key()
	return g, err
}

func (g granter) grant(stage int) (self folder.Membership, err error) {
	self.Manifest = g.manifest
	if self.Key, _, err = crypto.GenerateEd25519Key(rand.Reader); err != nil {
		return self, err
	}
	id, err := peer.IDFromPrivateKey(self.Key)
	if err != nil {
		return self, err
	}
	invite := custody.Invite{Model: g.manifest.CID, Role: custody.Holder, Stage: stage, Expires: time.Now().Add(time.Hour)}
	if self.Grant, err = custody.Found(g.manifest, g.publisher, id, invite, rand.Reader); err != nil {
		return self, err
	}
	self.Member, err = self.Grant.Verify(g.manifest)
	return self, err
}

// pipes is libp2p's mock network, with links made on demand and streams metered.
type pipes struct {
	mocknet.Mocknet
	granter
	dir     string
	entry   p2p.Contact
	opened  *undo.Stack
	running sync.WaitGroup
	meters  sync.Map // by peer ID
}

// add starts the entry if i is 0, and otherwise a holder that knows only the entry.
func (n *pipes) add(ctx context.Context, i int) (*simquic.Meter, error) {
	self, err := n.grant(min(i, 1+i%(stages-1)))
	if err != nil {
		return nil, err
	}
	meter := simquic.NewMeter()
	n.meters.Store(self.ID, meter)
	inner, err := n.AddPeer(self.Key, ma.StringCast(fmt.Sprintf("/ip4/11.%d.%d.1/udp/4001/quic-v1", i>>8, i&0xff)))
	if err != nil {
		return nil, err
	}
	book, err := p2p.OpenBook(folder.Dir(n.dir))
	if err != nil {
		return nil, err
	}
	h := &p2p.Host{Host: pipedHost{inner, n}, Book: book}
	if i == 0 {
		n.entry = h.Contact()
	}
	book.Give(n.entry)
	d, err := dht.Open(dht.Config{Host: h, Manifest: n.manifest})
	if err != nil {
		return nil, err
	}
	n.opened.Push(d.Close)
	n.running.Go(func() {
		d.Advertise(ctx, self, func() (routing.Capacity, bool) { return routing.Capacity{Stage: self.Stage, Speed: 100}, true })
	})
	n.running.Go(func() { d.WatchEntries(ctx, func() bool { return i > 0 }, func(peer.ID) {}) })
	return meter, nil
}

type pipedHost struct {
	host.Host
	network *pipes
}

func (h pipedHost) link(to peer.ID) {
	if len(h.network.LinksBetweenPeers(h.ID(), to)) == 0 {
		_, _ = h.network.LinkPeers(h.ID(), to) // The dial reports a missing link.
	}
}

func (h pipedHost) Connect(ctx context.Context, to peer.AddrInfo) error {
	h.link(to.ID)
	return h.Host.Connect(ctx, to)
}

func (h pipedHost) NewStream(ctx context.Context, to peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	h.link(to)
	stream, err := h.Host.NewStream(ctx, to, protocols...)
	if err != nil {
		return nil, err
	}
	return meteredStream{stream, h.network}, nil
}

// A meteredStream counts its bytes for both ends.
type meteredStream struct {
	network.Stream
	network *pipes
}

func (s meteredStream) Read(p []byte) (int, error)  { return s.count(s.Stream.Read(p)) }
func (s meteredStream) Write(p []byte) (int, error) { return s.count(s.Stream.Write(p)) }

func (s meteredStream) count(n int, err error) (int, error) {
	for _, end := range []peer.ID{s.Conn().LocalPeer(), s.Conn().RemotePeer()} {
		meter, _ := s.network.meters.Load(end)
		meter.(*simquic.Meter).Add(s.Protocol(), int64(n))
	}
	return n, err
}
