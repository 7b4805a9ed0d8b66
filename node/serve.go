package node

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/node/draft"
	"github.com/gimbal/gimbal/node/entry"
	"github.com/gimbal/gimbal/node/holder"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// load serves a revision whose files are whole. With the first, it starts everything else that needs a shard.
func (n *Node) load(h *held) (err error) {
	w := n.weightsOf(h.Weights)
	if w == nil {
		if w, err = n.openWeights(h.Revision); err != nil {
			return err
		}
	}
	n.mu.Lock()
	h.weights = w
	n.mu.Unlock()
	n.keepTrainingRoom()
	if err := n.followTraining(); err != nil {
		return err
	}
	if err := n.serve(h.Revision, w); err != nil {
		return err // It fails only with the first, and the peer then stops.
	}
	n.directory.Refresh()
	return nil
}

func (n *Node) serve(r *revision.Revision, w *weights) (err error) {
	parts := n.parts()
	if w.stage == nil {
		n.holder.Serve(holder.Loaded{Revision: r, Seat: w})
	} else if err := n.serveStage(&parts, r, w); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.serving = serving{links: parts.links, entry: parts.entry, last: w}
	return nil
}

func (n *Node) serveStage(parts *serving, r *revision.Revision, w *weights) (err error) {
	if r.ID == n.inForce().ID && !n.revisions.State().IsBound() {
		if err := n.bind(); err != nil {
			return err
		}
	}
	if parts.links == nil {
		if parts.links, err = n.startLinks(); err != nil {
			return err
		}
	}
	loaded := entry.Loaded{Revision: r, Stage: w.stage, Seats: w.seats, Adapters: w.adapters}
	switch {
	case n.holder != nil:
		n.holder.Serve(holder.Loaded{Revision: r, Stage: w.stage, Adapters: w.adapters})
	case parts.entry != nil:
		parts.entry.Serve(loaded)
	default:
		parts.entry, err = n.startEntry(parts.links, loaded)
	}
	return err
}

func (n *Node) startLinks() (*links.Links, error) {
	l, err := links.Start(links.Config{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Approvals: n.approvals, Pool: n.pool, Rotate: n.config.Rotate, Wire: n.config.Wire, Log: n.config.Log,
		Sure: n.directory.Refresh, // The peer does not advertise until then.
	})
	if err != nil {
		return nil, err
	}
	n.opened.PushFunc(l.Close)
	n.running.Go(func() { n.watchCopies(l) })
	if n.holder != nil {
		n.holder.Link(l, n.pieces.Changed)
	}
	return l, nil
}

func (n *Node) startEntry(l *links.Links, first entry.Loaded) (_ *entry.Entry, err error) {
	if err := n.keepBackups(first.Revision); err != nil {
		return nil, err
	}
	config := entry.Config{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Ledger: n.ledger, Revisions: n.revisions, Links: l, Log: n.config.Log,
		Approvals: n.approvals, Pieces: n.pieces, Escrow: n.escrow, NoSpeculation: n.config.NoSpeculation, ManualAudits: n.config.Hooks.ManualAudits,
		Pretraining: n.pretraining, Coordinator: n.coordinator, Learn: n.config.Learn, IdleWait: n.config.Hooks.IdleWait,
	}
	if n.config.Draft != "" {
		n.config.Log.Info("loading the draft model")
		if config.Draft, err = draft.Open(n.ctx, n.config.Draft, n.dir, first.Revision, n.pool, n.config.Log, n.config.Progress); err != nil {
			return nil, err
		}
		n.opened.PushFunc(config.Draft.Close)
	}
	e, err := entry.Start(config, first)
	if err == nil {
		n.opened.PushFunc(e.Close)
		n.versions.CheckRoutesWith(e.CheckVersion)
	}
	return e, err
}

func (n *Node) capacity() (routing.Capacity, bool) {
	parts := n.parts()
	n.mu.Lock()
	draining := n.draining
	n.mu.Unlock()
	if parts.seat != nil {
		return routing.Capacity{Stage: n.self.Stage, Speed: parts.seat.Speed(), Threads: n.config.Threads}, !draining && slices.ContainsFunc(n.loadedWeights(), (*weights).HasShare)
	}
	if parts.stage == nil || draining || parts.links.View().Stale || parts.links.View().Unsure {
		return routing.Capacity{}, false
	}
	free := parts.stage.Capacity()
	return routing.Capacity{
		Stage: n.self.Stage, Speed: free.Speed, Threads: n.config.Threads,
		FreeSessions: free.FreeSessions, MaxSessions: stage.MaxSessions, FreeTokens: free.FreeTokens,
	}, true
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
