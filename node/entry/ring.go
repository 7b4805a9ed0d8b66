package entry

import (
	"slices"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/routing"
)

// A need is what a session asks of its holders. Every holder meets the zero one.
type need struct {
	version cid.Cid
	trains  bool
}

func (n need) isMetBy(report control.Report) bool {
	return (!n.trains || report.Trains) && (!n.version.Defined() || slices.Contains(report.Versions, n.version))
}

// unusable says why a holder can have no sessions, whatever its links.
func (e *Entry) unusable(h holder) string {
	switch {
	case !e.members.Leased(h.ID):
		return "it has no current lease"
	case e.isolation.hasHolder(h.ID):
		return isolatedReason
	case !h.report.Ready:
		return "it is downloading its shard, or draining"
	}
	return ""
}

// ring joins up the usable holders that meet a need. weigh, which may be nil, can add to a holder's penalty or leave it out.
func (e *Entry) ring(n need, weigh func(*routing.Holder) bool) *routing.Ring {
	self, usable := e.usable(n, weigh)
	return routing.NewRing(self, len(e.self.Manifest.Stages), usable)
}

func (e *Entry) usable(n need, weigh func(*routing.Holder) bool) (self routing.Holder, usable []routing.Holder) {
	_, isolatedLinks := e.isolation.counts()
	for _, h := range e.holders.snapshot() {
		candidate := routing.Holder{
			ID: h.ID, Stage: h.Stage, Speed: h.report.Speed, Sessions: h.sessions, Links: h.report.Links, Penalty: e.suspicion.penalty(h.ID, time.Now()),
		}
		if e.unusable(h) != "" || !n.isMetBy(h.report) || weigh != nil && !weigh(&candidate) {
			continue
		}
		if isolatedLinks > 0 {
			candidate.Links = slices.DeleteFunc(slices.Clone(candidate.Links), func(l routing.Link) bool { return e.isolation.hasLink(l.ID) })
		}
		usable = append(usable, candidate)
	}
	return routing.Holder{ID: e.self.ID, Speed: e.stage.Capacity().Speed, Links: e.links.Report()}, usable
}
