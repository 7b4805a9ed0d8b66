package metrics

import (
	"cmp"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// peerCollector turns statuses into series. No label holds anything that another peer chose, so strangers cannot add series.
type peerCollector struct {
	peers func() map[string]node.Status

	mu        sync.Mutex
	rotations map[string]rotationCount
}

// A rotationCount never falls, though links come and go.
type rotationCount struct {
	total uint64
	seen  map[string]uint64
}

func (c rotationCount) after(links []node.LinkStatus) rotationCount {
	next := rotationCount{total: c.total, seen: map[string]uint64{}}
	for _, link := range links {
		key := link.Side + link.ID
		next.total += link.Rotations - min(c.seen[key], link.Rotations)
		next.seen[key] = link.Rotations
	}
	return next
}

// Describe sends nothing, which lets the series vary with the peers' roles.
func (*peerCollector) Describe(chan<- *prometheus.Desc) {}

func (c *peerCollector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rotations := map[string]rotationCount{}
	for name, s := range c.peers() {
		rotations[name] = c.rotations[name].after(s.Links)
		w := series{out, name}
		w.peer(s)
		if s.Seat == "" && s.Stages != 1 { // The others never have a link, and a count of no rotations would raise an alert.
			w.links(s.Links, rotations[name].total)
		}
		if s.Audits != nil {
			w.entry(s)
		}
	}
	c.rotations = rotations
}

// series writes one peer's metrics. Labels come as name, value, name, value.
type series struct {
	out  chan<- prometheus.Metric
	name string
}

func (w series) write(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	names, values := []string{"peer"}, []string{w.name}
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, labels[i+1])
	}
	desc := prometheus.NewDesc("gimbal_"+name, help, names, nil)
	metric, err := prometheus.NewConstMetric(desc, kind, value, values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	w.out <- metric
}

func (w series) gauge(name, help string, value float64, labels ...string) {
	w.write(prometheus.GaugeValue, name, help, value, labels)
}

func (w series) counter(name, help string, value float64, labels ...string) {
	w.write(prometheus.CounterValue, name+"_total", help, value, labels)
}

func one(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

func (w series) peer(s node.Status) {
	w.gauge("peer_info", "What the peer holds, and how others reach it.", 1,
		"model", s.Model, "model_cid", s.ModelCID, "stage", cmp.Or(s.Seat, strconv.Itoa(s.Stage)), "reach", s.Reach)
	w.gauge("serving", "1 if the peer is serving; /healthz says why not.", one(s.Serving))
	w.gauge("warnings", "Warnings that `peernode status` shows.", float64(len(s.Warnings)))
	w.gauge("sessions", "Sessions in progress.", float64(s.Sessions))
	w.gauge("speed_tokens_per_second", "This stage's speed for one session.", s.Speed)
	w.gauge("entries", "Entries in contact, besides this peer.", float64(len(s.Entries)))
	w.gauge("cache_capacity_tokens", "Tokens for which the stage's caches have memory.", float64(s.CacheTokens))
	w.gauge("cache_used_tokens", "Tokens of cache that sessions have reserved.", float64(s.CacheTokensUsed))
	w.counter("tokens", "Tokens served to those who pay this peer, in the life of its folder.", float64(s.Tokens))
	w.counter("earned_credits", "Credits in the receipts that others have signed for this peer.", float64(s.Earned))
	if r := s.Rounds; r.Has || r.CatchingUp {
		const help = "Bytes of changes and checkpoints that have passed between this peer and its stage's other holders."
		w.gauge("training_round", "The round of this peer's checkpoint.", float64(r.Round))
		w.counter("training_bytes", help, float64(r.Sent), "direction", "sent")
		w.counter("training_bytes", help, float64(r.Received), "direction", "received")
	}
	if !s.LeaseEnds.IsZero() {
		w.gauge("lease_end_timestamp_seconds", "When the peer's lease ends, unless an entry renews it.", float64(s.LeaseEnds.Unix()))
	}
}

func (w series) links(links []node.LinkStatus, rotations uint64) {
	w.counter("rotations", "Rotations of this peer's links. Both ends count each.", float64(rotations))
	for _, side := range []transform.Side{transform.In, transform.Out} {
		states := map[string]float64{string(mesh.Joining): 0, string(mesh.Live): 0, string(mesh.Frozen): 0, string(mesh.Dead): 0, string(mesh.Stale): 0}
		var usable, roundTrip float64
		for _, link := range links {
			if link.Side != string(side) {
				continue
			}
			states[link.State]++
			if link.State == string(mesh.Live) {
				usable, roundTrip = usable+one(link.Verified), max(roundTrip, link.RTTSeconds)
			}
		}
		for state, count := range states {
			w.gauge("links", "Links, by side and state.", count, "side", string(side), "state", state)
		}
		w.gauge("links_usable", "Links that are live and verified.", usable, "side", string(side))
		w.gauge("link_round_trip_max_seconds", "The longest round trip of a live link.", roundTrip, "side", string(side))
	}
}

func (w series) entry(s node.Status) {
	for stage := 1; stage < s.Stages+len(s.Seats); stage++ {
		label := strconv.Itoa(stage)
		if stage >= s.Stages {
			label = s.Seats[stage-s.Stages]
		}
		var used, unused float64
		for _, h := range s.Holders {
			if h.Stage == stage {
				used, unused = used+one(h.Unused == ""), unused+one(h.Unused != "")
			}
		}
		const help = "Holders that report to this entry, by stage and by whether it routes through them."
		w.gauge("holders", help, used, "stage", label, "state", "used")
		w.gauge("holders", help, unused, "stage", label, "state", "unused")
	}
	w.counter("spent_credits", "Credits in the receipts that this entry has signed for holders.", float64(s.Spent))
	w.counter("failovers", "Routes that have failed under a session.", float64(s.Failovers))
	a := s.Audits
	w.counter("audits", "Audits that this entry has run.", float64(a.Audits))
	w.counter("audit_disagreements", "Times that routes returned different states.", float64(a.Disagreements))
	const tokensHelp = "Tokens that this entry has sent round the ring, counted when their session ends."
	w.counter("ring_tokens", tokensHelp, float64(a.Traffic), "purpose", "client")
	w.counter("ring_tokens", tokensHelp, float64(a.Tokens), "purpose", "audit")
	const isolatedHelp = "Holders and links that audits have isolated."
	w.gauge("isolated", isolatedHelp, float64(a.IsolatedHolders), "kind", "holder")
	w.gauge("isolated", isolatedHelp, float64(a.IsolatedLinks), "kind", "link")
}
