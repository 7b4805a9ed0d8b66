// Package client chats with a model that a Gimbal ring serves. It pays with the credit of its invite, and carries an
// answer on when a peer fails. For tools and the other options of OpenAI's API, run `peernode api`.
package client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/undo"
	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/routing/dht"
)

// Config describes a client. Only Dir is required.
type Config struct {
	// Dir is the data folder, which holds the client's key and receipts. Several programs may use it at once.
	// In a holder's folder, the client spends what the holder has earned.
	Dir string
	// Invite is a line from `peernode invite --client`. It is needed the first time, and harmless later.
	// In a folder that has joined several models it chooses one, and without it the first is used.
	Invite string
	// Peers are where to find the ring, as multiaddrs or HOST:PORT, if the invite's addresses no longer do.
	Peers []string
	// AttestedEntry sends prompts only to an entry that has proved to this client that it runs in a confidential VM
	// that the publisher allows. Other stages can still learn much of a prompt, unless they are attested too.
	AttestedEntry bool
	// Private insists that no holder sees the text of a chat or of tuning. Open fails unless every layer is blind or the
	// entry's own. Answers then use no speculation and no prefix cache, whose token counts would tell of the text.
	Private bool
	// MaxPrice, unless nil, is the most credits that this client pays for a token. The publisher can change the price,
	// and without a limit the client follows it, within its credit or deposit.
	MaxPrice *uint64
	// Log is warned of a new price before anything is asked at it. If it is nil, that warning alone goes to slog.Default.
	Log *slog.Logger
	// Transports replace TCP and QUIC, and Roots replace AMD's and Intel's root certificates, for simulations and tests.
	Transports []libp2p.Option
	Roots      *attest.Roots
}

// A Client asks under one revision of the model, and Chat under the one in force. It is safe for concurrent use.
type Client struct {
	Dir      folder.Dir
	Manifest *manifest.Manifest
	Codec    *text.Codec
	// Stops are the tokens that end the model's turn.
	Stops []int32

	revision *revision.Revision
	*member
}

// A member is what the Clients of one folder's revisions share.
type member struct {
	priceLog  *slog.Logger
	maxPrice  *uint64
	revisions *revisions.Store
	follows   *shared[struct{}]
	newest    atomic.Pointer[Client]

	self        folder.Membership
	insists     bool // on an attested entry
	private     bool
	host        *p2p.Host
	members     *roster.Roster
	directory   *dht.Directory
	ledger      *ledger.Shared
	versions    *versions.Catalogue
	ctx         context.Context // ends at Close
	discoveries sync.WaitGroup
	opened      undo.Stack

	queue   queue
	lookups *shared[[]peer.ID]
	pulls   *shared[struct{}]
	surveys *shared[struct{}]
	// pulled says that an entry has listed the versions at least once.
	pulled atomic.Bool

	mu         sync.Mutex
	contacts   map[peer.ID]contact
	favourite  peer.ID
	discovered time.Time
}

// Open joins if there is an invite, and fetches the tokenizer the first time.
func Open(ctx context.Context, config Config) (_ *Client, err error) {
	if config.Dir == "" {
		return nil, errors.New("a client needs a data folder; set Config.Dir")
	}
	dir, err := join.ClientFolder(ctx, join.FolderFor(folder.Dir(config.Dir), config.Invite), config.Invite)
	if err != nil {
		return nil, err
	}
	self, book, unlock, err := join.Enter(ctx, dir, join.Request{Invite: config.Invite, OpenDirectory: dht.OpenToJoin, Peers: config.Peers, AsClient: true, Transports: config.Transports})
	if err != nil {
		return nil, err
	}
	c := &Client{Dir: dir, Manifest: self.Manifest}
	c.member = &member{self: self, insists: config.AttestedEntry, private: config.Private, versions: versions.NewCatalogue(self.Manifest)}
	c.queue, c.lookups, c.pulls, c.contacts = newQueue(), newShared[[]peer.ID](), newShared[struct{}](), map[peer.ID]contact{}
	c.surveys, c.follows, c.maxPrice, c.priceLog = newShared[struct{}](), newShared[struct{}](), config.MaxPrice, cmp.Or(config.Log, slog.Default())
	unlock = sync.OnceValue(unlock) // The ledger takes it over.
	c.opened.Push(unlock)
	defer c.opened.UnwindOn(&err)
	if c.insists && !c.Manifest.IsAttested(0) {
		return nil, errors.New("this model's entry is not attested, so whoever runs it can read prompts; if you accept that, leave out --attested-entry")
	}
	if err := (query.Request{Private: c.private}).Suits(c.Manifest); err != nil {
		return nil, err
	}
	if c.revisions, err = revisions.Open(dir, self.Manifest, self.Member, 0); err != nil {
		return nil, err
	}
	c.pin(c.revisions.State().InForce())
	if c.host, err = p2p.New(p2p.Config{Key: self.Key, Book: book, Transports: config.Transports}); err != nil {
		return nil, err
	}
	c.opened.Push(c.host.Close)
	if c.members, err = roster.Open(dir, self, c.host, config.Roots); err != nil {
		return nil, err
	}
	if c.directory, err = dht.Open(dht.Config{Host: c.host, Manifest: self.Manifest, Revoked: c.members.Revoked}); err != nil {
		return nil, err
	}
	c.opened.Push(c.directory.Close)
	c.opened.PushFunc(c.learnNames)
	c.ledger, err = ledger.OpenShared(ctx, ledger.Config{Dir: string(dir), Host: c.host, Manifest: self.Manifest, Grant: self.Grant, Member: c.members.Member, Logger: config.Log}, unlock)
	if err != nil {
		return nil, err
	}
	c.opened.Push(c.ledger.Close)
	var stop context.CancelFunc
	c.ctx, stop = context.WithCancel(context.WithoutCancel(ctx))
	c.opened.PushFunc(func() { stop(); c.discoveries.Wait() })
	if err := c.openText(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// Close pays what is owed, and lets go of the folder.
func (c *Client) Close() error { return c.opened.Unwind() }

// Report sums the client's receipts.
func (c *Client) Report() ledger.Report { return c.ledger.Report() }

// exclusively runs a download into the folder, which no other process does meanwhile.
func (c *Client) exclusively(ctx context.Context, download func() error) error {
	unlock, err := c.Dir.Guard(ctx, "download", 10*time.Minute)
	if err != nil {
		return err
	}
	return errors.Join(download(), unlock())
}
