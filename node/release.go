package node

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/internal/train/replica"
	"github.com/gimbal/gimbal/node/entry"
)

func (n *Node) serveReleases() {
	if !n.self.Manifest.InRing(n.self.Stage) {
		return
	}
	revisions.Cut.Serve(n.host, n.members.Guard("entries", custody.Member.IsEntry), func(_ context.Context, _ peer.ID, round int) (revisions.Shard, error) {
		return n.cut(round)
	})
	if !n.self.IsEntry() {
		return
	}
	publisher := revisions.OnlyPublisher(n.self.Manifest)
	revisions.Shards.Serve(n.host, publisher, func(ctx context.Context, _ peer.ID, round int) ([]revisions.Shard, error) {
		began := time.Now()
		own, err := n.cut(round)
		if err != nil {
			return nil, err
		}
		return entry.GatherShards(ctx, n.approvals, round, own, time.Since(began))
	})
	revisions.Canary.Serve(n.host, publisher, func(ctx context.Context, _ peer.ID, draft revision.ID) (manifest.Canary, error) {
		if e := n.parts().entry; e != nil {
			return e.TakeCanary(ctx, draft)
		}
		return manifest.Canary{}, wire.Refuse(wire.Unavailable, "the entry is still starting")
	})
}

// cut writes the shard of a round's checkpoint, and signs its CID. The shard stays here.
func (n *Node) cut(round int) (shard revisions.Shard, err error) {
	n.cutting.Lock()
	defer n.cutting.Unlock()
	values, err := n.rounds.Checkpoint(round)
	if err != nil {
		return shard, err
	}
	if err = n.saveBackupKey(); err == nil {
		shard.Content, err = n.writeRelease(values)
	}
	if err != nil { // The cause would tell our paths.
		n.config.Log.Warn("cannot write the shard of a release", "error", err)
		return shard, wire.Refuse(wire.Unavailable, "a holder of stage %d cannot write its shard; its log says why", n.self.Stage)
	}
	value, err := signed.Sign(n.self.Key, revision.Cut{Model: n.self.Manifest.CID, Stage: n.self.Stage, Round: round, Shard: shard.Content.CID})
	shard.Cuts = append(shard.Cuts, value)
	return shard, err
}

func (n *Node) writeRelease(values []float32) (_ manifest.Content, err error) {
	file, err := os.OpenFile(n.dir.Path(folder.Release), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return manifest.Content{}, err
	}
	defer func() {
		if err = errors.Join(err, file.Close()); err != nil {
			_ = os.Remove(file.Name()) // It may be what filled the disk.
		}
	}()
	m, buffered := n.Manifest(), bufio.NewWriterSize(file, 1<<20)
	if err := errors.Join(replica.WriteShard(buffered, pretrain.PlaceOf(m, n.self.Stage), values, m.Quant), buffered.Flush(), file.Sync()); err != nil {
		return manifest.Content{}, err
	}
	return manifest.Describe(io.NewSectionReader(file, 0, 1<<62))
}

// takeCut gives the shard that this peer has written its place in a revision, if that names it.
func (n *Node) takeCut(r *revision.Revision) error {
	n.cutting.Lock()
	defer n.cutting.Unlock()
	cut, path := n.dir.Path(folder.Release), n.dir.Path(folder.ShardOf(r))
	if r.Release == nil || !r.Manifest.InRing(n.self.Stage) || transfer.Check(cut, r.Shards[n.self.Stage]) != nil {
		return nil
	}
	if _, err := os.Stat(path); err == nil { // An engine may have it mapped.
		return os.Remove(cut)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Rename(cut, path), atomicfile.SyncDir(filepath.Dir(path)))
}
