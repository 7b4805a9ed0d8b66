package versions

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// An exchange is a request or a reply. A reply has the news if the digests differ.
type exchange struct {
	Digest []byte `json:"digest,omitempty"`
	News
	// Survey asks an entry to look for a route for each version.
	Survey    bool      `json:"survey,omitempty"`
	Condition condition `json:"condition,omitzero"`
}

func call(m *manifest.Manifest) wire.Call[exchange, exchange] {
	size := 2 * (2*maxNames*(4<<10+maxTitleBytes) + MaxKept*maxDescriptionBytes(m)) // in base64
	return wire.Call[exchange, exchange]{
		Protocol: wire.ID("versions"), MaxRequest: size, MaxReply: size, Timeout: 30 * time.Second, Rate: wire.Rate{PerSecond: 50, Burst: 200},
	}
}

// Pull learns what a greeted entry knows. A tuner publishes by giving it a proof.
func (c *Catalogue) Pull(ctx context.Context, h host.Host, entry peer.ID, publish ...Proof) error {
	return c.ask(ctx, h, entry, exchange{News: News{Proofs: publish}})
}

// Survey is Pull that also learns each version's Fault.
func (c *Catalogue) Survey(ctx context.Context, h host.Host, entry peer.ID) error {
	return c.ask(ctx, h, entry, exchange{Survey: true})
}

func (c *Catalogue) ask(ctx context.Context, h host.Host, entry peer.ID, request exchange) error {
	request.Digest = c.digest()
	reply, err := call(c.model).Do(ctx, h, entry, request)
	if err != nil {
		return err
	}
	c.mu.Lock()
	if c.heard.Stopped = reply.Condition.Stopped; request.Survey {
		c.heard.Faults = reply.Condition.Faults
	}
	c.mu.Unlock()
	_, err = c.merge(reply.News)
	return err
}

// Deliver is how the publisher hands any holder its rulings and the recovery key, and learns what that holder knows. After nil, the holder has saved them.
func (c *Catalogue) Deliver(ctx context.Context, h host.Host, to peer.ID) error {
	news := c.news()
	news.Proofs = slices.DeleteFunc(news.Proofs, func(p Proof) bool { return len(p.Ruling.Payload) == 0 })
	digest := c.digest()
	reply, err := call(c.model).Do(ctx, h, to, exchange{Digest: digest, News: news})
	if err == nil && !bytes.Equal(reply.Digest, digest) {
		_, err = c.merge(reply.News)
	}
	return err
}
