package census

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/ledger"
)

// It has an entry, one more stage, and three seats.
var blind = &manifest.Manifest{Description: manifest.Description{Stages: make([]manifest.Stage, 2), Blind: make([]manifest.BlindStage, 1)}}

func nobody(peer.ID) bool { return false }

func TestPagesCoverALargeRollOnce(t *testing.T) {
	roll := NewRoll(blind)
	for i := range 2*pageRows + 1 {
		roll.Merge(Page{Members: []Member{{Peer: peer.ID(fmt.Sprint(i))}}, Invites: []Invite{{ID: peer.ID(fmt.Sprint(i / 2))}}})
	}
	var request listRequest
	var got Page
	for whole, more := roll.Page(), true; more; {
		page := whole.after(request)
		got.Members, got.Invites = append(got.Members, page.Members...), append(got.Invites, page.Invites...)
		more = request.pass(page)
	}
	if !reflect.DeepEqual(got, roll.Page()) {
		t.Errorf("got %d members and %d invites", len(got.Members), len(got.Invites))
	}
}

func TestEntriesViewsMergeAlikeInAnyOrderAndRubbishIsDropped(t *testing.T) {
	now := time.Unix(2e9, 0)
	views := []Member{
		{Peer: "ada", Operator: "ada\x1b", Stage: 1, LastSeen: now.Add(-time.Hour), Standing: Standing{Earned: 9, Purse: ledger.Purse{Spent: 1, Left: new(uint64(8))}}},
		{Peer: "ada", Stage: 1, LastSeen: now, Standing: Standing{Online: true, Fit: true, Earned: 7, Purse: ledger.Purse{Spent: 3, Left: new(uint64(6))}}},
		{Peer: "ada", Stage: 1, LastSeen: now, Standing: Standing{Online: true, Unused: "it is isolated"}},
		{Peer: "beyond", Stage: 5}, {Peer: "before", Stage: -2}, {},
	}
	for seed := range uint64(20) {
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(views), func(i, j int) { views[i], views[j] = views[j], views[i] })
		roll := NewRoll(blind)
		roll.Merge(Page{Members: views, Invites: []Invite{{ID: "beyond", Stage: 9}}})
		report := roll.Report(now, 2, nobody)
		if m := report.Members[0]; len(report.Members)+len(report.Invites) != 1 || m.Operator != "ada" || !m.Online || m.Unused != "" || m.Earned != 9 || *m.TokensLeft != 3 {
			t.Fatalf("seed %d: %+v", seed, report)
		}
	}
}

func TestTheSeatWithNoReadyHolderNeedsHelpMost(t *testing.T) {
	roll := NewRoll(blind)
	for i, stage := range []int{0, 1, 1, 2, 3, 3, 4} {
		roll.Merge(Page{Members: []Member{{Peer: peer.ID(fmt.Sprint(i)), Stage: stage, Standing: Standing{Online: i != 4, Fit: true}}}})
	}
	roll.Merge(Page{Members: []Member{{Peer: "old", Stage: custody.NoStage, Invites: []peer.ID{"invite"}}}, Invites: []Invite{{ID: "invite", Role: custody.Client, Operator: "cy"}}})
	report := roll.Report(time.Now(), 1, func(id peer.ID) bool { return id == "5" })
	for stage, want := range []string{"--stage 0", "", "--seat a1", "nothing is served; start one, or invite one with `peernode invite --seat a2", "--seat a3"} {
		if row := report.Stages[stage]; !strings.Contains(row.Help, want) || (row.Help == "") != (want == "") || row.Weakest != (stage == 3) {
			t.Errorf("%+v", row)
		}
	}
	if last := report.Members[len(report.Members)-1]; last.Operator != "cy" || len(report.Invites) > 0 {
		t.Errorf("a client known only by its binding is %+v", last)
	}
}

func TestTrafficIsKeptByTheMinuteForADay(t *testing.T) {
	var minutes []Minute
	start := time.Unix(0, 0)
	for at := start; at.Sub(start) < 25*time.Hour; at = at.Add(30 * time.Second) {
		minutes = addTraffic(minutes, at, 2)
	}
	if len(minutes) != 24*60 || minutes[0].Tokens != 4 || minutes[0].Start.Sub(start) != time.Hour {
		t.Errorf("%d minutes from %+v", len(minutes), minutes[0])
	}
}
