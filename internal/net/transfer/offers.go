package transfer

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// An Offered is a file that the publisher gives to the holders of one stage.
type Offered struct {
	Path    string
	Content manifest.Content
	Stage   int
	// Only, unless empty, is the one holder that may have it.
	Only peer.ID
}

// ServeOffers gives out files until stop is called. authorise is asked for each chunk.
func ServeOffers(h host.Host, files []Offered, authorise func(peer.ID, custody.Credential, Offered) error) (stop func()) {
	chunkCall.Serve(h, nil, func(_ context.Context, from peer.ID, request chunkRequest) (chunkReply, error) {
		at := slices.IndexFunc(files, func(f Offered) bool { return f.Content.CID.Equals(request.Content) })
		if at < 0 {
			return chunkReply{}, wire.Refuse(wire.Denied, "that is not on offer")
		}
		if err := authorise(from, request.Credential, files[at]); err != nil {
			return chunkReply{}, wire.Refuse(wire.Denied, "%v", err)
		}
		return replyWith(files[at].Path, files[at].Content, request.Chunk)
	})
	return func() { h.RemoveStreamHandler(chunkCall.Protocol) }
}

// Offer lets one peer fetch data from h, until stop is called.
func Offer(h host.Host, to peer.ID, data []byte) (stop func()) {
	content := manifest.DescribeBytes(data)
	chunkCall.Serve(h, nil, func(_ context.Context, from peer.ID, request chunkRequest) (chunkReply, error) {
		if from != to || !request.Content.Equals(content.CID) || request.Chunk < 0 || request.Chunk >= content.Chunks() {
			return chunkReply{}, wire.Refuse(wire.Denied, "that is not on offer")
		}
		offset, length := content.Span(request.Chunk)
		return chunkReply{wire.Body{Bytes: data[offset:][:length]}}, nil
	})
	return func() { h.RemoveStreamHandler(chunkCall.Protocol) }
}
