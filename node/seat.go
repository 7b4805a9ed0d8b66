package node

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/node/seat"
	"github.com/gimbal/gimbal/node/shares"
)

// Besides its share, a seat's holder has only its connections and the products on their way.
const seatOverheadBytes = 100 << 20

// Memory is what a holder of a stage or a seat takes, in bytes: the least that it can run in, and the most that it uses when it is given no limit.
func Memory(m *manifest.Manifest, number int) (least, unlimited int64) {
	if m.InRing(number) {
		return stage.Memory(m.ShardSpec(number))
	}
	layout, err := blind.NewLayout(m.Config, m.Held(number).Layers)
	if err != nil { // The peer says so as it starts.
		return seatOverheadBytes, seatOverheadBytes
	}
	// During a refresh there are two shares. They are mapped files, so the system can drop the one that is not in use.
	return layout.Bytes() + seatOverheadBytes, 2*layout.Bytes() + seatOverheadBytes
}

// checkFit says why this machine, as it is configured, cannot hold a stage or a seat.
func (c *Config) checkFit(m *manifest.Manifest, number int) error {
	if c.Device == deviceGPU && len(m.Blind) > 0 && (number == 0 || !m.InRing(number)) {
		return fmt.Errorf("%s works on blind layers, which a GPU cannot run; leave out --device gpu", m.StageName(number))
	}
	if m.InRing(number) {
		_, err := stage.CacheTokens(m.ShardSpec(number), c.Memory)
		return err
	}
	if least, _ := Memory(m, number); c.Memory > 0 && c.Memory < least {
		return fmt.Errorf("%s needs about %s of memory, and --memory allows %s; raise it, or run the peer on a machine with more",
			m.StageName(number), printable.Size(least), printable.Size(c.Memory))
	}
	return nil
}

// A heldSeat is what a seat's holder has in place of a stage and links.
type heldSeat struct {
	*seat.Server
	shares      *shares.Holder
	closeShares func()
}

// HasShare implements holder.Seat.
func (s *heldSeat) HasShare() bool { return s.shares.Status().Record != nil }

// whyNoShare is for a holder that has an entry and a lease.
func (s *heldSeat) whyNoShare() (why string, passing bool) {
	switch status := s.shares.Status(); {
	case status.Fetching:
		return "it is fetching its share", true
	case status.Trouble != nil:
		return "it has no share, and keeps trying to get one: " + printable.Line(status.Trouble.Error()), false
	case time.Since(status.Started) < joinPatience:
		return "the seats are refreshing their shares before it gets one", true
	}
	return "it gets a share once the seats have refreshed theirs, which can wait for another holder or for the disk budget; " + tellPublisher, false
}

// Close ends its lines, and lets go of its shares. It may be called twice.
func (s *heldSeat) Close() {
	s.Server.Close()
	s.closeShares()
}

// openSeat is openStage for a seat's holder.
func (n *Node) openSeat(r *revision.Revision) (*heldSeat, error) {
	layout, err := blind.NewLayout(r.Config, n.self.Held().Layers)
	if err != nil {
		return nil, err
	}
	s := &heldSeat{}
	var opened, advertised atomic.Bool
	changed := func() {
		n.holder.NoteChange()
		if opened.Load() && s.HasShare() && !advertised.Swap(true) { // A joiner has no record until it has a share.
			n.directory.Refresh()
		}
	}
	s.shares, err = shares.StartHolder(shares.HolderConfig{
		Dir: n.dir.OfWeights(r.Weights), Weights: string(r.Weights), Self: n.self, Layout: layout,
		Host: n.host, Members: n.members, Log: n.config.Log, Progress: n.config.Progress, Changed: changed,
		SkipRefresh: n.config.Hooks.SkipRefresh,
	})
	if err != nil {
		return nil, err
	}
	opened.Store(true)
	s.closeShares = sync.OnceFunc(s.shares.Close)
	s.Server = seat.Serve(seat.ServerConfig{
		Host: n.host, Members: n.members, Layout: layout, Weights: r.Weights, Pool: n.pool, Lend: s.shares.Lend, Wrap: n.config.Hooks.WrapProduct,
		Earn: func(entry peer.ID, tokens int, price uint64) error {
			return n.holder.EarnAtSeat(entry, r.Weights, price, tokens)
		},
	})
	return s, nil
}

func (n *Node) drainSeat(ctx context.Context) {
	for _, w := range n.loadedWeights() {
		if s := w.seat.Load(); s != nil {
			s.AwaitQuiet(ctx)
		}
	}
}

// seatName is empty for a stage of the ring.
func seatName(m *manifest.Manifest, number int) string {
	if held, ok := m.Seat(number); ok {
		return held.String()
	}
	return ""
}
