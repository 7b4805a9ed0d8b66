package publish

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

// An entry may have to wait while its holders load a large checkpoint.
const resumePatience = 30 * time.Minute

// An entryFinder reaches entries for a trainer. It has a copy of the publisher, whose book a release may change meanwhile.
type entryFinder struct{ publisher *Publisher }

func (p *Publisher) newEntryFinder() *entryFinder {
	own := &Publisher{Manifest: p.Manifest, founding: p.founding, dir: p.dir, host: p.host, roots: p.roots, directory: p.directory, Relearn: p.Relearn}
	own.book, _ = own.readBook(&own.revoked) // Open has checked it.
	return &entryFinder{own}
}

// find returns those that answer, the publisher's own first.
func (f *entryFinder) find(ctx context.Context) []peer.ID {
	p := f.publisher
	if p.Relearn != nil {
		p.Learn(p.Relearn())
	}
	ids := p.runningEntries(ctx)
	return slices.Clip(ids[:min(len(ids), p2p.MaxEntries)])
}

// start opens a channel, which the caller must close and read.
func (f *entryFinder) start(ctx context.Context, entry peer.ID, role protocol.Role) (_ *wire.Channel, last protocol.Round, err error) {
	channel, err := protocol.PretrainingLine().Open(ctx, f.publisher.host, entry)
	if wire.IsUnsupported(err) {
		err = wire.Refuse(wire.Unavailable, "the entry is still starting")
	}
	if err != nil {
		return nil, last, err
	}
	defer context.AfterFunc(ctx, func() { channel.Close(ctx.Err()) })()
	defer channel.Watch()()
	channel.Send(protocol.KindStart, protocol.Start{Role: role})
	if err := channel.Expect(protocol.KindStarted, resumePatience, &last); err != nil {
		channel.Close(nil)
		return nil, last, err
	}
	return channel, last, nil
}
