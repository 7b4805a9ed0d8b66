package node

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/adapters"
	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/coach"
	"github.com/gimbal/gimbal/internal/control"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/draft"
	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/entry"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/links"
	"github.com/gimbal/gimbal/internal/stage"
	"github.com/gimbal/gimbal/internal/transfer"
	"github.com/gimbal/gimbal/routing"
)

// checkFiles returns the files that are yet to be downloaded, and fails if one that is there is damaged.
func (n *Node) checkFiles() (missing []transfer.File, err error) {
	m := n.self.Manifest
	if _, err := stage.CacheTokens(m, n.self.Stage, n.config.Memory); err != nil {
		return nil, err
	}
	files := []transfer.File{{Name: folder.Shard, Content: m.Stages[n.self.Stage].Shard}}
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
		Credential: func() custody.Credential { return n.members.Credential(n.self.ID) },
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

// serve starts everything that needs the shard.
func (n *Node) serve() (err error) {
	var parts serving
	pool := engine.NewPool(n.config.Threads)
	n.opened.PushFunc(pool.Close)
	if parts.stage, err = n.openStage(pool); err != nil {
		return err
	}
	n.opened.PushFunc(parts.stage.Close)
	parts.shelf = adapters.New(n.pieces, parts.stage, n.config.Memory > 0)
	parts.links, err = links.Start(n.ctx, links.Config{Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Pool: pool, Rotate: n.config.Rotate, Wire: n.config.Wire, Log: n.config.Log})
	if err != nil {
		return err
	}
	n.opened.PushFunc(parts.links.Close)
	if n.holder != nil {
		n.holder.Serve(parts.stage, parts.links, parts.shelf)
	} else if parts.entry, err = n.startEntry(parts, pool); err != nil {
		return err
	}
	n.mu.Lock()
	n.serving = parts
	n.mu.Unlock()
	n.directory.Refresh()
	return nil
}

func (n *Node) startEntry(parts serving, pool *engine.Pool) (_ *entry.Entry, err error) {
	config := entry.Config{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Ledger: n.ledger, Stage: parts.stage, Links: parts.links, Log: n.config.Log,
		Shelf: parts.shelf, NoSpeculation: n.config.NoSpeculation,
	}
	if n.config.Draft != "" {
		n.config.Log.Info("loading the draft model")
		if config.Draft, err = draft.Open(n.ctx, n.config.Draft, n.dir, n.self.Manifest.Config, pool, n.config.Progress); err != nil {
			return nil, err
		}
		n.opened.PushFunc(config.Draft.Close)
	}
	e, err := entry.Start(n.ctx, config)
	if err == nil {
		n.opened.PushFunc(e.Close)
		n.opened.PushFunc(coach.Serve(n.ctx, coach.Config{Entry: e, Self: n.self, Host: n.host, Members: n.members, Pieces: n.pieces, Log: n.config.Log}))
	}
	return e, err
}

func (n *Node) capacity() (routing.Capacity, bool) {
	n.mu.Lock()
	parts, draining := n.serving, n.draining
	n.mu.Unlock()
	if parts.stage == nil || draining || parts.links.View().Stale {
		return routing.Capacity{}, false
	}
	return parts.stage.Capacity(), true
}

// meetEntries keeps the book's entries current. Entries tell their holders of each other, so a holder that has one is content.
func (n *Node) meetEntries() {
	content := func() bool { return n.holder != nil && len(n.holder.Standing().Entries) > 0 }
	n.directory.WatchEntries(n.ctx, content, func(id peer.ID) {
		n.host.Book.AddEntry(id)
		// Holders open channels of their own. Entries only need to know each other.
		if n.self.IsEntry() && id != n.self.ID {
			n.host.ConnManager().Protect(id, "entry")
			_, _ = n.members.Greet(n.ctx, id) // It is tried again at the next search.
		}
	})
}
