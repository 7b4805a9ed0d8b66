package node

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/control"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/stage"
	"github.com/gimbal/gimbal/internal/transfer"
)

// checkFiles returns the files that are yet to be downloaded, and fails if one that is there is damaged.
func (n *Node) checkFiles() (missing []transfer.File, err error) {
	m := n.self.Manifest
	if _, err := stage.CacheTokens(m, n.self.Stage, n.config.Memory); err != nil {
		return nil, err
	}
	files := []transfer.File{{Name: folder.Shard, Content: n.self.Held().Shard}}
	if n.self.IsEntry() {
		files = append(files, transfer.File{Name: folder.Text, Content: m.Text})
	}
	for _, f := range files {
		if err := transfer.Check(n.dir.Path(f.Name), f.Content); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, f)
		} else if err != nil {
			return nil, err
		}
	}
	return missing, nil
}

func (n *Node) setStarting(stalled bool, format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.starting, n.stalled = fmt.Sprintf(format, args...), stalled
}

func (n *Node) downloadAndServe(files []transfer.File) error {
	for _, f := range files {
		if err := n.download(f); err != nil {
			return err
		}
	}
	n.setStarting(false, "loading its shard")
	return n.serve()
}

// download waits for sponsors as long as it takes, and says so.
func (n *Node) download(f transfer.File) error {
	download := transfer.Download{
		Host: n.host, Path: n.dir.Path(f.Name), Content: f.Content,
		Credential: n.members.OwnCredential,
		Progress: func(done, total int64) {
			n.setStarting(false, "downloading %s: %d%%", f.Name, 100*done/total)
			if n.config.Progress != nil && f.Name == folder.Shard {
				n.config.Progress(done, total)
			}
		},
	}
	retry := backoff.Backoff{Min: 20 * time.Millisecond, Max: 20 * time.Second}
	for warned := false; ; {
		if !n.members.Leased(n.self.ID) {
			n.setStarting(true, "waiting for a lease from an entry, without which it may not download its shard")
			retry.Reset()
		} else if err := download.Fetch(n.ctx, n.sponsors()); !errors.Is(err, transfer.ErrNoSponsor) {
			return err
		} else if n.ctx.Err() == nil {
			n.setStarting(true, "waiting for another holder of stage %d to give it %s (%v)", n.self.Stage, f.Name, err)
			if !warned {
				n.config.Log.Warn("waiting for another holder of this stage; if none is left, the publisher must run `peernode recover`", "file", f.Name, "error", err)
			}
			warned = true
		}
		if !backoff.Sleep(n.ctx, retry.Next(), nil) {
			return n.ctx.Err()
		}
	}
}

// sponsors asks the DHT first, and adds what the entries say in case strangers have crowded it.
func (n *Node) sponsors() []peer.ID {
	advertised, _ := n.directory.Holders(n.ctx, n.self.Stage, control.MaxSponsors/2) // Finding none is reported by the download.
	var ids []peer.ID
	for _, holder := range advertised {
		ids = append(ids, holder.ID)
	}
	others := n.members.Connected(func(m custody.Member) bool { return m.Stage == n.self.Stage })
	if n.holder != nil {
		others = append(others, n.holder.Standing().Sponsors...)
	}
	for _, id := range others {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return slices.DeleteFunc(ids, func(id peer.ID) bool { return id == n.self.ID })
}
