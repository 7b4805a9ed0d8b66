package node

import (
	"errors"
	"fmt"
	"time"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/transform/refresh"
)

const (
	// A refresh that has been held up for this long gets a warning.
	owedPatience = 30 * time.Second
	// A joiner that has waited this long for its share to be offered says that it may need help.
	joinPatience = 2 * time.Minute
)

// RefreshStatus is how a blind stage stands: in an entry each one, and in a seat's holder its own.
type RefreshStatus struct {
	// Stage is its letter.
	Stage string `json:"stage"`
	// Epoch is a short name, and is empty while there is none to use. Refreshes counts those since the shares were dealt.
	Epoch      string `json:"epoch"`
	Refreshes  uint64 `json:"refreshes"`
	Refreshing bool   `json:"refreshing"`
	// The rest are set only in an entry. Next is when the timer is due.
	Next time.Time `json:"next,omitzero"`
	// Owed says why a refresh is due, since OwedSince, and Waits what holds it up.
	Owed      string    `json:"owed,omitempty"`
	OwedSince time.Time `json:"owed_since,omitzero"`
	Waits     string    `json:"waits,omitempty"`
}

func (n *Node) describeRefreshes(s *Status, parts serving) {
	if parts.seat != nil {
		held := parts.seat.shares.Status()
		status := RefreshStatus{Stage: s.Seat[:1], Refreshing: held.Refreshing}
		if held.Record != nil {
			status.Epoch, status.Refreshes = held.Record.Epoch().String(), held.Record.Refreshes
			if held.Trouble != nil && (held.Refreshing || errors.Is(held.Trouble, refresh.ErrFull)) {
				s.Warnings = append(s.Warnings, "it cannot refresh its share: "+printable.Line(held.Trouble.Error()))
			}
		}
		s.Refreshes = append(s.Refreshes, status)
	}
	if parts.entry == nil {
		return
	}
	for i, r := range parts.entry.Refreshes() {
		status := RefreshStatus{Stage: string(rune('a' + i)), Refreshes: r.Refreshes, Refreshing: r.Refreshing, Next: r.Next.UTC(), Owed: string(r.Owed), Waits: r.Waits}
		if !r.Epoch.IsZero() {
			status.Epoch = r.Epoch.String()
		}
		if r.Owed != "" {
			status.OwedSince = r.OwedSince.UTC()
		}
		if r.Waits != "" && time.Since(r.OwedSince) > owedPatience {
			s.Warnings = append(s.Warnings, fmt.Sprintf("blind stage %s has owed a refresh since %s, because %s; it waits for %s",
				status.Stage, r.OwedSince.Format(time.DateTime+" MST"), r.Owed, r.Waits))
		}
		s.Refreshes = append(s.Refreshes, status)
	}
}

// leaveSeat has the entries refresh without this holder.
func (n *Node) leaveSeat() {
	for _, w := range n.loadedWeights() {
		if s := w.seat.Load(); s != nil {
			s.shares.Leave()
		}
	}
}
