package shares

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
	"github.com/gimbal/gimbal/transform/sharestore"
)

// HolderConfig describes a seat's holder. Every field but the last four is required.
type HolderConfig struct {
	Dir     folder.Dir
	Self    folder.Membership
	Layout  blind.Layout
	Host    *p2p.Host
	Members *roster.Roster
	Log     *slog.Logger
	// Weights names the set of weights, and is empty for those that were published first.
	Weights string
	// Progress hears how much of a share has been fetched.
	Progress func(done, total int64)
	// Changed is called when its shares, or its trouble, have changed.
	Changed func()
	// SkipRefresh plants a bug for simulations: each epoch's share is a copy of the one before.
	SkipRefresh bool
}

// A Holder keeps a seat's share as the entries order. It is safe for concurrent use.
type Holder struct {
	HolderConfig
	seat    int
	store   *sharestore.Store
	chunks  chunks
	started time.Time

	ctx     context.Context
	stop    context.CancelFunc
	running sync.RWMutex // read-locked by each line
	turn    chan struct{}

	mu           sync.Mutex
	lines        map[peer.ID]*entryLine
	linesChanged sync.Cond
	leaving      bool
	fetching     bool
	trouble      error
}

type entryLine struct {
	*wire.Channel
	committed refresh.Epoch // the last that its entry has ordered
}

// StartHolder checks the shares in a folder, and begins to answer entries and joiners. Without a share, it is a joiner itself.
func StartHolder(c HolderConfig) (*Holder, error) {
	seat, _ := c.Self.Manifest.Seat(c.Self.Stage)
	store, damaged, err := sharestore.Open(c.Dir.Path(folder.Shares), seat.Number, c.Layout.Bytes())
	if err != nil {
		return nil, err
	}
	for _, name := range damaged {
		c.Log.Warn("removed a damaged file of this seat's share, which other peers will replace", "file", name)
	}
	h := &Holder{
		HolderConfig: c, seat: seat.Number, store: store, started: time.Now(), turn: make(chan struct{}, 1), lines: map[peer.ID]*entryLine{},
		chunks: chunks{chunkCall(seat.Blind, c.Weights), c.Host, c.Members, c.Layout.Bytes()},
	}
	h.linesChanged.L = &h.mu
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.chunks.Serve(c.Host, nil, h.giveChunk)
	ordersLine(c.Weights).Serve(c.Host, c.Members.Guard("entries", custody.Member.IsEntry), func(channel *wire.Channel) {
		h.running.RLock()
		defer h.running.RUnlock()
		if h.ctx.Err() == nil {
			channel.Close(h.follow(channel))
		}
	})
	return h, nil
}

// Lend returns the share of an epoch, which is valid until release is called.
func (h *Holder) Lend(epoch refresh.Epoch) (share []byte, release func(), ok bool) {
	return h.store.Lend(epoch)
}

// Leave tells the entries that this holder is going for good. They then refresh without it.
func (h *Holder) Leave() {
	h.change(func() { h.leaving = true })
}

// Close ends its lines, and waits for the order in progress and for what has been lent.
func (h *Holder) Close() {
	h.stop()
	h.Host.RemoveStreamHandler(h.chunks.Protocol)
	h.Host.RemoveStreamHandler(ordersLine(h.Weights).Protocol)
	h.running.Lock()
	defer h.running.Unlock()
	h.store.Close()
}

// HolderStatus holds no secret.
type HolderStatus struct {
	// Record is that of its latest share, or nil if it has none.
	Record *refresh.Record
	// Refreshing says that it has a seed that is not yet committed.
	Refreshing, Fetching bool
	Started              time.Time
	// Trouble is why its last refresh or fetch failed.
	Trouble error
}

// Status says what the holder has.
func (h *Holder) Status() HolderStatus {
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.store.Holdings()
	status := HolderStatus{Started: h.started, Refreshing: len(held.Steps) > 0, Fetching: h.fetching || held.Trial != nil, Trouble: h.trouble}
	if len(held.Shares) > 0 {
		status.Record = &held.Shares[len(held.Shares)-1].Record
	}
	return status
}

