package crowd

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/simnet/internal/linkfaults"
	"github.com/gimbal/gimbal/simnet/internal/simquic"
)

// A Load is what one peer does in a minute. Bytes count both directions.
type Load struct {
	DHT, Reports, Links, Other float64
	// Datagrams is all of those and QUIC's own bytes.
	Datagrams float64
	Rotations float64
}

func (l *Load) figures() []*float64 {
	return []*float64{&l.DHT, &l.Reports, &l.Links, &l.Other, &l.Datagrams, &l.Rotations}
}

// Loads is a swarm's steady cost. Holder is the mean of those that are not the entry, and Busiest their highest of each figure.
type Loads struct{ Holder, Busiest, Entry Load }

func loadOf(bytes map[protocol.ID]int64, window time.Duration) (l Load) {
	for id, count := range bytes {
		figure := &l.Other
		switch {
		case id == simquic.Datagrams:
			figure = &l.Datagrams
		case id == control.Line().Protocol:
			figure = &l.Reports
		case strings.Contains(string(id), "/kad/"):
			figure = &l.DHT
		case strings.HasPrefix(string(id), "/gimbal/link/"):
			figure = &l.Links
		}
		*figure += float64(count) / window.Minutes()
	}
	return l
}

// summarise takes the entry's load first.
func summarise(loads []Load) Loads {
	s, holders := Loads{Entry: loads[0]}, loads[1:]
	for _, l := range holders {
		for i, figure := range l.figures() {
			*s.Holder.figures()[i] += *figure / float64(len(holders))
			*s.Busiest.figures()[i] = max(*s.Busiest.figures()[i], *figure)
		}
	}
	return s
}

// A Survey measures a swarm of three stages with one entry, no clients and default settings.
type Survey struct {
	Peers int
	// Settle passes between the last join and the Window that is measured.
	Settle, Window time.Duration
	Progress       Progress
}

func (s Survey) pass(ctx context.Context, step string, d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end) && backoff.Sleep(ctx, min(time.Second, time.Until(end)), nil); {
		s.Progress(step, int64(min(d, d-time.Until(end)).Seconds()), int64(d.Seconds()))
	}
	return ctx.Err()
}

// WholeNodes measures every protocol.
func (s Survey) WholeNodes(ctx context.Context) (_ Loads, err error) {
	c, err := gather(ctx, s.Peers, 1, 1, slog.New(slog.DiscardHandler), s.Progress)
	if err != nil {
		return Loads{}, err
	}
	defer c.closeInto(&err)
	if err := s.pass(ctx, "settling", s.Settle); err != nil {
		return Loads{}, err
	}
	peers, before := c.Peers(), c.statuses()
	for _, p := range peers {
		c.machine(p.Name).Take()
	}
	if err := s.pass(ctx, "measuring", s.Window); err != nil {
		return Loads{}, err
	}
	loads := make([]Load, len(peers))
	for i, p := range peers {
		loads[i] = loadOf(c.machine(p.Name).Take(), s.Window)
		loads[i].Rotations = (rotations(p.Status()) - rotations(before[p.ID])) / s.Window.Minutes()
	}
	return summarise(loads), nil
}

// ProtocolsAlone measures the DHT, and then the links on a simulated clock.
func (s Survey) ProtocolsAlone(ctx context.Context) (Loads, error) {
	loads, err := s.dhtAlone(ctx)
	if err != nil {
		return loads, err
	}
	s.Progress("simulating links", 0, 1)
	var links linkfaults.ScaleReport
	simulated := make(chan error, 1)
	go func() { // It cannot be interrupted, and takes minutes.
		var err error
		links, err = linkfaults.Scale(s.Peers)
		simulated <- err
	}()
	select {
	case err = <-simulated:
	case <-ctx.Done():
		return loads, ctx.Err()
	}
	s.Progress("simulating links", 1, 1)
	for load, cost := range map[*Load]linkfaults.Load{&loads.Holder: links.Holder, &loads.Busiest: links.Busiest, &loads.Entry: links.Entry} {
		load.Links, load.Rotations = cost.Bytes, cost.Rotations
	}
	return loads, err
}

func rotations(status node.Status) (sum float64) {
	for _, link := range status.Links {
		sum += float64(link.Rotations)
	}
	return sum
}
