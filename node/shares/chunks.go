package shares

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

// A share has no CID, so a transfer cannot resume from another source. One chunk is therefore asked for this many times.
const chunkAttempts = 5

// chunks reads the shares of one blind stage from other peers.
type chunks struct {
	wire.Call[chunkRequest, chunkReply]
	host    *p2p.Host
	members *roster.Roster
	total   int64 // bytes in a share
}

func (c chunks) size(offset int64) (int, error) {
	if offset < 0 || offset >= c.total {
		return 0, wire.Refuse(wire.Invalid, "a share has no byte %d", offset)
	}
	return int(min(chunkBytes, c.total-offset)), nil
}

func (c chunks) read(ctx context.Context, from peer.ID, epoch refresh.Epoch, offset int64) ([]byte, error) {
	size, err := c.size(offset)
	if err != nil {
		return nil, err
	}
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for attempt := 1; ; attempt++ {
		var reply chunkReply
		if err = c.host.Dial(ctx, from); err == nil {
			reply, err = c.Do(ctx, c.host, from, chunkRequest{Credential: c.members.OwnCredential(), Epoch: epoch, Offset: offset})
		}
		if err == nil && len(reply.Bytes) != size {
			return nil, fmt.Errorf("%s sent a chunk of %d bytes in place of %d", p2p.Short(from), len(reply.Bytes), size)
		}
		if err == nil {
			return reply.Bytes, nil
		}
		if code := wire.CodeOf(err); code != "" && code != wire.Busy || attempt == chunkAttempts || !backoff.Sleep(ctx, retry.Next(), nil) {
			return nil, fmt.Errorf("%s does not give the share: %w", p2p.Short(from), err)
		}
	}
}
