package entry

import (
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/draft"
	"github.com/gimbal/gimbal/node/links"
)

const (
	minPrefix        = 16 // tokens
	prefixesPerOwner = 4
	maxPrefixes      = stage.MaxSessions - maxActive
)

// An owner is a client, or one of the users whom a client keeps apart. Each version has caches of its own.
type owner struct {
	client  peer.ID
	scope   string
	version cid.Cid
	// verdicts counts the isolations and revocations before the answer began. The stages after a cheat outlive it, with caches made from its states.
	verdicts int
}

// A prefix is a finished session whose caches its route has been asked to keep.
type prefix struct {
	owner
	cache  links.Session
	route  []peer.ID
	tokens []int32
	draft  *draft.Session
	expiry *time.Timer
}

// prefixes is the prefix cache. An owner is only ever given its own, since the time to a first token would show what others have asked.
type prefixes struct {
	forget func(*prefix)

	mu  sync.Mutex
	all []*prefix // oldest first
}

// forget frees what is left of a prefix on every stage.
func (o *opener) forget(p *prefix) {
	if o.forgetCache(p.cache, p.route); p.draft != nil {
		p.draft.Forget()
	}
}

// forgetCache frees a cache at some peers, which may include the entry.
func (o *opener) forgetCache(cache links.Session, peers []peer.ID) {
	for _, id := range peers {
		if id == o.self {
			o.stage.Forget(cache.CacheKey(o.self))
		} else if h := o.holders.get(id); h != nil {
			h.channel.Send(control.KindClose, control.Close{Cache: cache})
		}
	}
}

func (c *prefixes) add(p *prefix) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count(p.owner) == prefixesPerOwner {
		c.forget(c.remove(slices.IndexFunc(c.all, func(other *prefix) bool { return other.owner == p.owner })))
	} else if len(c.all) == maxPrefixes {
		c.forget(c.remove(c.oldestOfGreediest()))
	}
	c.all = append(c.all, p)
	p.expiry = time.AfterFunc(stage.KeepFor, func() { // The stages have timers of their own.
		c.mu.Lock()
		defer c.mu.Unlock()
		if at := slices.Index(c.all, p); at >= 0 {
			c.remove(at)
		}
	})
}

// close stops the expiry timers.
func (c *prefixes) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.all) > 0 {
		c.remove(0)
	}
}

func (c *prefixes) count(o owner) (n int) {
	for _, p := range c.all {
		if p.owner == o {
			n++
		}
	}
	return n
}

// oldestOfGreediest keeps a client with many scopes from pushing out the other clients.
func (c *prefixes) oldestOfGreediest() (oldest int) {
	held := map[peer.ID]int{}
	for _, p := range c.all {
		held[p.client]++
	}
	for at, p := range c.all {
		if held[p.client] > held[c.all[oldest].client] {
			oldest = at
		}
	}
	return oldest
}

func (c *prefixes) remove(at int) *prefix {
	p := c.all[at]
	p.expiry.Stop()
	c.all = slices.Delete(c.all, at, at+1)
	return p
}

// take hands over the owner's prefix that saves most of the prompt, cut to what they share, or nil.
// What is cut off is lost, so a prefix that mostly differs is left for its own conversation, unless it is the next to go anyway.
func (c *prefixes) take(o owner, prompt []int32) *prefix {
	c.mu.Lock()
	defer c.mu.Unlock()
	best, most, evictedNext := -1, minPrefix-1, c.count(o) == prefixesPerOwner
	for at, p := range c.all {
		if p.owner != o {
			continue
		}
		// The last token is computed again, for its state.
		if shared := xslices.CommonPrefix(p.tokens, prompt[:len(prompt)-1]); shared > most && (evictedNext || 2*shared >= len(p.tokens)) {
			best, most = at, shared
		}
		evictedNext = false
	}
	if best < 0 {
		return nil
	}
	p := c.remove(best)
	p.tokens = p.tokens[:most]
	return p
}
