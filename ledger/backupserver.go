package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/backup"
)

const (
	backupTimeout  = 30 * time.Second
	maxListedBytes = 256 // of one page's line in a listing
)

type listRequest struct {
	Since int64 `json:"since"`
}

type sealedPage struct {
	Number int `json:"number"`
	wire.Body
}

var (
	listCall = wire.Call[listRequest, backup.Listing]{
		Protocol: wire.ID("ledger/backup/list"), MaxRequest: 1 << 10, MaxReply: backup.MaxStored * maxListedBytes,
		Timeout: backupTimeout, Rate: wire.Rate{PerSecond: 10, Burst: 50}, MaxAtOnce: 16,
	}
	readCall = wire.Call[backup.Name, sealedPage]{
		Protocol: wire.ID("ledger/backup/read"), MaxRequest: 1 << 10, MaxReply: backup.MaxPageBytes + 1<<10,
		Timeout: backupTimeout, Rate: wire.Rate{PerSecond: 500, Burst: backup.MaxPages}, MaxAtOnce: 16,
	}
	writeCall = wire.Call[sealedPage, struct{}]{
		Protocol: wire.ID("ledger/backup/write"), MaxRequest: backup.MaxPageBytes + 1<<10, MaxReply: 1 << 10,
		Timeout: backupTimeout, Rate: wire.Rate{PerSecond: 100, Burst: backup.MaxPages}, MaxAtOnce: 16,
	}
)

// serveBackups has a holder keep entries' backups. Any entry may read any page, and write only its own.
func (s *Service) serveBackups(pages *backup.Store) {
	listCall.Serve(s.config.Host, s.guardPayers, func(_ context.Context, _ peer.ID, r listRequest) (backup.Listing, error) {
		return pages.List(r.Since), nil
	})
	readCall.Serve(s.config.Host, s.guardPayers, func(_ context.Context, _ peer.ID, name backup.Name) (sealedPage, error) {
		return sealedPage{Number: name.Number, Body: wire.Body{Bytes: pages.Read(name)}}, nil
	})
	writeCall.Serve(s.config.Host, s.guardPayers, func(_ context.Context, from peer.ID, page sealedPage) (struct{}, error) {
		err := pages.Write(backup.Name{Entry: from, Number: page.Number}, page.Bytes)
		if err != nil && !errors.Is(err, backup.ErrLimit) {
			s.config.Logger.Debug("ledger: keeping an entry's backup", "error", err)
			err = wire.Refuse(wire.Unavailable, "the holder cannot write to its disk") // The cause would tell our paths.
		}
		return struct{}{}, err
	})
}
