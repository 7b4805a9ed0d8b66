package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	partSuffix = ".part"

	// A download uses this many sponsors at once, with this many requests out at each.
	maxSponsors       = 4
	requestsAtSponsor = 2

	maxRereads = 3
)

// ErrNoSponsor says that no peer gave the rest of a file. What has arrived is kept, so Fetch can be called again.
var ErrNoSponsor = errors.New("no peer gave it")

// PartPath is where a download to path stays until it is whole.
func PartPath(path string) string { return path + partSuffix }

// A Download fetches one file. Every field but Progress is required.
type Download struct {
	Host       *p2p.Host
	Path       string
	Content    manifest.Content
	Credential func() custody.Credential
	Progress   func(done, total int64)

	mu        sync.Mutex
	missing   []int
	requested int
}

// Fetch gets the missing chunks from the sponsors, and gives the file its name once all have been checked.
func (d *Download) Fetch(ctx context.Context, sponsors []peer.ID) error {
	if err := os.MkdirAll(filepath.Dir(d.Path), 0o700); err != nil {
		return err
	}
	part, err := os.OpenFile(PartPath(d.Path), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(d.fill(ctx, part, sponsors), part.Close()); err != nil {
		return err
	}
	if err := os.Rename(part.Name(), d.Path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(d.Path))
}

// fill goes on while any sponsor has not failed, since a bad one may give its chunks back after the good ones have finished.
func (d *Download) fill(ctx context.Context, part *os.File, sponsors []peer.ID) (err error) {
	refusal := errors.New("none that has it is online")
	for rereads := 0; ; {
		// The file itself has the last word: it may be from an earlier run, or have been deleted since.
		if len(d.missing) == 0 {
			if d.missing, err = d.Content.Missing(part); err != nil {
				return err
			}
			if d.report(); len(d.missing) == 0 {
				return errors.Join(part.Truncate(d.Content.Bytes), part.Sync())
			}
			if rereads++; rereads > maxRereads {
				return fmt.Errorf("%s does not keep what is written to it; check the disk", part.Name())
			}
		}
		if len(sponsors) == 0 {
			return fmt.Errorf("%w: %w", ErrNoSponsor, refusal)
		}
		refusals, err := d.round(ctx, part, sponsors)
		if err != nil {
			return err
		}
		var sound []peer.ID
		for i, sponsor := range sponsors {
			if failure := cmp.Or(refusals[i][:]...); failure != nil {
				refusal = failure
			} else {
				sound = append(sound, sponsor)
			}
		}
		sponsors = sound
	}
}

func (d *Download) round(ctx context.Context, part *os.File, sponsors []peer.ID) ([][requestsAtSponsor]error, error) {
	refusals := make([][requestsAtSponsor]error, len(sponsors))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxSponsors * requestsAtSponsor)
	for i, sponsor := range sponsors {
		for request := range requestsAtSponsor {
			group.Go(func() (diskErr error) {
				refusals[i][request], diskErr = d.drain(ctx, part, sponsor)
				return diskErr
			})
		}
	}
	return refusals, group.Wait()
}

// drain takes chunks from one sponsor until none is left or the sponsor fails.
func (d *Download) drain(ctx context.Context, part *os.File, sponsor peer.ID) (refusal, diskErr error) {
	for {
		chunk, ok := d.take()
		if !ok {
			return nil, nil
		}
		data, refusal := d.request(ctx, sponsor, chunk)
		if refusal == nil {
			offset, _ := d.Content.Span(chunk)
			_, diskErr = part.WriteAt(data, offset)
		}
		d.finish(chunk, refusal == nil && diskErr == nil)
		if refusal != nil || diskErr != nil {
			return refusal, diskErr
		}
	}
}

func (d *Download) request(ctx context.Context, sponsor peer.ID, chunk int) ([]byte, error) {
	const busyTries = 20
	if err := d.Host.Dial(ctx, sponsor); err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		reply, err := chunkCall.Do(ctx, d.Host, sponsor, chunkRequest{Credential: d.Credential(), Content: d.Content.CID, Chunk: chunk})
		switch {
		case wire.CodeOf(err) == wire.Busy && try < busyTries && backoff.Sleep(ctx, min(wire.AsRefusal(err).Retry(), time.Second), nil):
		case err != nil:
			return nil, fmt.Errorf("peer %s: %w", p2p.Short(sponsor), err)
		case !d.Content.Matches(chunk, reply.Bytes):
			return nil, fmt.Errorf("peer %s sent a chunk that does not match the manifest", p2p.Short(sponsor))
		default:
			return reply.Bytes, nil
		}
	}
}

func (d *Download) take() (chunk int, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.missing) == 0 {
		return 0, false
	}
	chunk, d.missing = d.missing[0], d.missing[1:]
	d.requested++
	return chunk, true
}

func (d *Download) finish(chunk int, written bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requested--
	if !written {
		d.missing = append(d.missing, chunk)
	}
	d.report()
}

func (d *Download) report() {
	if d.Progress == nil {
		return
	}
	have := int64(d.Content.Chunks() - len(d.missing) - d.requested)
	d.Progress(min(have*manifest.ChunkBytes, d.Content.Bytes), d.Content.Bytes)
}
