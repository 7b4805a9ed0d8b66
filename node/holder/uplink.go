package holder

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
)

// An uplink is the holder's standing with one entry. Holder.mu guards it.
type uplink struct {
	cancel   context.CancelFunc
	wake     backoff.Nudge
	channel  *wire.Channel // nil while the entry is out of reach
	trouble  error
	advice   control.Advice
	sounded  backoff.Nudge // for the latest Sound
	reported *control.Report
	stepDue  bool // a lease has come since the last step of its rolling code
	sessions map[links.Session]*session
	opened   backoff.Nudge // for each session
}

// tendUplinks keeps one for each entry in the book. A stale copy keeps none, so that it cannot displace its original.
func (h *Holder) tendUplinks() {
	entries := slices.DeleteFunc(h.Host.Book.Entries(), h.Members.IsRevoked)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.links != nil && h.links.View().Stale {
		entries = nil
	}
	for id, u := range h.uplinks {
		if !slices.Contains(entries, id) {
			u.cancel()
			delete(h.uplinks, id)
		}
	}
	for _, id := range entries {
		if u := h.uplinks[id]; u == nil {
			ctx, cancel := context.WithCancel(h.ctx)
			u = &uplink{cancel: cancel, wake: backoff.NewNudge(), opened: backoff.NewNudge(), sessions: map[links.Session]*session{}}
			h.uplinks[id] = u
			h.running.Go(func() { h.keepUplink(ctx, id, u) })
		} else if u.channel == nil && wire.CodeOf(u.trouble) == "" && h.Host.IsConnected(id) {
			u.wake.Send() // The entry is back, and found us first.
		}
	}
}

func (h *Holder) keepUplink(ctx context.Context, entry peer.ID, u *uplink) {
	retry, started := backoff.Backoff{Min: 100 * time.Millisecond, Max: 15 * time.Second}, time.Now()
	for ok := true; ok; ok = backoff.Sleep(ctx, retry.Next(), u.wake) {
		channel, err := h.openUplink(ctx, entry)
		if err == nil {
			began := time.Now()
			if err = h.follow(ctx, u, channel); time.Since(began) > 5*time.Second {
				retry.Reset()
			}
		}
		h.mu.Lock()
		news := u.trouble == nil || wire.CodeOf(err) != wire.CodeOf(u.trouble)
		u.trouble = err
		h.mu.Unlock()
		if code := wire.CodeOf(err); news && ctx.Err() == nil && (code == wire.Denied || code == wire.Incompatible) {
			h.Log.Error("an entry refuses this peer", "entry", p2p.Short(entry), "error", err)
		}
		if h.isFinal(wire.CodeOf(err), time.Since(started)) {
			h.Displaced(wire.AsRefusal(err))
		}
	}
}

// isFinal reports whether an entry's refusal says that this folder is a copy, and no neighbour can say otherwise.
func (h *Holder) isFinal(refusal wire.Code, tried time.Duration) bool {
	const neighbourWait = 10 * time.Second
	if refusal != wire.Displaced && refusal != wire.Outdated || h.Members.Leased(h.Self.ID) {
		return false
	}
	if !h.Self.Manifest.InRing(h.Self.Stage) { // With no links to tell, the stale copy may be the entry.
		return refusal == wire.Displaced
	}
	if files, _ := os.ReadDir(h.Dir.Path(folder.Links)); len(files) == 0 { // It is not there before the shard is.
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return refusal == wire.Displaced && tried > neighbourWait && h.links != nil && len(h.links.View().Pins) == 0
}

func (h *Holder) openUplink(ctx context.Context, entry peer.ID) (*wire.Channel, error) {
	if _, err := h.Members.GreetEntry(ctx, entry); err != nil {
		return nil, err
	}
	if err := h.Members.Sync(ctx, entry); err != nil {
		h.Log.Warn("cannot exchange revocations", "entry", p2p.Short(entry), "error", err)
	}
	presence, err := h.Members.Present(entry)
	if err != nil {
		return nil, err
	}
	arrival := control.Arrival{Codes: h.codes.Codes(entry), Presence: presence}
	h.mu.Lock()
	if h.links != nil {
		arrival.Pins = h.links.View().Pins
	}
	h.mu.Unlock()
	channel, err := control.Line().Open(ctx, h.Host, entry)
	if err == nil {
		channel.Send(control.KindArrive, arrival)
	}
	return channel, err
}

// stepCodes replaces the rolling codes that are due, once the links show that this folder is the newest copy.
// A seat has no links, so it goes by the entry's use of its share.
func (h *Holder) stepCodes() {
	var due []*wire.Channel
	h.mu.Lock()
	for _, u := range h.uplinks {
		if u.stepDue && u.channel != nil && (h.links != nil && h.links.View().Cleared || !h.Self.Manifest.InRing(h.Self.Stage) && u.advice.OnCycle) {
			u.stepDue, due = false, append(due, u.channel)
		}
	}
	h.mu.Unlock()
	for _, channel := range due {
		if codes, err := h.codes.Begin(channel.Peer()); err == nil { // With a full disk, the old code still serves.
			channel.Send(control.KindStep, codes)
		}
	}
}

// follow obeys an entry until the channel ends, and the entry's sessions with it.
func (h *Holder) follow(ctx context.Context, u *uplink, channel *wire.Channel) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { channel.Close(nil) })
	defer h.setChannel(u, nil)
	h.running.Go(func() { h.beat(ctx, u, channel) })
	for first := true; ; first = false {
		packet, err := channel.Receive()
		if err == nil && first {
			h.setChannel(u, channel) // The entry has not refused us.
		}
		if err == nil {
			err = h.obey(ctx, u, channel, packet)
		}
		if err != nil {
			channel.Close(err)
			return err
		}
	}
}

func (h *Holder) setChannel(u *uplink, channel *wire.Channel) {
	h.mu.Lock()
	connected := func() (n int) {
		for _, other := range h.uplinks {
			if other.channel != nil {
				n++
			}
		}
		return n
	}
	before := connected()
	u.channel, u.reported, u.advice = channel, nil, control.Advice{}
	after, lonelySince := connected(), h.lonelySince
	if before > 0 && after == 0 {
		h.lonelySince = time.Now()
	}
	h.mu.Unlock()
	h.changed.Send()
	switch {
	case h.ctx.Err() != nil:
	case before > 0 && after == 0:
		h.Log.Warn("lost contact with every entry; will keep trying")
	case before == 0 && after > 0:
		if !lonelySince.IsZero() {
			h.Log.Info("back in contact with an entry", "after", time.Since(lonelySince).Round(time.Second))
		}
		h.Reconnected()
	}
}
