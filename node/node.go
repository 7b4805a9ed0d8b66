// Package node runs a Gimbal peer: the holder of one stage of a model. Many can run in one process.
//
//	peer, err := node.Start(ctx, node.Config{Dir: "data", Invite: line})
//	if err != nil {
//		return err
//	}
//	defer peer.Close()
//	<-peer.Done()
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/keyed"
	"github.com/gimbal/gimbal/internal/base/undo"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/clock"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/entry"
	"github.com/gimbal/gimbal/node/holder"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/node/pretraining"
	"github.com/gimbal/gimbal/node/rounds"
	"github.com/gimbal/gimbal/routing/dht"
)

// How long a peer that leaves in order spends on its last payments and its DHT record.
const farewellTimeout = 2 * time.Second

// A Node is a running peer. Its methods are safe for concurrent use.
type Node struct {
	config Config
	dir    folder.Dir
	self   folder.Membership
	given  folder.Dir     // Config.Dir, which is not dir in an attested peer
	vm     attest.Machine // nil unless the invite is for an attested stage

	host      *p2p.Host
	members   *roster.Roster
	approvals *approvals.Service
	directory *dht.Directory
	ledger    *ledger.Service
	versions  *versions.Service
	pieces    *versions.PieceStore
	escrow    *versions.Escrow
	revisions *revisions.Service
	pool      *engine.Pool
	holder    *holder.Holder   // nil in an entry
	register  *census.Register // nil in the others

	rounds      *rounds.Holder      // nil in a seat's holder
	coordinator *rounds.Coordinator // nil but in an entry
	pretraining *pretraining.Runs   // nil in a seat's holder
	training    trainingRoom

	ctx       context.Context
	stop      context.CancelCauseFunc
	running   sync.WaitGroup
	opened    undo.Stack
	watched   atomic.Bool
	revised   backoff.Nudge
	cutting   sync.Mutex // guards the shard of a release
	downloads keyed.Lock[folder.Name]

	mu       sync.Mutex
	serving  serving
	draining bool
	held     map[revision.ID]*held
	// whole has the files of revisions that have been checked.
	whole map[folder.Name]transfer.File
	offer offer
}

// serving is the parts that need the shard, and so come later in a joiner.
type serving struct {
	stage    *stage.Stage
	device   string // what the stage computes on
	links    *links.Links
	adapters *adapters.Loader
	entry    *entry.Entry // nil in other holders
	// seat is all that a seat's holder has, besides device.
	seat *heldSeat
	// last are the weights that were loaded last. They stand in for those of the revision in force while that has none.
	last *weights
}

