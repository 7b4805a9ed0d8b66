package web

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/ledger/record"
)

func TestACrowdedStageIsCutButKeepsThePeersInUse(t *testing.T) {
	s := survey{
		peers:  map[string]ringPeer{"entry": {ID: "entry", Local: true}, "last": {ID: "last", Stage: 2}},
		routes: [][]string{{"entry", "h099", "last"}, {"entry", "h099", "last"}},
		links: map[string]ringLink{
			"used":     {ID: "used", From: "entry", To: "h099"},
			"closing":  {ID: "closing", From: "last", To: "entry"},
			"unlisted": {ID: "unlisted", From: "entry", To: "h098"},
			// A holder can report any neighbour.
			"backwards": {ID: "backwards", From: "h000", To: "entry"},
			"unknown":   {ID: "unknown", From: "last", To: "nobody"},
		},
	}
	for i := range 100 {
		id := fmt.Sprintf("h%03d", i)
		s.peers[id] = ringPeer{ID: id, Name: id, Stage: 1}
	}
	r := s.shown(3, 3)
	if len(r.Peers) != maxPeersPerStage+3 || !slices.Equal(r.Holders, []int{1, 100, 1}) || len(r.Routes) != 1 {
		t.Errorf("%d peers listed of %v, on routes %v", len(r.Peers), r.Holders, r.Routes)
	}
	if len(r.Links) != 2 || r.Links[0].ID != "closing" || r.Links[1].ID != "used" {
		t.Errorf("links: %+v", r.Links)
	}
}

func TestALongLedgerIsCut(t *testing.T) {
	a := listContributions(make([]record.Contribution, maxContributions+7), nil)
	if len(a.Contributions) != maxContributions || a.Omitted != 7 {
		t.Errorf("%d rows, and %d omitted", len(a.Contributions), a.Omitted)
	}
}
