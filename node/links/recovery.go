package links

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// issuedEnd is one end of a new link. Its body is the epoch's token, then the port.
type issuedEnd struct {
	wire.Body
	Link      transform.LinkID  `json:"link"`
	Side      transform.Side    `json:"side"`
	Epoch     transform.EpochID `json:"epoch"`
	Neighbour peer.ID           `json:"neighbour"`
}

func issueCall(width int) wire.Call[issuedEnd, struct{}] {
	return wire.Call[issuedEnd, struct{}]{
		Protocol: "/gimbal/issue/1", MaxRequest: mesh.MaxBody(width, true) + 1024, MaxReply: 1024,
		Timeout: 10 * time.Minute, Rate: wire.Rate{PerSecond: 1, Burst: 10}, MaxAtOnce: 2,
	}
}

// Issue is how the publisher gives a running holder its end of a new link. After nil, the holder has saved it.
func Issue(ctx context.Context, h host.Host, to peer.ID, record mesh.Record) error {
	end := record.End
	body, err := end.Current.Port.AppendBinary(append([]byte(nil), end.Current.Token[:]...))
	defer clear(body)
	if err == nil {
		_, err = issueCall(end.Current.Port.Width()).Do(ctx, h, to, issuedEnd{wire.Body{Bytes: body}, end.Link, end.Side, end.Current.ID, record.Neighbour})
	}
	return err
}

func (l *Links) serveRecovery() {
	onlyPublisher := func(_ context.Context, from peer.ID) error {
		if from != l.Self.Manifest.Publisher {
			return wire.Refuse(wire.Denied, "only the publisher issues links")
		}
		return nil
	}
	issueCall(l.width).Serve(l.Host, onlyPublisher, func(_ context.Context, _ peer.ID, issued issuedEnd) (struct{}, error) {
		defer clear(issued.Bytes)
		epoch := transform.Epoch{ID: issued.Epoch}
		port, err := transform.ParsePort(l.width, issued.Bytes[copy(epoch.Token[:], issued.Bytes):])
		if err != nil {
			return struct{}{}, err
		}
		epoch.Port = port
		adopted := make(chan error, 1)
		if !l.wait(func() {
			adopted <- l.mesh.Adopt(mesh.Record{End: transform.End{Link: issued.Link, Side: issued.Side, Current: epoch}, Neighbour: issued.Neighbour})
		}) {
			return struct{}{}, errors.New("the peer is stopping")
		}
		return struct{}{}, <-adopted
	})
}
