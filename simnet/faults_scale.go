package simnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gimbal/gimbal/simnet/internal/crowd"
)

const (
	minScalePeers, maxWholeNodes, maxScalePeers = 3, 200, 2000
	// A new holder repeats its record quickly for about this long.
	scaleSettle = 2 * time.Minute
)

// ScaleOptions describes a run of Scale.
type ScaleOptions struct {
	Peers int
	// Duration is how long to measure. Zero means ten minutes, in which every timer but the rarest fires.
	Duration time.Duration
	Progress func(step string, done, total int64)
}

// A ScaleLoad is what one peer does in a minute. Bytes count both directions. What was not measured is zero.
type ScaleLoad struct {
	DHTBytes float64 `json:"dht_bytes"`
	// ReportBytes is link reports, advice, leases and their channel's pings.
	ReportBytes float64 `json:"report_bytes"`
	LinkBytes   float64 `json:"link_bytes"`
	OtherBytes  float64 `json:"other_bytes"`
	// UDPBytes is all of those and QUIC's own.
	UDPBytes  float64 `json:"udp_bytes"`
	Rotations float64 `json:"rotations"`
}

// A ScaleReport is the steady cost of an idle swarm with three stages and one entry.
type ScaleReport struct {
	Peers int `json:"peers"`
	// WholeNodes is false above 200 peers. The DHT and the links then each run alone, the links with a real model's
	// width, and the reports are not measured.
	WholeNodes bool `json:"whole_nodes"`
	// Holder is the mean of the peers that are not the entry, and Busiest their highest of each figure.
	Holder  ScaleLoad `json:"holder"`
	Busiest ScaleLoad `json:"busiest"`
	Entry   ScaleLoad `json:"entry"`
}

// Scale measures what a swarm of one size costs its peers, in real time.
func Scale(ctx context.Context, o ScaleOptions) (ScaleReport, error) {
	if o.Peers < minScalePeers || o.Peers > maxScalePeers {
		return ScaleReport{}, fmt.Errorf("a swarm has from %d to %d peers, not %d", minScalePeers, maxScalePeers, o.Peers)
	}
	if o.Duration < 0 {
		return ScaleReport{}, errors.New("the duration must be positive")
	}
	window := cmp.Or(o.Duration, 10*time.Minute)
	survey := crowd.Survey{Peers: o.Peers, Settle: min(scaleSettle, window), Window: window, Progress: orSilent(o.Progress)}
	measure := survey.WholeNodes
	if o.Peers > maxWholeNodes {
		measure = survey.ProtocolsAlone
	}
	loads, err := measure(ctx)
	public := func(l crowd.Load) ScaleLoad {
		return ScaleLoad{DHTBytes: l.DHT, ReportBytes: l.Reports, LinkBytes: l.Links, OtherBytes: l.Other, UDPBytes: l.Datagrams, Rotations: l.Rotations}
	}
	return ScaleReport{
		Peers: o.Peers, WholeNodes: o.Peers <= maxWholeNodes,
		Holder: public(loads.Holder), Busiest: public(loads.Busiest), Entry: public(loads.Entry),
	}, err
}