// Start joins if there is an invite, checks the folder, and begins to listen. A joiner then downloads its shard in the
// background; Status says when it is serving. On a full disk, it waits for room. ctx bounds only the start.
func Start(ctx context.Context, config Config) (_ *Node, err error) {
	if config, err = config.checked(); err != nil {
		return nil, err
	}
	n := &Node{config: config, dir: folder.Dir(config.Dir), given: folder.Dir(config.Dir)}
	if err := n.confine(); err != nil {
		return nil, err
	}
	if n.dir.IsRetired() { // Leave finishes an erasure that a crash cut short.
		return nil, errors.Join(fmt.Errorf("%s: %w", n.dir, folder.ErrRetired), Leave(ctx, config.Dir, true))
	}
	if err := n.config.checkDevice(ctx); err != nil {
		return nil, errors.Join(err, n.opened.Unwind())
	}
	self, book, unlock, err := join.Enter(ctx, n.dir, n.config.joinRequest())
	if err != nil {
		return nil, errors.Join(err, n.opened.Unwind())
	}
	n.self = self
	n.ctx, n.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	n.opened.Push(unlock)
	n.opened.Push(n.eraseIfRetired)
	if err := n.start(ctx, book); err != nil {
		// A peer that is stopped as it starts, by a revocation say, fails at whichever step it had reached.
		return nil, errors.Join(cmp.Or(n.Err(), err), n.Close())
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, book *p2p.Book) error {
	if err := links.CheckWire(n.config.Wire, n.self.Manifest.Quant); err != nil {
		return err
	}
	if n.config.Draft != "" && !n.self.IsEntry() {
		return fmt.Errorf("--draft is for an entry, and this folder holds %s; leave it out", n.self.Manifest.StageName(n.self.Stage))
	}
	if err := n.refuseRunningCopy(ctx, book); err != nil {
		return err
	}
	lacks, err := n.prepare(ctx, book)
	if err != nil {
		return err
	}
	if err := n.connect(ctx, book); err != nil {
		return err
	}
	if err := n.serveProtocols(); err != nil {
		return err
	}
	n.pool = engine.NewPool(n.config.Threads)
	n.opened.PushFunc(n.pool.Close)
	n.opened.PushFunc(n.closeWeights)
	n.running.Go(func() { n.approvals.Run(n.ctx) })
	if !lacks && n.approvals.IsSettled() {
		if err := n.serveAtOnce(); err != nil {
			return err
		}
	}
	n.running.Go(n.followRevisions)
	if n.self.IsEntry() {
		n.running.Go(n.spreadRevisions)
		n.running.Go(func() { n.versions.Spread(n.ctx, n.config.Log) })
	}
	n.running.Go(func() { n.pieces.Tend(n.ctx, n.sponsors) })
	n.running.Go(func() { n.escrow.Tend(n.ctx) })
	n.running.Go(n.keepCensus)
	n.running.Go(n.meetEntries)
	n.running.Go(func() { n.directory.Advertise(n.ctx, n.self, n.capacity) })
	file := &statusFile{path: n.dir.Path(folder.Status)}
	_ = file.update(n.Status()) // keepStatus tries again, and reports.
	n.running.Go(func() { n.keepStatus(file) })
	n.running.Go(n.awaitLeave)
	return nil
}

func (n *Node) listenAddrs(book *p2p.Book) []ma.Multiaddr {
	if listen, _ := p2p.ParseAddrs(n.config.Listen); len(listen) > 0 { // checked has read it.
		return listen
	}
	return p2p.DefaultListen(n.self.ID, book)
}

// connect opens the host, the roster, the DHT and the ledger.
func (n *Node) connect(ctx context.Context, book *p2p.Book) (err error) {
	m := n.self.Manifest
	listen := n.listenAddrs(book)
	announce, _ := p2p.ParseAddrs(n.config.Announce) // checked has read it.
	if published := book.Given(n.self.ID); len(announce) == 0 && !p2p.AllLoopback(published) && !p2p.AllLoopback(listen) {
		announce = published
	}
	if n.host, err = p2p.New(p2p.Config{Key: n.self.Key, Book: book, Listen: listen, Announce: announce, Width: m.Config.Width, Transports: n.config.Hooks.Transports}); err != nil {
		return err
	}
	n.opened.Push(n.host.Close)
	if n.members, err = roster.Open(n.dir, n.self, n.host, n.config.Hooks.Roots); err != nil {
		return err
	}
	n.members.Watch(n.stopIfRevoked)
	n.stopIfRevoked() // The roster answers other peers from the moment it opens.
	if err := n.openApprovals(); err != nil {
		return err
	}
	if err := n.answerChallenges(); err != nil {
		return err
	}
	if err := n.host.ReachOut(m.CID, n.members.IsHolder); err != nil {
		n.config.Log.Warn("other peers may be harder to find", "error", err)
	}
	if n.directory, err = dht.Open(dht.Config{Host: n.host, Manifest: m, Revoked: n.members.Revoked, RecordLife: n.config.Hooks.RecordLife}); err != nil {
		return err
	}
	n.opened.Push(n.directory.Close)
	n.ledger, err = ledger.Open(ctx, ledger.Config{
		Dir: n.config.Dir, Host: n.host, Manifest: m, Grant: n.self.Grant, Member: n.members.Member, Revoked: n.members.IsRevoked,
		RPC: n.config.RPC, Payout: common.HexToAddress(n.config.Payout), Logger: n.config.Log,
	})
	if err != nil {
		return err
	}
	n.opened.Push(n.ledger.Close)
	return nil
}

// serveProtocols begins to answer the requests that need no shard.
func (n *Node) serveProtocols() (err error) {
	clock.Serve(n.host, time.Now)
	join.ServeManifest(n.host, n.self.Manifest)
	if n.versions, err = versions.Open(n.dir, n.self, n.host, n.members); err != nil {
		return err
	}
	n.pieces, err = versions.OpenPieces(versions.StoreConfig{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Admits: n.approvals.Admits, Versions: n.versions.Catalogue, Log: n.config.Log,
	})
	if err != nil {
		return err
	}
	if n.escrow, err = versions.OpenEscrow(n.pieces); err != nil {
		return err
	}
	transfer.Serve(n.host, n.dir, n.self, n.members, n.approvals.Admits, n.findFile)
	n.approvals.Serve()
	n.revisions.Host, n.revisions.Members = n.host, n.members
	n.revisions.Serve()
	if n.startRounds(); n.rounds != nil {
		n.pretraining = &pretraining.Runs{Rounds: n.rounds, Wrap: n.config.Hooks.WrapTraining}
	}
	n.serveReleases()
	if n.self.IsEntry() {
		if err := n.openRegister(); err != nil {
			return err
		}
		return join.ServeInvites(n.host, n.dir, n.self, n.members, n.enrol, n.config.Log)
	}
	n.holder = holder.Start(holder.Config{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Ledger: n.ledger, Revisions: n.revisions.Store,
		Reconnected: n.directory.Refresh, Displaced: n.stop, Log: n.config.Log, WrapForward: n.config.Hooks.WrapForward, Pretraining: n.pretraining,
	})
	return nil
}

func (n *Node) stopIfRevoked() {
	if n.members.Revoked(n.self.Member) {
		n.stop(custody.ErrRevoked)
	}
}

func (n *Node) parts() serving {
	n.mu.Lock()
	defer n.mu.Unlock()
	parts := n.serving
	w := parts.last
	if h := n.held[n.inForce().ID]; w != nil && h != nil && h.weights != nil {
		w = h.weights
	}
	if w != nil {
		parts.stage, parts.device, parts.adapters, parts.seat = w.stage, w.device, w.adapters, w.seat.Load()
	}
	return parts
}

// Done is closed when the peer has been closed, has left for good, or cannot go on, as when it is revoked.
// Close it in either case.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Err says why the peer cannot go on. It is nil while the peer runs, and if it was simply closed.
func (n *Node) Err() error {
	if err := context.Cause(n.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Drain begins to leave in order: it takes no new sessions, waits for those in progress until ctx ends, and tells the
// network. Call Close afterwards.
func (n *Node) Drain(ctx context.Context) {
	if n.Err() != nil { // Its farewell could withdraw the record of another copy of its folder.
		return
	}
	n.mu.Lock()
	n.draining = true
	n.mu.Unlock()
	if n.holder != nil {
		n.holder.Drain(ctx)
		n.drainSeat(ctx)
	} else if e := n.parts().entry; e != nil {
		e.Drain(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
	defer cancel()
	var farewells sync.WaitGroup
	farewells.Go(func() { _ = n.ledger.Flush(ctx) })               // What is left is paid after the next start.
	farewells.Go(func() { _ = n.directory.Withdraw(ctx, n.self) }) // The record expires anyway.
	farewells.Wait()
}

// Close stops the peer at once, waits for its goroutines, and lets go of its folder. Sessions in progress go on through other peers.
func (n *Node) Close() error {
	n.stop(nil)
	n.running.Wait()
	if n.holder != nil {
		n.holder.Close()
	}
	return n.opened.Unwind()
}