// change reports to every entry under the lock, so that no report overtakes a later one.
func (h *Holder) change(state func()) {
	h.mu.Lock()
	state()
	h.linesChanged.Broadcast()
	report := refresh.Report{Holdings: h.store.Holdings(), Leaving: h.leaving}
	for entry, channel := range h.lines {
		if err := h.mayOrder(entry); err != nil { // A report has seeds.
			channel.Close(err)
		} else {
			channel.Send(kindReport, report)
		}
	}
	h.mu.Unlock()
	if h.Changed != nil {
		h.Changed()
	}
}

func (h *Holder) mayOrder(entry peer.ID) error {
	if !h.Members.Leased(entry) {
		return wire.Refuse(wire.Denied, "this entry is revoked, or has no recent report")
	}
	return nil
}

// follow obeys an entry until its line ends, which also ends the order in progress.
func (h *Holder) follow(channel *wire.Channel) error {
	entry := channel.Peer()
	presence, err := h.Members.Present(entry)
	if err != nil {
		return err
	}
	var obeying sync.WaitGroup
	defer obeying.Wait()
	ctx, cancel := context.WithCancel(h.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { channel.Close(nil) })()
	channel.Send(kindPresent, presence)
	line := &entryLine{Channel: channel}
	h.change(func() {
		if before := h.lines[entry]; before != nil {
			before.Close(nil)
		}
		h.lines[entry] = line
	})
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.lines[entry] == line {
			delete(h.lines, entry)
			h.linesChanged.Broadcast()
		}
	}()
	for busy := make(chan struct{}, 1); ; {
		packet, err := channel.Receive()
		var o order
		if err == nil {
			err = packet.Decode(&o)
			clear(packet.Header) // It may have a seed.
		}
		if err != nil {
			return err
		}
		if packet.Kind != kindOrder || len(busy) > 0 {
			return wire.Refuse(wire.Invalid, "this line is for orders, one at a time")
		}
		busy <- struct{}{}
		obeying.Go(func() {
			var done outcome
			if err := h.obey(ctx, entry, o); err != nil {
				done.Refusal = wire.AsRefusal(err)
			}
			<-busy
			channel.Send(kindDone, done)
		})
	}
}

func (h *Holder) obey(ctx context.Context, entry peer.ID, o order) error {
	deadline := time.Now().Add(o.Within)
	if !o.Commit.IsZero() {
		h.awaitOtherEntries(ctx, entry, o.Commit)
	}
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := h.mayOrder(entry); err != nil {
		return err
	}
	if o.Sponsor != nil {
		h.Host.Learn(*o.Sponsor)
	}
	err := refresh.Obey(disk{h.store, h, ctx, entry, deadline}, o.Order)
	h.change(func() {
		if h.fetching = false; ctx.Err() != nil {
			return
		}
		if err != nil && (h.trouble == nil || h.trouble.Error() != err.Error()) {
			h.Log.Warn("cannot renew this seat's share yet", "cause", err)
		}
		if err != nil || o.Commit.IsZero() {
			h.trouble = err
		}
	})
	return err
}

// giveChunk answers an entry, or a leased holder of this same seat whom the epoch lists.
func (h *Holder) giveChunk(ctx context.Context, from peer.ID, request chunkRequest) (chunkReply, error) {
	standing, err := h.Members.Admit(ctx, from, request.Credential)
	if err == nil && !standing.IsEntry() {
		err = h.Members.WithRevocations(func(revoked *custody.Revocations) error {
			return standing.MayFetchShard(h.Self.Stage, time.Now(), revoked)
		})
	}
	if err == nil && !h.Members.IsLeased(standing) {
		err = errors.New("this peer has no recent report from you, or from the entry that gave your lease")
	}
	if err != nil {
		return chunkReply{}, wire.Refuse(wire.Denied, "%v", err)
	}
	size, err := h.chunks.size(request.Offset)
	if err != nil {
		return chunkReply{}, err
	}
	share, release, lent := h.store.Lend(request.Epoch)
	if lent {
		defer release()
	}
	switch held, kept := h.store.Holdings().Share(request.Epoch); {
	case !lent || !kept:
		return chunkReply{}, wire.Refuse(wire.Unavailable, "it has no share of epoch %s", request.Epoch)
	case !standing.IsEntry() && !held.Record.Lists(refresh.Holder{ID: from, Seat: h.seat}):
		return chunkReply{}, wire.Refuse(wire.Denied, "epoch %s is from before you joined", request.Epoch)
	}
	return chunkReply{wire.Body{Bytes: bytes.Clone(share[request.Offset:][:size])}}, nil
}
