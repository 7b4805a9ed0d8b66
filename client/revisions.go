package client

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// A client that finds its entry this slow goes on with the revision that it knows.
const revisionPatience = 30 * time.Second

// Revision is the number of the revision that this Client asks under. The model as it was published has 0.
func (c *Client) Revision() int { return c.revision.Number }

// InForce is that revision.
func (c *Client) InForce() *revision.Revision { return c.revision }

// Current returns the Client for the revision that is in force, whose tokenizer, name and prices may be other than this one's.
// They share everything else, so only one of them is closed. If no entry says, it returns the newest that is known.
func (c *Client) Current(ctx context.Context) *Client {
	_ = c.follow(ctx) // The request that comes next meets the same trouble, and reports it.
	return c.Newest()
}

// Newest is Current without asking an entry.
func (c *Client) Newest() *Client { return c.newest.Load() }

func (c *Client) follow(ctx context.Context) error {
	_, err := c.follows.do(ctx, func(ctx context.Context) (none struct{}, err error) {
		asking, cancel := context.WithTimeout(ctx, revisionPatience)
		defer cancel()
		if err := c.askAnEntry(asking, c.pull); err != nil {
			return none, err
		}
		before, r := c.newest.Load(), c.revisions.State().InForce()
		if r.ID == before.revision.ID && before.Codec != nil {
			return none, nil
		}
		next := &Client{Dir: c.Dir, Codec: before.Codec, Stops: before.Stops, member: c.member}
		if next.pin(r); !r.Text.CID.Equals(before.revision.Text.CID) || next.Codec == nil {
			if err := next.exclusively(ctx, func() error { return next.loadText(ctx) }); err != nil {
				return none, err
			}
		}
		// A client that is opening for the first time has known no price but the manifest's.
		if was, is := before.Manifest.Prices.Token, r.Prices.Token; was != is && (before.Codec != nil || c.Report().Balance.Spent > 0) {
			c.priceLog.Warn(fmt.Sprintf("the price of a token is now %d credits, and was %d", is, was), "revision", r.Number)
		}
		c.newest.Store(next)
		return none, nil
	})
	return err
}

func (c *Client) pull(ctx context.Context, entry peer.ID) error {
	_ = approvals.LearnFounders(ctx, c.host, c.Dir, c.Manifest, entry) // They are only for `peernode ledger` to show.
	return c.revisions.Pull(ctx, c.host, entry)
}

func (c *Client) pin(r *revision.Revision) { c.revision, c.Manifest = r, r.Manifest }

// openText gives a new client its tokenizer. One that must be fetched is that of the revision in force.
func (c *Client) openText(ctx context.Context) error {
	c.newest.Store(c)
	if transfer.Check(c.Dir.Path(folder.TextOf(c.revision)), c.revision.Text) == nil {
		return c.loadText(ctx)
	}
	if err := c.follow(ctx); err != nil {
		return err
	}
	*c = *c.newest.Load()
	c.newest.Store(c)
	return nil
}

func (c *Client) loadText(ctx context.Context) (err error) {
	path := c.Dir.Path(folder.TextOf(c.revision))
	var tried []peer.ID
	for transfer.Check(path, c.revision.Text) != nil {
		entry, findErr := c.findEntry(ctx, tried)
		if findErr != nil {
			return cmp.Or(err, findErr)
		}
		download := transfer.Download{Host: c.host, Path: path, Content: c.revision.Text, Credential: c.members.OwnCredential}
		if tried, err = append(tried, entry), download.Fetch(ctx, []peer.ID{entry}); err != nil {
			err = fmt.Errorf("fetching the tokenizer: %w", err)
		}
	}
	if c.Codec, err = c.Dir.CodecOf(c.revision); err == nil {
		c.Stops = c.Codec.Stops()
	}
	return err
}

// checkPrice comes before anything is asked.
func (c *Client) checkPrice() error {
	if price := c.Manifest.Prices.Token; c.maxPrice != nil && price > *c.maxPrice {
		return wire.Refuse(wire.NoCredit, "a token costs %d credits, which is over this client's --max-price of %d; raise that, or leave it out", price, *c.maxPrice)
	}
	return nil
}

// moveOn has a request that an entry found outdated go on under the revision in force, if it means the same there.
func (g *generation) moveOn(ctx context.Context) bool {
	before, next := g.client.revision, g.client.Current(ctx)
	sameWeights, r := next.revision.Weights == before.Weights, g.request
	if !next.revision.After(before) || !next.revision.Text.CID.Equals(before.Text.CID) || len(g.Tokens) > 0 || !sameWeights && (r.Version.Defined() || len(r.Scored) > 0) {
		return false
	}
	g.client = next
	return true
}

// followRun moves a run to the revision in force, unless that would train other weights or cost more than its tuner was told.
func (r *tuner) followRun(ctx context.Context) error {
	before, next := r.client, r.client.Current(ctx)
	switch {
	case next.revision.Weights != before.revision.Weights:
		return fatal{fmt.Errorf("revision %d has replaced the weights that this run was tuning, so add --restart to tune the new ones; the checkpoint is kept in case of a rollback", next.Revision())}
	case next.Manifest.Prices.Token > before.Manifest.Prices.Token:
		return fatal{fmt.Errorf("revision %d has raised the price of a token from %d to %d credits", next.Revision(), before.Manifest.Prices.Token, next.Manifest.Prices.Token)}
	}
	r.client = next
	return nil
}
