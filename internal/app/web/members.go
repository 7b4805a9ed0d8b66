package web

import (
	"net/http"
	"time"

	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/ledger/census"
	"github.com/gimbal/gimbal/node"
)

// The page lists so many members, and as many invites. `peernode members` lists them all.
const maxMemberRows = 200

type members struct {
	census.Report
	Omitted int             `json:"omitted"`
	Traffic []census.Minute `json:"traffic,omitempty"`
	// Now is the entry's time, which the browser's may not be.
	Now time.Time `json:"now"`
}

// listMembers is for an entry's operator, who admits the members and serves them anyway.
func (s site) listMembers(entry *node.Node) {
	s.HandleFunc("GET /ui/v1/members", func(w http.ResponseWriter, _ *http.Request) {
		register := entry.Register()
		m := members{Report: register.Report(entry.Manifest().Prices.Token), Traffic: register.Traffic(), Now: time.Now().UTC()}
		m.Omitted = max(len(m.Members)-maxMemberRows, 0) + max(len(m.Invites)-maxMemberRows, 0)
		m.Members, m.Invites = m.Members[:min(len(m.Members), maxMemberRows)], m.Invites[:min(len(m.Invites), maxMemberRows)]
		httpserver.WriteJSON(w, http.StatusOK, m)
	})
}
