package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/node/control"
)

// A peer that waits for a lease looks this often for a copy that its operator has brought.
const copyPeriod = 5 * time.Second

// A download that has had no chunk for this long says so.
const stallPatience = 20 * time.Second

// checkFiles returns a revision's files that are yet to be downloaded. One that is damaged becomes an unfinished download, which keeps its sound chunks.
func (n *Node) checkFiles(r *revision.Revision) (missing []transfer.File, err error) {
	for _, f := range transfer.Files(r, n.self.Stage) {
		if n.isWhole(f) {
			continue
		}
		path := n.dir.Path(f.Name)
		switch err := transfer.Check(path, f.Content); {
		case errors.Is(err, folder.ErrDamaged):
			n.config.Log.Warn("mending a file from the other holders of this stage", "cause", err)
			if err := os.Rename(path, transfer.PartPath(path)); err != nil {
				return nil, err
			}
			fallthrough
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, f)
		case err != nil:
			return nil, err
		default:
			n.noteWhole(f)
		}
	}
	return missing, nil
}

func (n *Node) isWhole(f transfer.File) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.whole[f.Name].Content.CID.Equals(f.Content.CID)
}

func (n *Node) noteWhole(f transfer.File) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.whole[f.Name] = f
}

// findFile knows everything that this peer gives to others.
func (n *Node) findFile(id cid.Cid) (transfer.File, bool) {
	n.mu.Lock()
	files := slices.Collect(maps.Values(n.whole))
	n.mu.Unlock()
	if at := slices.IndexFunc(files, func(f transfer.File) bool { return f.Content.CID.Equals(id) }); at >= 0 {
		return files[at], true
	}
	return n.escrow.Find(id)
}

func (n *Node) setDoing(h *held, stalled bool, format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h.doing, h.stalled, h.progressed = fmt.Sprintf(format, args...), stalled, time.Time{}
}

func (n *Node) setPhase(phase control.Phase) {
	if n.holder != nil {
		n.holder.SetPhase(phase)
	}
}

// noteProgress is for chunks that have really come: a peer that has only asked for some is not downloading.
func (n *Node) noteProgress(h *held, name folder.Name, done, total int64) {
	n.mu.Lock()
	h.doing, h.stalled, h.progressed = fmt.Sprintf("downloading %s: %d%%", name, 100*done/total), false, time.Now()
	n.mu.Unlock()
	n.setPhase(control.Downloading)
	if n.config.Progress != nil && name == folder.ShardOf(h.Revision) {
		n.config.Progress(done, total)
	}
}

func (n *Node) isReceiving() bool {
	return time.Since(n.stateOf(n.inForce()).progressed) < stallPatience/4
}

// nudgeDownloads has those that are waiting try again.
func (n *Node) nudgeDownloads() {
	for _, h := range n.holding() {
		h.news.Send()
	}
}

// fetch gets a revision's files. A failure stops a peer that has nothing else to serve.
func (n *Node) fetch(ctx context.Context, h *held) {
	defer close(h.fetching)
	defer n.revised.Send()
	for ok := n.awaitApproval(ctx, h); ok; ok = backoff.Sleep(ctx, loadRetry, nil) {
		if err := n.takeCut(h.Revision); err != nil {
			n.config.Log.Warn("cannot use the shard that this peer wrote for a release, so it asks the other holders", "error", err)
		}
		missing, err := n.checkFiles(h.Revision)
		for i := 0; i < len(missing) && err == nil; i++ {
			if err = n.download(ctx, h, missing[i]); err == nil {
				n.noteWhole(missing[i])
			}
		}
		switch {
		case err == nil:
			n.setDoing(h, false, "loading its shard")
			n.setPhase(control.Starting)
			n.mu.Lock()
			defer n.mu.Unlock()
			h.fetched = true
			return
		case ctx.Err() != nil:
		case n.parts().last == nil:
			n.stop(err)
		default:
			n.setDoing(h, true, "unable to fetch it: %v", err)
		}
	}
}

// fetchAlone keeps two revisions that have a file in common from fetching it at once.
func (n *Node) fetchAlone(ctx context.Context, name folder.Name, download *transfer.Download, sources func() []peer.ID) error {
	done, err := n.downloads.Acquire(ctx, name)
	if err != nil {
		return err
	}
	defer done()
	if transfer.Check(download.Path, download.Content) == nil {
		return nil
	}
	return download.Fetch(ctx, sources())
}

// download waits for a lease and for sponsors as long as it takes, and says so.
func (n *Node) download(ctx context.Context, h *held, f transfer.File) error {
	have := int64(-1) // The first report is of what an earlier run left.
	download := &transfer.Download{
		Host: n.host, Path: n.dir.Path(f.Name), Content: f.Content,
		Credential: n.members.OwnCredential,
		Progress: func(done, total int64) {
			if have < 0 {
				n.setDoing(h, false, "asking the other holders of stage %d for %s", n.self.Stage, f.Name)
				n.setPhase(control.Asking)
			} else if done > have {
				n.noteProgress(h, f.Name, done, total)
			}
			have = done
		},
	}
	retry := backoff.Backoff{Min: 20 * time.Millisecond, Max: 20 * time.Second}
	for {
		if transfer.Check(download.Path, f.Content) == nil { // The operator has brought a copy.
			return os.RemoveAll(transfer.PartPath(download.Path))
		}
		wait := retry.Next()
		if !n.members.Leased(n.self.ID) {
			n.setDoing(h, true, "waiting for a lease from an entry, without which it may not download its shard")
			retry.Reset()
			have = -1
			wait = copyPeriod
		} else if err := n.fetchAlone(ctx, f.Name, download, func() []peer.ID { return n.sources(ctx, h.ID) }); err == nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		} else if errors.Is(err, transfer.ErrNoSponsor) {
			n.setDoing(h, true, "waiting for another holder of stage %d to give it %s (%v); %s", n.self.Stage, f.Name, err, n.lastResort(h.Revision, f.Name))
			n.setPhase(control.NoSource)
			if n.parts().last != nil { // An entry that is waiting to change over gives it little time.
				wait = min(wait, n.revisions.Linger/6)
			}
		} else if n.dir.IsFull() {
			n.setDoing(h, true, "waiting for room for %s, since %s", f.Name, diskFull)
			n.setPhase(control.NoRoom)
		} else {
			return err
		}
		if !backoff.Sleep(ctx, wait, h.news) {
			return ctx.Err()
		}
	}
}

// sources are the stage's other holders, and the publisher while it offers the revision. In a model that was born untrained
// they are only approved keys, or the publisher could have weights that it knows put beside those that it wants.
func (n *Node) sources(ctx context.Context, id revision.ID) []peer.ID {
	if !n.revisions.State().IsBound() {
		n.askEntries(ctx)
	}
	sources := n.sponsors()
	if n.offered(id) != nil {
		sources = slices.Insert(sources, 0, n.self.Manifest.Publisher)
	}
	return slices.DeleteFunc(sources, func(source peer.ID) bool { return !n.approvals.Admits(n.self.Stage, source) })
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
