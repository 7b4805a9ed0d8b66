// Package ledgertest runs real ledger services on loopback, with a real manifest and grants but no model.
package ledgertest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/ledger"
)

// The test model's prices, and each client's credit.
const (
	TokenPrice      = 10
	LayerTokenPrice = 2
	Credit          = 10_000_000
)

// Swarm is a model and its members. Its manifest is the same in every process.
type Swarm struct {
	Manifest *manifest.Manifest

	t         testing.TB
	publisher crypto.PrivKey
	members   sync.Map
}

// Peer is a member. Its Service is nil until Start.
type Peer struct {
	*ledger.Service
	ID     peer.ID
	Config ledger.Config

	t   testing.TB
	key crypto.PrivKey
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for a condition that background work should bring about.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// New publishes a model. chain may be nil.
func New(t testing.TB, chain *manifest.Chain) *Swarm {
	seed := sha256.Sum256([]byte("publisher"))
	publisher, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed[:]))
	Must(t, err)
	entry, err := peer.IDFromPrivateKey(publisher)
	Must(t, err)
	content, err := manifest.Describe(strings.NewReader("content"))
	Must(t, err)
	value, err := signed.Sign(publisher, manifest.Description{
		Version: manifest.Version, Name: "test", Quant: "f32", Text: content, Entry: entry, Lease: time.Hour, LinkExpiry: time.Hour,
		Config: model.Config{
			Architecture: "llama", Width: 64, Layers: 6, Heads: 4, KVHeads: 2, HeadDim: 16, FFN: 128,
			Vocab: 256, Context: 8192, NormEps: 1e-5, RopeTheta: 10000,
		},
		Stages: []manifest.Stage{
			{Layers: model.Range{End: 2}, Shard: content, Custody: manifest.Invited},
			{Layers: model.Range{First: 2, End: 6}, Shard: content, Custody: manifest.Invited},
		},
		Canary: manifest.Canary{Prompt: []int32{1}, IDs: []int32{1}, Logits: []float32{1}},
		Prices: manifest.Prices{Token: TokenPrice, LayerToken: LayerTokenPrice}, Chain: chain,
	})
	Must(t, err)
	m, err := manifest.Verify(value)
	Must(t, err)
	return &Swarm{Manifest: m, t: t, publisher: publisher}
}

// Add makes a member with a new data folder.
func (s *Swarm) Add(role ledger.Role) *Peer {
	dir := folder.Dir(s.t.TempDir())
	unlock, err := dir.Create(s.t.Context(), 0)
	Must(s.t, err)
	Must(s.t, unlock())
	_, id, err := dir.Key()
	Must(s.t, err)
	invite := map[ledger.Role]custody.Invite{
		ledger.Client: {Role: custody.Client, Credit: Credit},
		ledger.Entry:  {Role: custody.Holder, Stage: 0},
		ledger.Holder: {Role: custody.Holder, Stage: 1},
	}[role]
	grant, err := custody.Found(s.Manifest, s.publisher, id, invite, rand.Reader)
	Must(s.t, err)
	Must(s.t, dir.Write(folder.Manifest, s.Manifest.Signed))
	Must(s.t, dir.Write(folder.Grant, grant))
	return s.Load(string(dir))
}

// Load makes a member from a folder that Add wrote, perhaps in another process.
func (s *Swarm) Load(dir string) *Peer {
	self, err := folder.Dir(dir).Membership()
	Must(s.t, err)
	s.members.Store(self.ID, self.Member)
	return &Peer{t: s.t, ID: self.ID, key: self.Key, Config: ledger.Config{Dir: dir, Manifest: s.Manifest, Grant: self.Grant, Member: s.member}}
}

// Expel makes a peer a stranger to all the others.
func (s *Swarm) Expel(p *Peer) { s.members.Delete(p.ID) }

func (s *Swarm) member(id peer.ID) (custody.Member, bool) {
	found, _ := s.members.Load(id)
	member, ok := found.(custody.Member)
	return member, ok
}

// Listen gives the peer a new host and no ledger, for a test that speaks the protocol itself.
func (p *Peer) Listen(others ...*Peer) *Peer {
	h, err := libp2p.New(libp2p.Identity(p.key), libp2p.Transport(tcp.NewTCPTransport), libp2p.DisableRelay(),
		libp2p.DisableMetrics(), libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
	Must(p.t, err)
	p.t.Cleanup(func() { _ = h.Close() })
	p.Config.Host = h
	p.Connect(others...)
	return p
}

// Start opens the peer's ledger on a new host, and connects it to others.
func (p *Peer) Start(others ...*Peer) *Peer {
	service, err := ledger.Open(p.t.Context(), p.Listen().Config)
	Must(p.t, err)
	p.t.Cleanup(func() { _ = service.Close() })
	p.Service = service
	p.Connect(others...)
	return p
}

// stage0 stands in for the shard from which entries derive the key of their backups.
const stage0 = "stage 0's weights"

// BackingUp makes a started entry keep backups, as a node's does.
func (p *Peer) BackingUp() *Peer {
	Must(p.t, p.KeepBackups([]byte(stage0)))
	return p
}

// Connect dials others.
func (p *Peer) Connect(others ...*Peer) {
	for _, other := range others {
		Must(p.t, p.Config.Host.Connect(p.t.Context(), peer.AddrInfo{ID: other.ID, Addrs: other.Config.Host.Addrs()}))
	}
}

// Stop closes the ledger and the host.
func (p *Peer) Stop() {
	Must(p.t, p.Close())
	Must(p.t, p.Config.Host.Close())
}

// Tokens returns a peer's contribution as this one knows it.
func (p *Peer) Tokens(of *Peer) uint64 {
	for _, c := range p.Report().Contributions {
		if c.Peer == of.ID {
			return c.Tokens
		}
	}
	return 0
}
