package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	minScalePeers, maxWholeNodes, maxScalePeers = 3, 200, 2000
	// A new holder repeats its record quickly for about this long.
	scaleSettle = 2 * time.Minute
)

// ScaleOptions describes a run of MeasureScale.
type ScaleOptions struct {
	Peers int
	// Duration is how long to measure. Zero means ten minutes, in which every timer but the rarest fires.
	Duration time.Duration
	Progress func(step string, done, total int64)
}

// A ScaleReport is the steady cost of an idle swarm with three stages and one entry.
type ScaleReport struct {
	Peers int `json:"peers"`
	// WholeNodes is false above 200 peers. The DHT and the links then each run alone, the links with a real model's
	// width, and the reports are not measured.
	WholeNodes bool `json:"whole_nodes"`
	// Holder is the mean of the peers that are not the entry, and Busiest their highest of each figure.
	Holder  Load `json:"holder"`
	Busiest Load `json:"busiest"`
	Entry   Load `json:"entry"`
}

// MeasureScale measures what a swarm of one size costs its peers, in real time.
func MeasureScale(ctx context.Context, o ScaleOptions) (ScaleReport, error) {
	if o.Peers < minScalePeers || o.Peers > maxScalePeers {
		return ScaleReport{}, fmt.Errorf("a swarm has from %d to %d peers, not %d", minScalePeers, maxScalePeers, o.Peers)
	}
	if o.Duration < 0 {
		return ScaleReport{}, errors.New("the duration must be positive")
	}
	window := cmp.Or(o.Duration, 10*time.Minute)
	survey := trafficSurvey{Peers: o.Peers, Settle: min(scaleSettle, window), Window: window, Progress: orSilent(o.Progress)}
	measure := survey.wholeNodes
	if o.Peers > maxWholeNodes {
		measure = survey.protocolsAlone
	}
	loads, err := measure(ctx)
	return ScaleReport{
		Peers: o.Peers, WholeNodes: o.Peers <= maxWholeNodes,
		Holder: loads.Holder, Busiest: loads.Busiest, Entry: loads.Entry,
	}, err
}
