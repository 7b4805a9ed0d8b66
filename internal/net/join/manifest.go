package join

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

type manifestRequest struct {
	Model cid.Cid `json:"model"`
}

var manifestCall = wire.Call[manifestRequest, signed.Value[manifest.Description]]{
	Protocol: wire.ID("manifest"), MaxRequest: 1 << 10, MaxReply: manifest.MaxBytes,
	Timeout: time.Minute, Rate: wire.Rate{PerSecond: 1, Burst: 20}, MaxAtOnce: 64,
}

// ServeManifest gives the manifest to anyone who knows its CID.
func ServeManifest(h host.Host, m *manifest.Manifest) {
	manifestCall.Serve(h, nil, func(_ context.Context, _ peer.ID, request manifestRequest) (signed.Value[manifest.Description], error) {
		if !request.Model.Equals(m.CID) {
			return signed.Value[manifest.Description]{}, wire.Refuse(wire.Invalid, "this peer serves another model; ask its publisher for an invite")
		}
		return m.Signed, nil
	})
}

// fetchManifest asks the entry, or the other known peers if the entry has moved.
func fetchManifest(ctx context.Context, h *p2p.Host, ticket *custody.Ticket) (*manifest.Manifest, error) {
	entry, model := ticket.Invite.Entry, ticket.Invite.Model
	err := h.Dial(ctx, entry)
	if err == nil {
		return askManifest(ctx, h, entry, model, ticket.Publisher())
	}
	others := slices.DeleteFunc(h.Book.Peers(), func(id peer.ID) bool { return id == entry })
	if m := askAll(ctx, h, others, model, ticket.Publisher()); m != nil {
		return m, nil
	}
	return nil, unreachable(err)
}

// askAll asks all the sources at once, since most of a book may be gone. It returns nil if none gives the manifest.
func askAll(ctx context.Context, h *p2p.Host, sources []peer.ID, model cid.Cid, publisher peer.ID) *manifest.Manifest {
	const patience = 20 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	found := make(chan *manifest.Manifest, len(sources))
	for _, source := range sources {
		h.Go(func() {
			var m *manifest.Manifest
			if source != h.ID() && h.Dial(ctx, source) == nil {
				m, _ = askManifest(ctx, h, source, model, publisher)
			}
			found <- m
		})
	}
	for range sources {
		if m := <-found; m != nil {
			return m
		}
	}
	return nil
}

func askManifest(ctx context.Context, h *p2p.Host, source peer.ID, model cid.Cid, publisher peer.ID) (*manifest.Manifest, error) {
	value, err := manifestCall.Do(ctx, h, source, manifestRequest{Model: model})
	if err != nil {
		return nil, fmt.Errorf("fetching the model's manifest: %w", err)
	}
	m, err := manifest.Verify(value)
	if err == nil && (!m.CID.Equals(model) || m.Publisher != publisher) {
		return nil, errors.New("the invite was not written by this model's publisher; ask the publisher for a new one")
	}
	return m, err
}
