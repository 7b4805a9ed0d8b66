package links

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A foundingLink is what an upstream founder tells the next stage's. Its body is the first epoch's key. No port is ever sent.
type foundingLink struct {
	wire.Body
	Link  transform.LinkID  `json:"link"`
	Epoch transform.EpochID `json:"epoch"`
}

var foundCall = wire.Call[foundingLink, struct{}]{
	Protocol: wire.ID("found"), MaxRequest: 1 << 10, MaxReply: 1 << 10, Timeout: 10 * time.Minute, Rate: wire.Rate{PerSecond: 20, Burst: 40}, MaxAtOnce: 2,
}

// A founding makes a founder's one founding link on each side, with the founder of the stage there. A second would have
// another bridge, and would let its neighbour put a stage of its own beside this one.
type founding struct {
	*Links
	mu sync.Mutex
	// open lists the sides that have yet to get theirs. The folder lists them too, so that losing the file opens none.
	open []transform.Side
}

// openSides comes before the folder has a place for links, which is how it knows a founder's first start.
func openSides(c Config) (open []transform.Side, err error) {
	if c.Approvals.IsFounder() && !c.Dir.Has(folder.Links) && !c.Dir.Has(folder.Founding) {
		open = []transform.Side{transform.In, transform.Out}
		return open, c.Dir.Write(folder.Founding, open)
	}
	return folder.ReadOrSetAside(c.Dir, folder.Founding, func([]transform.Side) error { return nil })
}

func (l *Links) startFounding(open []transform.Side) {
	f := &founding{Links: l, open: open}
	foundCall.Serve(l.Host, func(_ context.Context, from peer.ID) error {
		if founder, _ := l.Approvals.Founder(f.stageOn(transform.In)); from != founder {
			return wire.Refuse(wire.Denied, "only the founder of the stage before makes a founding link")
		}
		return nil
	}, func(_ context.Context, from peer.ID, link foundingLink) (struct{}, error) {
		defer clear(link.Bytes)
		return struct{}{}, f.adopt(transform.In, from, link)
	})
	if slices.Contains(open, transform.Out) {
		l.running.Go(f.offer)
	}
}

func (f *founding) stageOn(side transform.Side) int {
	stages := len(f.Self.Manifest.Stages)
	if side == transform.In {
		return (f.Self.Stage + stages - 1) % stages
	}
	return (f.Self.Stage + 1) % stages
}

// offer goes on until both ends have the link.
func (f *founding) offer() {
	retry, founded := backoff.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}, backoff.NewNudge()
	f.Approvals.Watch(founded.Send)
	for ok := true; ok; ok = backoff.Sleep(f.ctx, retry.Next(), founded) {
		next, known := f.Approvals.Founder(f.stageOn(transform.Out))
		if !known {
			retry.Reset()
			backoff.Sleep(f.ctx, time.Hour, founded)
		} else if err := f.offerTo(next); err != nil {
			f.Log.Debug("cannot make the founding link yet", "error", err)
		} else {
			return
		}
	}
}

func (f *founding) offerTo(next peer.ID) error {
	key, err := f.Self.Key.Raw()
	if err != nil {
		return err
	}
	// It is derived, so that a founder that has restarted offers the link that the other end may already have.
	var link foundingLink
	derived, err := hkdf.Key(sha256.New, key, f.Self.Manifest.CID.Bytes(), "gimbal/link/1/founding", len(link.Link)+len(link.Epoch)+len(transform.Secret{}))
	if err != nil {
		return err
	}
	defer clear(derived)
	rest := derived[copy(link.Link[:], derived):]
	link.Bytes = rest[copy(link.Epoch[:], rest):]
	if _, err := f.Members.Greet(f.ctx, next); err != nil {
		return err
	}
	if _, err := foundCall.Do(f.ctx, f.Host, next, link); err != nil {
		return err
	}
	return f.adopt(transform.Out, next, link)
}

// adopt draws this end's port, and closes the side for good.
func (f *founding) adopt(side transform.Side, neighbour peer.ID, link foundingLink) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var held []mesh.LinkInfo
	if !f.wait(func() { held = f.mesh.Links() }) {
		return errStopping
	}
	first := transform.Epoch{ID: link.Epoch}
	switch {
	case slices.ContainsFunc(held, func(l mesh.LinkInfo) bool { return l.ID == link.Link && l.Side == side }):
	case !slices.Contains(f.open, side) || slices.ContainsFunc(held, func(l mesh.LinkInfo) bool { return l.Side == side }):
		return wire.Refuse(wire.Denied, "this peer makes no further founding link")
	case len(link.Bytes) != len(first.Key) || slices.ContainsFunc(held, func(l mesh.LinkInfo) bool { return l.ID == link.Link }):
		return wire.Refuse(wire.Invalid, "the founding link is malformed")
	default:
		copy(first.Key[:], link.Bytes)
		end, err := transform.FoundEnd(link.Link, side, first, f.width, rand.Reader)
		if err == nil {
			err = f.adoptRecord(mesh.Record{End: end, Neighbour: neighbour})
		}
		if err != nil {
			return f.hide(err)
		}
	}
	f.open = slices.DeleteFunc(f.open, func(other transform.Side) bool { return other == side })
	return f.hide(f.Dir.Write(folder.Founding, f.open))
}

// hide keeps our paths from the other end.
func (f *founding) hide(err error) error {
	if err == nil || errors.Is(err, errStopping) {
		return err
	}
	f.Log.Warn("cannot save a founding link", "error", err)
	return wire.Refuse(wire.Unavailable, "this peer cannot write to its disk")
}
