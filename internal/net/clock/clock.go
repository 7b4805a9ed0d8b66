// Package clock is the protocol by which `peernode doctor` compares its machine's clock with a peer's. Nothing else trusts the answer.
package clock

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
)

type reading struct {
	Now time.Time `json:"now"`
}

var call = wire.Call[struct{}, reading]{
	Protocol: wire.ID("clock"), MaxRequest: 256, MaxReply: 1 << 10,
	Timeout: 5 * time.Second, Rate: wire.Rate{PerSecond: 1, Burst: 10},
}

// Serve tells anyone the time: doctor asks with a new key, since the folder's own may be in use.
func Serve(h host.Host, now func() time.Time) {
	call.Serve(h, nil, func(context.Context, peer.ID, struct{}) (reading, error) { return reading{now().UTC()}, nil })
}

// Compare returns how far this machine's clock is ahead of a connected peer's, to within half the round trip.
func Compare(ctx context.Context, h host.Host, id peer.ID) (ahead, roundTrip time.Duration, err error) {
	began := time.Now()
	theirs, err := call.Do(ctx, h, id, struct{}{})
	if err != nil {
		return 0, 0, err
	}
	roundTrip = time.Since(began)
	return began.Add(roundTrip / 2).Sub(theirs.Now), roundTrip, nil
}
