package entry

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
)

const (
	diskPeriod = 500 * time.Millisecond
	// A holder that is slower to take its arrears gets them in the background.
	arrearsTimeout = 3 * time.Second
)

var errDiskFull = wire.Refuse(wire.Unavailable,
	"the entry's disk is full, so it cannot save receipts; its operator must free some space, and it then goes on by itself")

// disk stops an entry's work while it cannot save receipts. It could not pay its holders, and would take their refusals for faults.
type disk struct {
	dir  folder.Dir
	full atomic.Bool // and after that, until the holders are paid
}

// check looks at the disk now.
func (d *disk) check() error {
	if d.dir.IsFull() {
		d.full.Store(true)
	}
	return d.known()
}

// known is check without a system call, and up to diskPeriod old.
func (d *disk) known() error {
	if d.full.Load() {
		return errDiskFull
	}
	return nil
}

func (d *disk) watch(ctx context.Context, books *ledger.Service) {
	for backoff.Sleep(ctx, diskPeriod, nil) {
		if d.check() == nil || d.dir.IsFull() {
			continue
		}
		paying, cancel := context.WithTimeout(ctx, arrearsTimeout)
		_ = books.Flush(paying) // What fails is tried again in the background.
		cancel()
		d.full.Store(false)
	}
}
