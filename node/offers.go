package node

import (
	"bytes"
	"os"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/transform/refresh"
	"github.com/gimbal/gimbal/transform/sharestore"
)

// The publisher repeats its offer several times a second, for as long as it stands.
const offerLife = 15 * time.Second

// dealtShare is where a share from the publisher is downloaded to.
const dealtShare = folder.Revised + "/dealt"

// An offer is the publisher's latest. Node.mu guards it.
type offer struct {
	revisions.Offer
	heard time.Time
	// taken is the epoch of the last dealt share that has been installed.
	taken []byte
}

func (n *Node) takeOffer(o revisions.Offer) {
	n.mu.Lock()
	n.offer.Offer, n.offer.heard = o, time.Now()
	n.mu.Unlock()
	n.nudgeDownloads()
	n.revised.Send()
}

// offered returns nil unless the publisher has just offered that revision.
func (n *Node) offered(id revision.ID) *offer {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.offer.Revision != id || time.Since(n.offer.heard) > offerLife {
		return nil
	}
	return new(n.offer)
}

// takeShare has a seat's holder fetch its share of a new deal, straight from the publisher, and serve it.
func (n *Node) takeShare() error {
	h := n.stateOf(n.revisions.State().Latest())
	o := n.offered(h.ID)
	if o == nil && !h.Manifest.InRing(n.self.Stage) { // No refresh would reach a part that was left here.
		_ = os.Remove(transfer.PartPath(n.dir.Path(dealtShare)))
	}
	if o == nil || h.weights == nil || h.weights.seat.Load() == nil || bytes.Equal(o.Epoch, o.taken) || len(o.Epoch) != len(refresh.Epoch{}) || o.Share.Validate() != nil {
		return nil
	}
	dir := n.dir.OfWeights(h.Weights)
	download := transfer.Download{Host: n.host, Path: n.dir.Path(dealtShare), Content: o.Share, Credential: n.members.OwnCredential}
	if err := download.Fetch(n.ctx, []peer.ID{n.self.Manifest.Publisher}); err != nil {
		if n.dir.IsFull() {
			n.setDoing(n.heldAs(h.ID), true, "waiting for room for its new share, since %s", diskFull)
		} else {
			n.setDoing(n.heldAs(h.ID), true, "unable to fetch its new share from the publisher: %v", err)
		}
		return nil
	}
	h.weights.seat.Load().Close()
	if err := sharestore.Adopt(dir.Path(folder.Shares), download.Path, refresh.Epoch(o.Epoch)); err != nil {
		return err
	}
	s, err := n.openSeat(h.Revision)
	if err != nil {
		return err
	}
	h.weights.seat.Store(s)
	n.setDoing(n.heldAs(h.ID), false, "loading its share")
	n.holder.NoteChange()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.offer.taken = o.Epoch
	return nil
}
