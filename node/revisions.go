package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/transfer"
)

// A held is a revision that the peer is fetching, or has. Node.mu guards all that changes in it.
type held struct {
	*revision.Revision
	news backoff.Nudge
	// cancel ends the fetch, which closes fetching.
	cancel   context.CancelFunc
	fetching chan struct{}

	doing      string    // until it is ready
	stalled    bool      // that waits for somebody else
	progressed time.Time // when the last chunk came, while it downloads
	fetched    bool
	// weights is set once it is ready.
	weights *weights
	retry   time.Time // after a failure to load it
}

// A peer that serves one revision, and could not load another, tries again after this long.
const loadRetry = 5 * time.Second

// openRevisions comes before anything that depends on which revision is in force.
func (n *Node) openRevisions() error {
	store, err := revisions.Open(n.dir, n.self.Manifest, n.self.Member, n.config.Hooks.Linger)
	if err != nil {
		return err
	}
	n.revisions, n.revised = &revisions.Service{Store: store, Progress: n.progress, Offered: n.takeOffer}, backoff.NewNudge()
	n.held, n.whole = map[revision.ID]*held{}, map[folder.Name]transfer.File{}
	store.Watch(n.revised.Send)
	// It has been a holder already, so its terms must not be those of an entry that speaks while it loads or mends its files.
	if shares, _ := os.ReadDir(n.dir.Path(folder.Shares)); len(shares) > 0 || n.dir.Has(folder.Shard) {
		return n.bind()
	}
	return nil
}

func (n *Node) inForce() *revision.Revision { return n.revisions.State().InForce() }

// bind makes the revision in force the terms of a holder that has its files and no terms yet.
func (n *Node) bind() error { return n.revisions.PutInForce(n.inForce().ID) }

// serveAtOnce loads the revision in force, whose files are whole, so that Start can report what goes wrong.
func (n *Node) serveAtOnce() error {
	h := n.hold(n.inForce())
	close(h.fetching)
	n.mu.Lock()
	h.fetched = true
	n.mu.Unlock()
	return n.load(h)
}

func (n *Node) hold(r *revision.Revision) *held {
	h := &held{Revision: r, news: backoff.NewNudge(), cancel: func() {}, fetching: make(chan struct{}), doing: "starting"}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.held[r.ID] = h
	return h
}

// holding returns copies of what is held, the newest first.
func (n *Node) holding() []held {
	n.mu.Lock()
	defer n.mu.Unlock()
	var all []held
	for _, h := range n.held {
		all = append(all, *h)
	}
	slices.SortFunc(all, func(a, b held) int { return b.Number - a.Number })
	return all
}

// stateOf returns a copy of what is held of a revision, or of what would be at first.
func (n *Node) stateOf(r *revision.Revision) held {
	n.mu.Lock()
	defer n.mu.Unlock()
	if h := n.held[r.ID]; h != nil {
		return *h
	}
	return held{Revision: r, doing: "starting"}
}

func (n *Node) heldAs(id revision.ID) *held {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.held[id]
}

// followRevisions fetches, loads and drops revisions as they change. After Start, it alone loads and drops.
func (n *Node) followRevisions() {
	n.members.Watch(n.nudgeDownloads)
	started, swept := time.Now(), ""
	for ok := true; ok; ok = backoff.Sleep(n.ctx, min(statusPeriod, n.revisions.Linger/4), n.revised) {
		n.takeAgreement()
		if !n.revisions.State().IsBound() {
			n.askEntries(n.ctx)
		}
		state := n.revisions.State()
		for _, h := range n.holding() {
			if !state.Needs(h.Revision) && (h.weights == nil && !h.fetched && h.stalled || !state.Keeps(h.Revision, time.Now())) {
				n.drop(h.ID)
			}
		}
		for _, r := range append([]*revision.Revision{state.InForce()}, state.All()...) {
			if err := n.advance(r, state); err != nil {
				n.stop(err)
				return
			}
		}
		if err := errors.Join(n.takeShare(), n.followTraining()); err != nil {
			n.stop(err)
		}
		// After a restart, an entry may yet say that it needs the revision before.
		if names := n.heldNames(); time.Since(started) > n.revisions.Linger && fmt.Sprint(names) != swept && n.sweep(names) {
			swept = fmt.Sprint(names)
		}
	}
}

// advance takes the next step towards serving a revision. It fails only if the peer can serve none.
func (n *Node) advance(r *revision.Revision, state *revision.State) error {
	n.mu.Lock()
	h, isServing := n.held[r.ID], n.serving.last != nil
	isDue := h != nil && h.fetched && h.weights == nil && time.Now().After(h.retry)
	n.mu.Unlock()
	switch {
	case h == nil && (state.Needs(r) || state.Keeps(r, time.Now()) && n.hasFiles(r)):
		h = n.hold(r)
		ctx, cancel := context.WithCancel(n.ctx)
		n.mu.Lock()
		h.cancel = cancel
		n.mu.Unlock()
		n.running.Go(func() { n.fetch(ctx, h) })
	case isDue:
		err := n.load(h)
		if err != nil && isServing && n.ctx.Err() == nil {
			if before := n.stateOf(r); !before.stalled {
				n.config.Log.Warn("cannot load a revision yet", "revision", r.Number, "cause", err)
			}
			n.setDoing(h, true, "unable to load it: %v", err)
			n.mu.Lock()
			h.retry = time.Now().Add(min(loadRetry, n.revisions.Linger))
			n.mu.Unlock()
			return nil
		}
		return err
	}
	return nil
}

