package node

import (
	"context"
	"fmt"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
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
	shares *shares.Holder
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
	}
	return "it is waiting for an entry to refresh the shares, and then to give it one; `peernode status` on the entry says what that waits for", false
}

// serveSeat is serve for a seat's holder.
func (n *Node) serveSeat(_ manifest.Seat, pool *engine.Pool) error {
	layout, err := blind.NewLayout(n.self.Manifest.Config, n.self.Held().Layers)
	if err != nil {
		return err
	}
	s := &heldSeat{}
	s.shares, err = shares.StartHolder(shares.HolderConfig{
		Dir: n.dir, Self: n.self, Layout: layout, Host: n.host, Members: n.members, Log: n.config.Log, Progress: n.config.Progress, Changed: n.holder.NoteChange,
	})
	if err != nil {
		return err
	}
	n.opened.PushFunc(s.shares.Close)
	s.Server = seat.Serve(seat.ServerConfig{
		Host: n.host, Members: n.members, Layout: layout, Pool: pool, Lend: s.shares.Lend, Earn: n.holder.Earn, Wrap: n.config.Hooks.WrapProduct,
	})
	n.opened.PushFunc(s.Close)
	n.holder.ServeSeat(s)
	n.mu.Lock()
	n.serving = serving{seat: s, device: "CPU"}
	n.mu.Unlock()
	n.directory.Refresh()
	return nil
}

func (n *Node) drainSeat(ctx context.Context) {
	if s := n.parts().seat; s != nil {
		s.AwaitQuiet(ctx)
	}
}

// seatName is empty for a stage of the ring.
func seatName(m *manifest.Manifest, number int) string {
	if held, ok := m.Seat(number); ok {
		return held.String()
	}
	return ""
}
