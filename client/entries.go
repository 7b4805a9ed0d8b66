package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	favouriteHeadStart = 2 * time.Second
	// How often the client looks for entries to fall back on.
	discoveryPeriod = time.Minute
)

// Reachable says why no entry accepts this client, if none does. It spends no credit.
func (c *Client) Reachable(ctx context.Context) error {
	if _, err := c.findEntry(ctx, nil); wire.CodeOf(err) != wire.Busy {
		return err
	}
	return nil
}

// connectedEntries lists those that have been greeted, the one that answered last first.
func (c *Client) connectedEntries() []peer.ID {
	entries := c.members.Connected(custody.Member.IsEntry)
	c.mu.Lock()
	defer c.mu.Unlock()
	if at := slices.Index(entries, c.favourite); at > 0 {
		entries[0], entries[at] = entries[at], entries[0]
	}
	return entries
}

// findEntry greets the entry that answered last, or else the first to reply among those in the book and on the DHT.
func (c *Client) findEntry(ctx context.Context, skip []peer.ID) (peer.ID, error) {
	c.mu.Lock()
	favourite := c.favourite
	c.mu.Unlock()
	if c.members.IsHolder(favourite) && c.host.IsConnected(favourite) && !slices.Contains(skip, favourite) {
		// If it has died without a word, the others should not wait for it.
		ctx, cancel := context.WithTimeout(ctx, favouriteHeadStart)
		defer cancel()
		if c.greet(ctx, favourite) == nil {
			return favourite, nil
		}
	}
	entry, err := c.race(ctx, c.host.Book.Entries(), skip)
	if err != nil && !errors.Is(err, custody.ErrRevoked) {
		if found, findErr := c.race(ctx, c.advertisedEntries(ctx), skip); findErr == nil || wire.CodeOf(findErr) == wire.Busy {
			entry, err = found, findErr
		}
	}
	if err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.favourite = entry
	return entry, nil
}

var errNoEntry = errors.New("no entry (stage 0) can be reached; check that one is running, or give its address with --peer")

func (c *Client) race(ctx context.Context, entries, skip []peer.ID) (peer.ID, error) {
	entries = slices.DeleteFunc(entries, func(id peer.ID) bool { return slices.Contains(skip, id) })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make([]error, len(entries))
	finished := make(chan int, len(entries))
	for i, id := range entries {
		c.host.Go(func() {
			results[i] = c.greet(ctx, id)
			finished <- i
		})
	}
	for range entries {
		if i := <-finished; results[i] == nil || errors.Is(results[i], custody.ErrRevoked) {
			return entries[i], results[i]
		}
	}
	for _, err := range results {
		if wire.CodeOf(err) == wire.Busy { // That entry is alive.
			return "", err
		}
	}
	// Only if no entry has taken this client's greeting is another version the cause.
	if at := slices.IndexFunc(results, func(err error) bool { return wire.CodeOf(err) == wire.Incompatible }); at >= 0 && len(skip) == 0 {
		return "", results[at]
	}
	if len(results) == 0 {
		return "", errNoEntry
	}
	return "", fmt.Errorf("%w (%v)", errNoEntry, results[0]) //nolint:errorlint // An entry's refusal must not pass for this client's.
}

// A contact is the calls to one entry that come before each answer.
type contact struct {
	greetings *shared[custody.Standing]
	payments  *shared[struct{}]
}

func (c *Client) contact(id peer.ID) contact {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.contacts[id]; !ok {
		c.contacts[id] = contact{newShared[custody.Standing](), newShared[struct{}]()}
	}
	return c.contacts[id]
}

func (c *Client) greet(ctx context.Context, id peer.ID) error {
	standing, err := c.contact(id).greetings.do(ctx, func(ctx context.Context) (standing custody.Standing, err error) {
		err = patiently(ctx, func() error {
			standing, err = c.members.GreetEntry(ctx, id)
			return err
		})
		return standing, err
	})
	if err == nil && c.insists && !standing.Attested { // Greet has checked the report of one that is.
		err = fmt.Errorf("entry %s is the publisher's own, and you insist on an attested one", p2p.Short(id))
	}
	return err
}

// payArrears reports nothing: if a debt matters, the entry says so.
func (c *Client) payArrears(ctx context.Context, entry peer.ID) {
	_, _ = c.contact(entry).payments.do(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.ledger.Greet(ctx, entry) })
}

func (c *Client) advertisedEntries(ctx context.Context) []peer.ID {
	ids, _ := c.lookups.do(ctx, func(ctx context.Context) (ids []peer.ID, _ error) {
		entries, err := c.directory.Holders(ctx, 0, p2p.MaxEntries)
		for _, entry := range entries {
			ids = append(ids, entry.ID)
		}
		return ids, err
	})
	return slices.Clone(ids) // The book's failure is the one to report.
}

// discoverEntries meets the other entries while this one still works, and learns from them which entries are revoked.
func (c *Client) discoverEntries() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.discovered) < discoveryPeriod {
		return
	}
	c.discovered = time.Now()
	c.discoveries.Go(func() {
		for _, id := range c.advertisedEntries(c.ctx) {
			c.discoveries.Go(func() {
				if c.greet(c.ctx, id) == nil {
					_ = c.members.Sync(c.ctx, id) // It is tried again in a minute.
				}
			})
		}
		for _, id := range c.host.Network().Peers() {
			c.host.Remember(id)
		}
	})
}
