package linkfaults

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// healed returns the first check that a swarm free of faults does not meet yet, if any.
func (a *audit) healed() (Check, string) {
	for _, c := range []struct {
		check Check
		unmet func() string
	}{{Answered, a.unanswered}, {Boundary, a.idleLink}, {Replace, a.missingLink}, {Erased, a.lingeringPort}} {
		if detail := c.unmet(); detail != "" {
			return c.check, detail
		}
	}
	return "", ""
}

func (a *audit) unanswered() string {
	w := a.w
	for _, entry := range w.entries() {
		route, err := w.ringFrom(entry).Fastest()
		if err == nil {
			err = w.push(route)
		}
		if err != nil && !a.shutOut(entry) {
			return fmt.Sprintf("a request to %s got no answer: %v", entry.name, err)
		}
		if err == nil {
			w.counts.Requests++
		}
	}
	return ""
}

// barred reports whether one member refuses another for an epoch key that the other has lost. That is
// what keeps an old copy out, and only a damaged or cloned folder can come to it.
func barred(m, by *member) bool {
	for id, r := range by.disk.records {
		if _, has := m.disk.records[id]; r.Neighbour == m.ID && r.End.Erased() && !r.Shown && !has && m.tainted {
			return true
		}
	}
	return false
}

func (a *audit) shutOut(m *member) bool {
	return slices.ContainsFunc(a.w.members, func(by *member) bool { return !by.departed && barred(m, by) })
}

func (m *member) liveLinks(side transform.Side) []mesh.LinkInfo {
	return slices.DeleteFunc(m.original.mesh.Links(), func(l mesh.LinkInfo) bool { return l.Side != side || l.State != mesh.Live })
}

func (a *audit) idleLink() string {
	for _, h := range a.order {
		if !h.survives() || h.suspected {
			continue
		}
		isIt := func(l mesh.LinkInfo) bool { return l.ID == h.id }
		if !slices.ContainsFunc(h.out.liveLinks(transform.Out), isIt) || !slices.ContainsFunc(h.in.liveLinks(transform.In), isIt) {
			return fmt.Sprintf("%.6s between %s and %s is not live", h.id, h.out.name, h.in.name)
		}
	}
	return ""
}

func (a *audit) missingLink() string {
	members := a.w.present((*member).up)
	for _, m := range members {
		single := 0
		for _, side := range []transform.Side{transform.In, transform.Out} {
			own := m.liveLinks(side)
			if len(own) == 1 {
				single++
			}
			for _, sponsor := range members {
				if sponsor.Stage != m.Stage || len(own) >= 3 {
					continue
				}
				for _, l := range sponsor.liveLinks(side) {
					neighbour := a.w.byID[l.Neighbour]
					if !slices.ContainsFunc(own, func(o mesh.LinkInfo) bool { return o.Neighbour == l.Neighbour }) && !barred(m, neighbour) {
						return fmt.Sprintf("%s has %d live links on side %s, though %s could fork one to %s",
							m.name, len(own), side, sponsor.name, neighbour.name)
					}
				}
			}
		}
		if strings.Count(strings.Join(m.original.mesh.Warnings(), "\n"), "only one live link") != single {
			return m.name + " does not warn that it has only one link"
		}
	}
	return ""
}

func (a *audit) lingeringPort() string {
	for _, m := range a.w.present((*member).up) {
		if id, found := m.original.strayPort(nil); found {
			return fmt.Sprintf("%s keeps a retired port of %.6s on disk", m.name, id)
		}
		for _, l := range m.original.mesh.Links() {
			neighbour := a.w.byID[l.Neighbour]
			witnessed := slices.ContainsFunc(m.liveLinks(l.Side), func(l mesh.LinkInfo) bool { return l.Verified })
			if neighbour == nil || neighbour.revoked || neighbour.departed && witnessed {
				return fmt.Sprintf("%s keeps a port for %s, which has left", m.name, a.w.nameOf(l.Neighbour))
			}
		}
	}
	return ""
}
