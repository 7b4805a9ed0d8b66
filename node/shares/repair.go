package shares

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

func isHolder(m custody.Member) bool { return !m.IsClient() && !m.IsEntry() }

// repairFor returns a holder's seat, and the repair that it has been told to fetch, if any.
func (k *Keeper) repairFor(id peer.ID) (seat int, _ *refresh.Fetch) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.lines[id]; l != nil && l.order != nil && l.order.Fetch != nil && l.order.Fetch.Sponsor == "" {
		return l.Seat, l.order.Fetch
	}
	return 0, nil
}

// repairChunk makes a chunk of a joiner's share from those of the other two seats. Two such chunks are the weights, so they
// go no further than this function's memory.
func (k *Keeper) repairChunk(ctx context.Context, from peer.ID, request chunkRequest) (chunkReply, error) {
	seat, fetch := k.repairFor(from)
	if fetch == nil || fetch.Record.Epoch() != request.Epoch || !k.Members.Leased(from) {
		return chunkReply{}, wire.Refuse(wire.Denied, "this entry is not repairing that share for you")
	}
	seats := [2]int{seat%refresh.Seats + 1, (seat+1)%refresh.Seats + 1}
	var sources [2][]byte
	defer func() {
		clear(sources[0])
		clear(sources[1])
	}()
	reading, ctx := errgroup.WithContext(ctx)
	for i, source := range seats {
		reading.Go(func() (err error) {
			sources[i], err = k.chunks.read(ctx, fetch.Sources[source-1], request.Epoch, request.Offset)
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return chunkReply{}, wire.Refuse(wire.Unavailable, "%v", err)
	}
	chunk := make([]byte, len(sources[0]))
	err := k.Key.Interpolate(chunk, request.Offset, seat, sources[0], seats[0], sources[1], seats[1])
	return chunkReply{wire.Body{Bytes: chunk}}, err
}
