package node

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/node/adapters"
	"github.com/gimbal/gimbal/node/draft"
	"github.com/gimbal/gimbal/node/entry"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// serve starts everything that needs the shard.
func (n *Node) serve() (err error) {
	var parts serving
	pool := engine.NewPool(n.config.Threads)
	n.opened.PushFunc(pool.Close)
	if held, ok := n.self.Manifest.Seat(n.self.Stage); ok {
		return n.serveSeat(held, pool)
	}
	if n.self.IsEntry() {
		if parts.seats, err = entry.OpenSeats(n.self.Manifest, n.shard()); err != nil {
			return err
		}
	}
	if parts.stage, parts.device, err = n.openStage(pool, parts.seats); err != nil {
		return err
	}
	n.config.Log.Info("computing on " + parts.device)
	n.opened.PushFunc(parts.stage.Close)
	parts.adapters = adapters.New(n.pieces, parts.stage, n.config.Memory > 0, n.config.Hooks.WrapTraining)
	parts.links, err = links.Start(links.Config{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Pool: pool, Rotate: n.config.Rotate, Wire: n.config.Wire, Log: n.config.Log,
		Sure: n.directory.Refresh, // The peer does not advertise until then.
	})
	if err != nil {
		return err
	}
	n.opened.PushFunc(parts.links.Close)
	n.running.Go(func() { n.watchCopies(parts.links) })
	if n.holder != nil {
		n.holder.Serve(parts.stage, parts.links, parts.adapters)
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
	if err := n.keepBackups(); err != nil {
		return nil, err
	}
	config := entry.Config{
		Dir: n.dir, Self: n.self, Host: n.host, Members: n.members, Ledger: n.ledger, Stage: parts.stage, Seats: parts.seats, Links: parts.links, Log: n.config.Log,
		Adapters: parts.adapters, Pieces: n.pieces, Escrow: n.escrow, NoSpeculation: n.config.NoSpeculation, ManualAudits: n.config.Hooks.ManualAudits,
	}
	if n.config.Draft != "" {
		n.config.Log.Info("loading the draft model")
		if config.Draft, err = draft.Open(n.ctx, n.config.Draft, n.dir, n.self.Manifest.Config, pool, n.config.Log, n.config.Progress); err != nil {
			return nil, err
		}
		n.opened.PushFunc(config.Draft.Close)
	}
	e, err := entry.Start(config)
	if err == nil {
		n.opened.PushFunc(e.Close)
		n.versions.CheckRoutesWith(e.CheckVersion)
	}
	return e, err
}

func (n *Node) capacity() (routing.Capacity, bool) {
	n.mu.Lock()
	parts, draining := n.serving, n.draining
	n.mu.Unlock()
	if parts.seat != nil {
		return routing.Capacity{Stage: n.self.Stage, Speed: parts.seat.Speed(), Threads: n.config.Threads}, !draining && parts.seat.HasShare()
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
