package faults

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/simnet/faults/linkfaults"
	"github.com/gimbal/gimbal/simnet/faults/simquic"
)

// A Load is what one peer does in a minute. Bytes count both directions. What was not measured is zero.
type Load struct {
	DHTBytes float64 `json:"dht_bytes"`
	// ReportBytes is link reports, advice, leases and their channel's pings.
	ReportBytes float64 `json:"report_bytes"`
	LinkBytes   float64 `json:"link_bytes"`
	OtherBytes  float64 `json:"other_bytes"`
	// UDPBytes is all of those and QUIC's own.
	UDPBytes  float64 `json:"udp_bytes"`
	Rotations float64 `json:"rotations"`
}

func (l *Load) figures() []*float64 {
	return []*float64{&l.DHTBytes, &l.ReportBytes, &l.LinkBytes, &l.OtherBytes, &l.UDPBytes, &l.Rotations}
}

// swarmLoads is a swarm's steady cost. Holder is the mean of those that are not the entry, and Busiest their highest of each figure.
type swarmLoads struct{ Holder, Busiest, Entry Load }

func loadOf(bytes map[protocol.ID]int64, window time.Duration) (l Load) {
	for id, count := range bytes {
		figure := &l.OtherBytes
		switch {
		case id == simquic.Datagrams:
			figure = &l.UDPBytes
		case id == control.Line().Protocol:
			figure = &l.ReportBytes
		case strings.Contains(string(id), "/kad/"):
			figure = &l.DHTBytes
		case strings.HasPrefix(string(id), "/gimbal/link/"):
			figure = &l.LinkBytes
		}
		*figure += float64(count) / window.Minutes()
	}
	return l
}

// summarise takes the entry's load first.
func summarise(loads []Load) swarmLoads {
	s, holders := swarmLoads{Entry: loads[0]}, loads[1:]
	for _, l := range holders {
		for i, figure := range l.figures() {
			*s.Holder.figures()[i] += *figure / float64(len(holders))
			*s.Busiest.figures()[i] = max(*s.Busiest.figures()[i], *figure)
		}
	}
	return s
}

// A trafficSurvey measures a swarm of three stages with one entry, no clients and default settings.
type trafficSurvey struct {
	Peers int
	// Settle passes between the last join and the Window that is measured.
	Settle, Window time.Duration
	Progress       progressFunc
}

func (s trafficSurvey) wait(ctx context.Context, step string, d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end) && backoff.Sleep(ctx, min(time.Second, time.Until(end)), nil); {
		s.Progress(step, int64(min(d, d-time.Until(end)).Seconds()), int64(d.Seconds()))
	}
	return ctx.Err()
}

// wholeNodes measures every protocol.
func (s trafficSurvey) wholeNodes(ctx context.Context) (_ swarmLoads, err error) {
	c, err := startCluster(ctx, s.Peers, 1, 1, slog.New(slog.DiscardHandler), s.Progress)
	if err != nil {
		return swarmLoads{}, err
	}
	defer c.closeInto(&err)
	if err := s.wait(ctx, "settling", s.Settle); err != nil {
		return swarmLoads{}, err
	}
	peers, before := c.Peers(), c.statuses()
	for _, p := range peers {
		c.machine(p.Name).Take()
	}
	if err := s.wait(ctx, "measuring", s.Window); err != nil {
		return swarmLoads{}, err
	}
	loads := make([]Load, len(peers))
	for i, p := range peers {
		loads[i] = loadOf(c.machine(p.Name).Take(), s.Window)
		loads[i].Rotations = (rotations(p.Status()) - rotations(before[p.ID])) / s.Window.Minutes()
	}
	return summarise(loads), nil
}

// protocolsAlone measures the DHT, and then the links on a simulated clock.
func (s trafficSurvey) protocolsAlone(ctx context.Context) (swarmLoads, error) {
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
		load.LinkBytes, load.Rotations = cost.Bytes, cost.Rotations
	}
	return loads, err
}

func rotations(status node.Status) (sum float64) {
	for _, link := range status.Links {
		sum += float64(link.Rotations)
	}
	return sum
}