// drop forgets a revision, unless it still has sessions.
func (n *Node) drop(id revision.ID) {
	if e := n.parts().entry; e != nil && !e.Drop(id) || n.holder != nil && !n.holder.Drop(id) {
		return
	}
	n.mu.Lock()
	h := n.held[id]
	delete(n.held, id)
	n.mu.Unlock()
	h.cancel()
	<-h.fetching
	if h.weights != nil && n.weightsOf(h.Weights) == nil {
		n.unload(h.weights)
	}
}

// askEntries learns what is in force, which a joiner must know before it fetches anything or agrees to any pay.
func (n *Node) askEntries(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, entry := range n.members.Connected(custody.Member.IsEntry) {
		if n.revisions.Pull(ctx, n.host, entry) == nil {
			return
		}
	}
}

// spreadRevisions is an entry's. It begins before the entry serves, since that may have to learn from its holders what to fetch.
func (n *Node) spreadRevisions() {
	n.revisions.Spread(n.ctx, n.config.Log, func() (loaded, busy []revision.ID) {
		if e := n.parts().entry; e != nil {
			return e.Uses()
		}
		return nil, nil
	})
}

// progress describes the latest revision for the publisher and the entries.
func (n *Node) progress() revisions.Progress {
	state := n.revisions.State()
	h := n.stateOf(state.Latest())
	p := revisions.Progress{Revision: h.ID, InForce: state.InForce().ID, Fetched: h.fetched, Ready: h.weights != nil, Declines: state.IsBound() && !n.revisions.Agrees(h.Revision)}
	if !p.Ready {
		p.Why = "it is " + strings.ReplaceAll(h.doing, string(n.dir), "its folder")
	} else if s := h.weights.seat.Load(); s != nil {
		if p.Fetched, p.Ready = s.HasShare(), s.HasShare(); !p.Ready {
			if p.Why, _ = s.whyNoShare(); h.stalled {
				p.Why = "it is " + strings.ReplaceAll(h.doing, string(n.dir), "its folder")
			}
		}
	} else if e := n.parts().entry; e != nil && h.ID != p.InForce {
		p.Why = e.Obstacle(h.ID)
	}
	return p
}

// hasFiles reports whether a revision that is no longer worth fetching can be loaded all the same.
func (n *Node) hasFiles(r *revision.Revision) bool {
	if !r.Manifest.InRing(n.self.Stage) {
		return n.dir.OfWeights(r.Weights).Has(folder.Shares)
	}
	return !slices.ContainsFunc(transfer.Files(r, n.self.Stage), func(f transfer.File) bool { return !n.dir.Has(f.Name) })
}

// heldNames lists what must stay in the folder, as paths in it, or nothing until the revision in force can take the others' place.
func (n *Node) heldNames() (names []string) {
	if h := n.stateOf(n.inForce()); h.Number == 0 && n.revisions.State().Latest().Number == 0 || !h.fetched || h.weights.lacksShare() {
		return nil
	}
	for _, h := range n.holding() {
		names = append(names, string(folder.ShardOf(h.Revision)), string(folder.TextOf(h.Revision)))
	}
	return append(names, string(folder.BackupKey))
}

// sweep erases the shards, shares and tokenizers of the revisions that are no longer held.
func (n *Node) sweep(keep []string) (done bool) {
	if len(keep) == 0 {
		return false
	}
	var stale []folder.Name
	if !slices.Contains(keep, string(folder.Shard)) {
		stale = append(stale, folder.Shard, folder.Name(transfer.PartPath(string(folder.Shard))), folder.Shares)
	}
	files, _ := os.ReadDir(n.dir.Path(folder.Revised)) // There may be none.
	for _, file := range files {
		name := path.Join(string(folder.Revised), file.Name())
		if !slices.ContainsFunc(keep, func(kept string) bool {
			return kept == name || path.Dir(kept) == name || transfer.PartPath(kept) == name
		}) {
			stale = append(stale, folder.Name(name))
		}
	}
	var err error
	for _, name := range stale {
		n.mu.Lock()
		maps.DeleteFunc(n.whole, func(file folder.Name, _ transfer.File) bool {
			return file == name || path.Dir(string(file)) == string(name)
		})
		n.mu.Unlock()
		err = errors.Join(err, os.RemoveAll(n.dir.Path(name)))
	}
	if err != nil {
		n.config.Log.Warn("cannot erase the files of a replaced revision; the next start tries again", "error", err)
	}
	return true
}
