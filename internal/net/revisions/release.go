package revisions

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// A Shard describes one that holders have written from their checkpoint, with their signatures.
type Shard struct {
	Content manifest.Content             `json:"content"`
	Cuts    []signed.Value[revision.Cut] `json:"cuts"`
}

const cutTimeout = 30 * time.Minute

var releaseRate = wire.Rate{PerSecond: 20, Burst: 100}

// The calls of a release. An entry asks each holder for a Cut of a round. The publisher asks an entry for the Shards of a round,
// and then for the Canary of the draft that names them.
var (
	Cut = wire.Call[int, Shard]{
		Protocol: wire.ID("release/cut"), MaxRequest: 256, MaxReply: manifest.MaxBytes, Timeout: cutTimeout, Rate: releaseRate, MaxAtOnce: 4,
	}
	Shards = wire.Call[int, []Shard]{
		Protocol: wire.ID("release/shards"), MaxRequest: 256, MaxReply: manifest.MaxBytes, Timeout: cutTimeout + time.Minute, Rate: releaseRate, MaxAtOnce: 2,
	}
	Canary = wire.Call[revision.ID, manifest.Canary]{
		Protocol: wire.ID("release/canary"), MaxRequest: 256, MaxReply: 64 << 10, Timeout: 5 * time.Minute, Rate: releaseRate, MaxAtOnce: 2,
	}
)

// OnlyPublisher guards the calls that only the publisher makes.
func OnlyPublisher(m *manifest.Manifest) wire.Guard {
	return func(_ context.Context, from peer.ID) error {
		if from != m.Publisher {
			return wire.Refuse(wire.Denied, "this is only for the publisher")
		}
		return nil
	}
}
