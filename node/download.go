package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/node/control"
)

// A peer that waits for a lease looks this often for a copy that its operator has brought.
const copyPeriod = 5 * time.Second

// A download that has had no chunk for this long says so.
const stallPatience = 20 * time.Second

// checkFiles returns the files that are yet to be downloaded. One that is damaged becomes an unfinished download, which keeps its sound chunks.
func (n *Node) checkFiles() (missing []transfer.File, err error) {
	for _, f := range transfer.Files(n.self) {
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
		}
	}
	return missing, nil
}

func (n *Node) setStarting(stalled bool, format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.starting, n.stalled, n.progressed = fmt.Sprintf(format, args...), stalled, time.Time{}
}

func (n *Node) setPhase(phase control.Phase) {
	if n.holder != nil {
		n.holder.SetPhase(phase)
	}
}

// noteProgress is for chunks that have really come: a peer that has only asked for some is not downloading.
func (n *Node) noteProgress(name folder.Name, done, total int64) {
	n.mu.Lock()
	n.starting, n.stalled, n.progressed = fmt.Sprintf("downloading %s: %d%%", name, 100*done/total), false, time.Now()
	n.mu.Unlock()
	n.setPhase(control.Downloading)
	if n.config.Progress != nil && name == folder.Shard {
		n.config.Progress(done, total)
	}
}

func (n *Node) isReceiving() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return time.Since(n.progressed) < stallPatience/4
}

func (n *Node) downloadAndServe(files []transfer.File) error {
	news := backoff.NewNudge()
	n.members.Watch(news.Send)
	for _, f := range files {
		if err := n.download(f, news); err != nil {
			return err
		}
	}
	n.setStarting(false, "loading its shard")
	n.setPhase(control.Starting)
	return n.serve()
}

// download waits for a lease and for sponsors as long as it takes, and says so. news tells it of each lease.
func (n *Node) download(f transfer.File, news backoff.Nudge) error {
	have := int64(-1) // The first report is of what an earlier run left.
	download := transfer.Download{
		Host: n.host, Path: n.dir.Path(f.Name), Content: f.Content,
		Credential: n.members.OwnCredential,
		Progress: func(done, total int64) {
			if have < 0 {
				n.setStarting(false, "asking the other holders of stage %d for %s", n.self.Stage, f.Name)
				n.setPhase(control.Asking)
			} else if done > have {
				n.noteProgress(f.Name, done, total)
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
			n.setStarting(true, "waiting for a lease from an entry, without which it may not download its shard")
			retry.Reset()
			have = -1
			wait = copyPeriod
		} else if err := download.Fetch(n.ctx, n.sponsors()); err == nil || n.ctx.Err() != nil {
			return cmp.Or(n.ctx.Err(), err)
		} else if errors.Is(err, transfer.ErrNoSponsor) {
			n.setStarting(true, "waiting for another holder of stage %d to give it %s (%v); %s", n.self.Stage, f.Name, err, n.lastResort(f.Name))
			n.setPhase(control.NoSource)
		} else if n.dir.IsFull() {
			n.setStarting(true, "waiting for room for %s, since %s", f.Name, diskFull)
			n.setPhase(control.NoRoom)
		} else {
			return err
		}
		if !backoff.Sleep(n.ctx, wait, news) {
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
