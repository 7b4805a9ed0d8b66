package node

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A rival that has lost is gone after this long.
const rivalExit = 2 * time.Second

// refuseRunningCopy looks for this folder's key where the folder last ran, before anything here uses it. Other peers cannot
// choose between two connections that have one key, so even a moment's use could draw a call away from the original.
// The links find a copy that this misses.
func (n *Node) refuseRunningCopy(ctx context.Context, book *p2p.Book) error {
	if n.config.Hooks.Transports != nil { // FindRunning would dial the real network.
		return nil
	}
	if at := findRunningCopy(ctx, n.dir, n.self.ID, book, n.listenAddrs(book)); at != nil {
		return fmt.Errorf("at %s, %w", at, mesh.ErrRival)
	}
	return nil
}

func findRunningCopy(ctx context.Context, dir folder.Dir, id peer.ID, book *p2p.Book, listen []ma.Multiaddr) ma.Multiaddr {
	last, _ := loadStatus(dir) // A folder that has never run has none.
	addrs, _ := p2p.ParsePeers(last.Addrs, "")
	known := book.Given(id)
	for _, contact := range addrs {
		known = append(known, contact.Multiaddrs()...)
	}
	return p2p.FindRunning(ctx, id, known, listen)
}

// watchCopies stops the peer if it loses to another copy of its folder. If it wins, it replaces the loser's DHT record.
func (n *Node) watchCopies(l *links.Links) {
	for backoff.Sleep(n.ctx, time.Hour, l.Contested) {
		if err := l.View().Displaced; err != nil {
			n.stop(err)
		}
		time.AfterFunc(rivalExit, n.directory.Refresh)
	}
}
