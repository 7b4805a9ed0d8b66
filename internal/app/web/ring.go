package web

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/entry"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A stage's other holders are only counted, unless a session goes through them. `peernode status` lists them all.
const maxPeersPerStage = 32

type ring struct {
	Peers []ringPeer `json:"peers"`
	// Holders counts each stage's and seat's running peers.
	Holders []int        `json:"holders"`
	Links   []ringLink   `json:"links"`
	Routes  [][]string   `json:"routes"`
	Blind   []blindState `json:"blind"`
	// Seated are the holders of seats that sessions are using.
	Seated []string `json:"seated"`
	Gap    *gap     `json:"gap,omitempty"`
}

type ringPeer struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Stage int    `json:"stage"`
	Seat  string `json:"seat,omitempty"`
	State string `json:"state"` // "serving", "waiting" or "stopped"
	Why   string `json:"why,omitempty"`
	// Local is set if the peer belongs to this process.
	Local    bool    `json:"local"`
	Speed    float64 `json:"speed"`
	Sessions int     `json:"sessions"`
}

type ringLink struct {
	ID   string `json:"id"`
	From string `json:"from"`
	To   string `json:"to"`
	// Usable means live and verified.
	Usable     bool    `json:"usable"`
	RTTSeconds float64 `json:"rtt_seconds"`
	// Rotation is known only to a link's two ends.
	Rotation *rotation `json:"rotation,omitempty"`
}

type rotation struct {
	Epoch       string  `json:"epoch"`
	Count       uint64  `json:"count"`
	NextSeconds float64 `json:"next_seconds"`
}

// A gap is why there is no route.
type gap struct {
	Stage int `json:"stage"`
	// Unlinked is set if the stage has holders, but no usable link leads to them.
	Unlinked bool   `json:"unlinked"`
	Advice   string `json:"advice,omitempty"`
}

// observed is a running peer of this process.
type observed struct {
	name   string
	status node.Status
	links  *links.Links // nil until it has its shard
	entry  *entry.Entry // nil in the other stages too
}

func observe(n *node.Node, name string) observed {
	status := n.Status()
	return observed{name: cmp.Or(name, nameOf(status.Operator, status.Peer)), status: status, links: n.Links(), entry: n.Entry()}
}

// nameOf includes the end of the ID, since an operator may run several peers.
func nameOf(operator, id string) string {
	return strings.TrimSpace(operator + " " + printable.ShortID(id))
}

func holderNames(entry node.Status) map[string]string {
	names := map[string]string{}
	for _, h := range entry.Holders {
		names[h.Peer] = nameOf(h.Operator, h.Peer)
	}
	return names
}

// A survey gathers the ring from several peers' views. A later report of a peer or a link replaces an earlier one.
type survey struct {
	peers  map[string]ringPeer
	links  map[string]ringLink
	routes [][]string
}

// describeRing starts from the holders' reports to the entries, and overrides them with the status of this process's peers.
func describeRing(m *manifest.Manifest, running []observed, stopped []ringPeer) *ring {
	s := survey{peers: map[string]ringPeer{}, links: map[string]ringLink{}, routes: [][]string{}}
	for _, o := range running {
		s.addReports(o)
	}
	for _, side := range []transform.Side{transform.In, transform.Out} { // The upstream end is the first to commit to an epoch.
		for _, o := range running {
			s.addLinks(o, side)
		}
	}
	for _, o := range running {
		s.peers[o.status.Peer] = ringPeer{
			ID: o.status.Peer, Name: o.name, Stage: o.status.Stage, State: stateOf(o.status.Why), Why: o.status.Why,
			Local: true, Speed: o.status.Speed, Sessions: o.status.Sessions,
		}
	}
	for _, p := range stopped {
		s.peers[p.ID] = p
	}
	r := s.shown(len(m.Stages), m.StagesAndSeats())
	for i, p := range r.Peers {
		if seat, ok := m.Seat(p.Stage); ok {
			r.Peers[i].Seat = seat.String()
		}
	}
	r.Blind, r.Seated, r.Gap = describeBlind(len(m.Blind), running), seatsInUse(running), findGap(running)
	return r
}

func stateOf(why string) string {
	if why == "" {
		return "serving"
	}
	return "waiting"
}

func (s *survey) addReports(o observed) {
	if o.entry == nil {
		return
	}
	for _, h := range o.status.Holders {
		s.peers[h.Peer] = ringPeer{
			ID: h.Peer, Name: nameOf(h.Operator, h.Peer), Stage: h.Stage, State: stateOf(h.Unused), Why: h.Unused, Speed: h.Speed, Sessions: h.Sessions,
		}
	}
	overview := o.entry.Overview()
	for from, links := range overview.Links {
		for _, l := range links {
			if id := l.ID.String(); l.Side == transform.Out {
				s.links[id] = ringLink{ID: id, From: from.String(), To: l.Neighbour.String(), Usable: l.Verified, RTTSeconds: l.RTT.Seconds()}
			}
		}
	}
	for _, route := range overview.Routes {
		var ids []string
		for _, hop := range route {
			ids = append(ids, hop.Peer.String())
		}
		s.routes = append(s.routes, ids)
	}
}

func (s *survey) addLinks(o observed, side transform.Side) {
	if o.links == nil {
		return
	}
	rtts := map[string]float64{}
	for _, l := range o.status.Links {
		rtts[l.ID] = l.RTTSeconds
	}
	for _, l := range o.links.View().Links {
		if l.Side != side {
			continue
		}
		id, from, to := l.ID.String(), o.status.Peer, l.Neighbour.String()
		if side == transform.In {
			from, to = to, from
		}
		s.links[id] = ringLink{
			ID: id, From: from, To: to, Usable: l.State == mesh.Live && l.Verified, RTTSeconds: rtts[id],
			Rotation: &rotation{Epoch: l.Epoch.String(), Count: l.Rotations, NextSeconds: max(time.Until(l.Rotated.Add(l.Period)), 0).Seconds()},
		}
	}
}

// shown puts everything in a steady order, and keeps the links that join a listed peer to one of the next stage.
func (s *survey) shown(stages, withSeats int) *ring {
	slices.SortFunc(s.routes, slices.Compare)
	r := &ring{Peers: []ringPeer{}, Holders: make([]int, withSeats), Links: []ringLink{}, Routes: slices.CompactFunc(s.routes, slices.Equal)}
	routed := slices.Concat(r.Routes...)
	byName := func(a, b ringPeer) int {
		return cmp.Or(a.Stage-b.Stage, cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	}
	listed := map[string]bool{}
	for _, p := range slices.SortedFunc(maps.Values(s.peers), byName) {
		if p.Local || r.Holders[p.Stage] < maxPeersPerStage || slices.Contains(routed, p.ID) {
			r.Peers, listed[p.ID] = append(r.Peers, p), true
		}
		if p.State != "stopped" {
			r.Holders[p.Stage]++
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.links)) {
		if l := s.links[id]; listed[l.From] && listed[l.To] && s.peers[l.To].Stage == (s.peers[l.From].Stage+1)%stages {
			r.Links = append(r.Links, l)
		}
	}
	return r
}

// findGap returns nil if any entry has a route, since a client tries them all.
func findGap(running []observed) *gap {
	found := &gap{Stage: 0}
	for _, o := range running {
		if o.entry == nil {
			continue
		}
		_, err := o.entry.Ring()
		missing, ok := errors.AsType[*routing.Gap](err)
		if !ok {
			return nil
		}
		found = &gap{Stage: missing.Stage, Unlinked: missing.Unlinked, Advice: printable.Line(err.Error())}
	}
	return found
}
