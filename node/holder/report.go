package holder

import (
	"cmp"
	"slices"

	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/routing"
)

// NoteChange has the holder report again now, as when a seat has got its share.
func (h *Holder) NoteChange() { h.changed.Send() }

// SetPhase tells the entries why the holder is not ready yet.
func (h *Holder) SetPhase(phase control.Phase) {
	h.mu.Lock()
	changed := h.phase != phase
	h.phase = phase
	h.mu.Unlock()
	if changed {
		h.changed.Send()
	}
}

func (h *Holder) report() {
	h.mu.Lock()
	defer h.mu.Unlock()
	report := h.describe()
	if h.draining {
		report.Phase = control.Draining
	}
	for _, u := range h.uplinks {
		report.Others = h.sessions - len(u.sessions)
		if u.channel != nil && (u.reported == nil || differs(*u.reported, report)) {
			u.reported = new(report)
			u.channel.Send(control.KindReport, report)
		}
	}
}

// describe runs under mu.
func (h *Holder) describe() control.Report {
	report := control.Report{Phase: h.phase}
	if h.links != nil {
		report.Links, report.Pins = h.links.Report(), h.links.View().Pins
	}
	for _, l := range h.loaded {
		if l.Seat != nil && !l.Seat.HasShare() {
			report.Phase = control.NoShare
			continue
		}
		if report.Ready = !h.draining; h.Revisions.Agrees(l.Revision) {
			report.Revisions = append(report.Revisions, l.ID)
		} else if h.Revisions.State().IsBound() {
			report.Declined = append(report.Declined, l.ID)
		}
		if l.Seat != nil {
			report.Speed = cmp.Or(l.Seat.Speed(), report.Speed)
			continue
		}
		report.Speed, report.Trains, report.Versions = l.Stage.Capacity().Speed, l.Adapters.Trains(), nil
		for _, v := range l.Adapters.Served() {
			report.Versions = append(report.Versions, v.CID)
		}
	}
	return report
}

// differs ignores the jitter in measurements, so that a steady holder sends nothing.
func differs(a, b control.Report) bool {
	far := func(x, y, slack float64) bool { return max(x, y) > 1.3*min(x, y)+slack }
	return a.Ready != b.Ready || a.Phase != b.Phase || a.Others != b.Others || !slices.Equal(a.Versions, b.Versions) || far(a.Speed, b.Speed, 0) ||
		!slices.Equal(a.Pins, b.Pins) || !slices.Equal(a.Revisions, b.Revisions) || !slices.Equal(a.Declined, b.Declined) ||
		!slices.EqualFunc(a.Links, b.Links, func(x, y routing.Link) bool {
			return x.ID == y.ID && x.Verified == y.Verified && !far(x.RTT.Seconds(), y.RTT.Seconds(), 0.005)
		})
}
