// Package issue is the call by which a publisher, in recovery, gives a running holder its end of a new link.
package issue

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// issuedEnd is one end of a new link. Its body is the epoch's secret, then the port.
type issuedEnd struct {
	wire.Body
	Link      transform.LinkID  `json:"link"`
	Side      transform.Side    `json:"side"`
	Epoch     transform.EpochID `json:"epoch"`
	Neighbour peer.ID           `json:"neighbour"`
}

func call(width int) wire.Call[issuedEnd, struct{}] {
	return wire.Call[issuedEnd, struct{}]{
		Protocol: wire.ID("issue"), MaxRequest: mesh.MaxBody(width, true) + 1024, MaxReply: 1024,
		Timeout: 10 * time.Minute, Rate: wire.Rate{PerSecond: 1, Burst: 10}, MaxAtOnce: 2,
	}
}

// Send gives a holder its end. After nil, the holder has saved it.
func Send(ctx context.Context, h host.Host, to peer.ID, record mesh.Record) error {
	end := record.End
	body, err := end.Current.Port.AppendBinary(append([]byte(nil), end.Current.Key[:]...))
	defer clear(body)
	if err == nil {
		_, err = call(end.Current.Port.Width()).Do(ctx, h, to, issuedEnd{wire.Body{Bytes: body}, end.Link, end.Side, end.Current.ID, record.Neighbour})
	}
	return err
}

// Serve takes ends from the publisher alone, and has adopt save each.
func Serve(h host.Host, publisher peer.ID, width int, adopt func(mesh.Record) error) {
	onlyPublisher := func(_ context.Context, from peer.ID) error {
		if from != publisher {
			return wire.Refuse(wire.Denied, "only the publisher issues links")
		}
		return nil
	}
	call(width).Serve(h, onlyPublisher, func(_ context.Context, _ peer.ID, issued issuedEnd) (struct{}, error) {
		defer clear(issued.Bytes)
		epoch := transform.Epoch{ID: issued.Epoch}
		port, err := transform.ParsePort(width, issued.Bytes[copy(epoch.Key[:], issued.Bytes):])
		if err != nil {
			return struct{}{}, err
		}
		epoch.Port = port
		return struct{}{}, adopt(mesh.Record{End: transform.End{Link: issued.Link, Side: issued.Side, Current: epoch}, Neighbour: issued.Neighbour})
	})
}
