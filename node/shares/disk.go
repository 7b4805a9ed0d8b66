package shares

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/transform/refresh"
	"github.com/gimbal/gimbal/transform/sharestore"
)

// disk is a holder's refresh.Disk for the length of one entry's order.
type disk struct {
	*sharestore.Store
	holder *Holder
	ctx    context.Context
	entry  peer.ID
	// deadline is for a fetch.
	deadline time.Time
}

// HasRoom leaves the ledger the space that it needs. A disk that cannot be measured is simply tried.
func (d disk) HasRoom() bool {
	free, err := d.holder.Dir.Free()
	return err != nil || free >= d.holder.Layout.Bytes()+folder.MinRoom
}

// Build goes on if the entry is lost, since the next one will want the same share.
func (d disk) Build(step refresh.Step) error {
	h := d.holder
	h.change(func() {}) // Other entries can now finish this refresh, and need not begin another.
	return d.Derive(step.Record, func(w io.Writer, from []byte) error {
		if h.SkipRefresh {
			_, err := w.Write(from)
			return err
		}
		return h.Layout.Refresh(stoppable{h.ctx, w}, from, h.seat, (*blind.Seed)(&step.Seed))
	})
}

func (d disk) Fetch(record refresh.Record, sponsor peer.ID) error {
	h, source, epoch := d.holder, cmp.Or(sponsor, d.entry), record.Epoch()
	if sponsor == "" {
		h.Log.Info("the entry is rebuilding this seat's share from the other two seats", "epoch", epoch.String())
	} else {
		h.Log.Info("fetching this seat's share", "sponsor", p2p.Short(sponsor), "epoch", epoch.String())
	}
	h.change(func() { h.fetching = true })
	ctx, cancel := context.WithDeadline(d.ctx, d.deadline)
	defer cancel()
	err := d.SaveTrial(record, func(w io.Writer) error {
		for done := int64(0); done < h.chunks.total; {
			chunk, err := h.chunks.read(ctx, source, epoch, done)
			if err == nil {
				_, err = w.Write(chunk)
			}
			if err != nil {
				return err
			}
			if done += int64(len(chunk)); h.Progress != nil {
				h.Progress(done, h.chunks.total)
			}
		}
		return nil
	})
	if err != nil && !time.Now().Before(d.deadline) {
		return fmt.Errorf("the share comes from %s at under 1 MB/s; another source is tried, and if all are as slow, this seat needs a faster line", p2p.Short(source))
	} else if err != nil {
		return err
	}
	// A byte that is out of range passes the probes if it has the right residue, and would spoil the next refresh.
	share, release, _ := d.Lend(epoch) // It has just been saved.
	err = h.Layout.CheckShare(share)
	if release(); err != nil {
		return errors.Join(fmt.Errorf("%s sent a bad share: %w", p2p.Short(source), err), d.RemoveTrial())
	}
	return nil
}

type stoppable struct {
	ctx context.Context
	io.Writer
}

func (s stoppable) Write(data []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	return s.Writer.Write(data)
}
