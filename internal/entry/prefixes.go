package entry

import (
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/draft"
	"github.com/gimbal/gimbal/internal/links"
	"github.com/gimbal/gimbal/internal/speculate"
	"github.com/gimbal/gimbal/internal/stage"
)

const (
	minPrefix         = 16 // tokens
	prefixesPerClient = 4
)

// A prefix is a finished session whose caches its route has been asked to keep.
type prefix struct {
	client  peer.ID
	session links.Session
	route   []peer.ID
	tokens  []int32
	draft   *draft.Session
	expiry  *time.Timer
}

// prefixes is the prefix cache. A client is only ever given its own, since the time to a first token would show what others have asked.
type prefixes struct {
	mu  sync.Mutex
	all []*prefix // oldest first
}

func (c *prefixes) add(p *prefix) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count(p.client) == prefixesPerClient {
		c.remove(slices.IndexFunc(c.all, func(other *prefix) bool { return other.client == p.client }))
	} else if len(c.all) == stage.MaxSessions {
		c.remove(0)
	}
	c.all = append(c.all, p)
	p.expiry = time.AfterFunc(stage.KeepFor, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if at := slices.Index(c.all, p); at >= 0 {
			c.remove(at)
		}
	})
}

func (c *prefixes) count(client peer.ID) (n int) {
	for _, p := range c.all {
		if p.client == client {
			n++
		}
	}
	return n
}

func (c *prefixes) remove(at int) {
	c.all[at].expiry.Stop()
	c.all = slices.Delete(c.all, at, at+1)
}

// take hands over the client's prefix that saves most of the prompt, cut to what they share, or nil.
// What is cut off is lost, so a prefix that mostly differs is left for its own conversation, unless it is the next to go anyway.
func (c *prefixes) take(client peer.ID, prompt []int32) *prefix {
	c.mu.Lock()
	defer c.mu.Unlock()
	best, most, doomed := -1, minPrefix-1, c.count(client) == prefixesPerClient
	for at, p := range c.all {
		if p.client != client {
			continue
		}
		// The last token is computed again, for its state.
		if shared := speculate.CommonPrefix(p.tokens, prompt[:len(prompt)-1]); shared > most && (doomed || 2*shared >= len(p.tokens)) {
			best, most = at, shared
		}
		doomed = false
	}
	if best < 0 {
		return nil
	}
	p := c.all[best]
	c.remove(best)
	p.tokens = p.tokens[:most]
	return p
}
