package linkfaults

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/gimbal/gimbal/transform/mesh"
)

// The swarm that Scale measures has three stages, one entry and default settings.
const (
	// scaleWidth is the width for which bytes and the rotation budget are reckoned: SmolLM2-135M's.
	scaleWidth = 576
	// scaleWork makes a tiny link take as much of the budget as the disk writes of a link of scaleWidth.
	scaleWork = 334 * time.Millisecond
	joinTime  = 10 * time.Minute
	maxPeers  = 2000
)

// Load is what the link protocol costs one peer. All but Links are for a minute, and
// count both directions.
type Load struct {
	Links     float64 `json:"links"`
	Messages  float64 `json:"messages"`
	Bytes     float64 `json:"bytes"`
	Rotations float64 `json:"rotations"`
}

// A ScaleReport describes a swarm that has finished joining.
type ScaleReport struct {
	Peers int `json:"peers"`
	// OnCycle counts the peers through which the entry can route.
	OnCycle int `json:"on_cycle"`
	// Holder is the mean over the other peers, and Busiest the highest of each figure among them.
	Holder  Load `json:"holder"`
	Busiest Load `json:"busiest"`
	Entry   Load `json:"entry"`
	// EntryPeriod is the time between the rotations of one of the entry's links.
	EntryPeriod time.Duration `json:"entry_period_ns"`
}

// Scale measures the steady cost of links in a swarm of the given size, with no faults. The peers
// join over ten simulated minutes, and are measured for at least one period of the entry's links.
// A thousand peers take a few minutes.
func Scale(peers int) (ScaleReport, error) {
	if peers < 3 || peers > maxPeers {
		return ScaleReport{}, fmt.Errorf("a swarm has 3 to %d peers, not %d", maxPeers, peers)
	}
	w := newWorld(uint64(peers), nil)
	w.stages = 3
	w.rates.compute, w.rates.computeJitter = scaleWork, 0
	w.found()
	for i := range peers - w.stages {
		w.after(w.upTo(joinTime), func() { w.join(1 + i%2) })
	}
	w.every(time.Minute, w.announce)
	w.runFor(2 * joinTime)

	entry := w.members[0]
	report := ScaleReport{Peers: peers}
	for _, l := range entry.original.mesh.Links() {
		report.EntryPeriod = max(report.EntryPeriod, l.Period)
	}
	loads := w.measure(max(report.EntryPeriod, joinTime))
	report.Entry = *loads[entry]
	for _, m := range w.members[1:] {
		for i, figure := range loads[m].figures() {
			*report.Holder.figures()[i] += *figure / float64(peers-1)
			*report.Busiest.figures()[i] = max(*report.Busiest.figures()[i], *figure)
		}
	}
	on, _ := w.ringFrom(entry).Cycles()
	for _, yes := range on {
		if yes {
			report.OnCycle++
		}
	}
	return report, w.err
}

func (l *Load) figures() [4]*float64 {
	return [4]*float64{&l.Links, &l.Messages, &l.Bytes, &l.Rotations}
}

func (w *world) measure(window time.Duration) map[*member]*Load {
	loads := map[*member]*Load{}
	for _, m := range w.members {
		loads[m], m.rotations = &Load{}, 0
	}
	w.meter = func(from, to *member, msg mesh.Message) {
		head, err := json.Marshal(msg)
		w.must(err)
		size := len(head) + len(msg.Body)*scaleWidth/width
		if msg.Kind == mesh.KindHandOver {
			size = len(head) + mesh.MaxBody(scaleWidth, true)
		}
		for _, load := range []*Load{loads[from], loads[to]} {
			load.Messages += 1 / window.Minutes()
			load.Bytes += float64(size) / window.Minutes()
		}
	}
	w.runFor(window)
	for _, m := range w.members {
		loads[m].Links = float64(len(m.report().Links))
		loads[m].Rotations = float64(m.rotations) / window.Minutes()
	}
	return loads
}
