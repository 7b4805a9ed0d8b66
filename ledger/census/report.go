package census

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/routing"
)

// A Report is what `peernode members` and an entry's page show.
type Report struct {
	TokenPrice uint64      `json:"token_price"`
	Stages     []StageRow  `json:"stages"`
	Members    []MemberRow `json:"members"`
	// Invites are those that are unused, or that many may use. Revoked ones are left out.
	Invites []InviteRow `json:"invites"`
	// Training has each operator's share of the model's.
	Training []record.Share `json:"training,omitempty"`
}

// A StageRow is a stage or a seat.
type StageRow struct {
	Stage int    `json:"stage"`
	Name  string `json:"name"`
	// Of its Holders, which are not revoked, Ready are online and able to serve.
	Holders int `json:"holders"`
	Ready   int `json:"ready"`
	// Help says what it lacks, and what the publisher can do. Weakest marks the one that most needs another holder.
	Help    string `json:"help,omitempty"`
	Weakest bool   `json:"weakest,omitempty"`
}

// A Place is the part of a row that says who, and as what.
type Place struct {
	Operator string `json:"operator"`
	Role     string `json:"role"` // "entry", "holder", "client" or "tuner"
	// Stage is nil for a client, and for an invite that leaves the choice to the joiner.
	Stage     *int   `json:"stage,omitempty"`
	StageName string `json:"stage_name,omitempty"`
}

// A Balance is a purse, with what is left in tokens too.
type Balance struct {
	ledger.Purse
	TokensLeft *uint64 `json:"tokens_left,omitempty"`
}

// A MemberRow is one key.
type MemberRow struct {
	Place
	Peer     peer.ID   `json:"peer"`
	Online   bool      `json:"online"`
	LastSeen time.Time `json:"last_seen,omitzero"`
	Revoked  bool      `json:"revoked,omitempty"`
	// Unused says why a holder that is online gets no work.
	Unused string `json:"unused,omitempty"`
	// Tokens are those that it has served, for Earned credits. An entry's are on its own word, and buy nothing.
	Tokens uint64 `json:"tokens"`
	Earned uint64 `json:"earned"`
	Balance
	// Shared is the shared invite that it joined with, if any.
	Shared peer.ID `json:"shared_invite,omitempty"`
}

// An InviteRow is one invite.
type InviteRow struct {
	Place
	ID      peer.ID   `json:"id"`
	State   string    `json:"state"` // "unused", "open" (to more people) or "expired"
	Expires time.Time `json:"expires,omitzero"`
	Users   int       `json:"users"`
	// Allowance is each person's, in an invite that clients share. The balance is then that of all of them together.
	Allowance *uint64 `json:"allowance,omitempty"`
	Balance
}

// Report lays the roll out for people. revoked says whether a key or an invite is.
func (r *Roll) Report(now time.Time, tokenPrice uint64, revoked func(peer.ID) bool) Report {
	report := Report{TokenPrice: tokenPrice, Members: []MemberRow{}, Invites: []InviteRow{}}
	balance := func(p ledger.Purse) Balance { return Balance{p, ledger.Tokens(p.Left, tokenPrice)} }
	page, users := r.Page(), map[peer.ID]int{}
	var holders []Member
	var trainers []record.Contribution
	for _, m := range page.Members {
		trainers = append(trainers, record.Contribution{Peer: m.Peer, Operator: r.operatorOf(m), Trained: m.Trained})
		row := MemberRow{
			Place: r.place(r.operatorOf(m), m.Stage, m.Tune), Peer: m.Peer, Online: m.Online, LastSeen: m.LastSeen.Truncate(time.Second),
			Unused: m.Unused, Tokens: m.Tokens, Earned: m.Earned, Balance: balance(m.Purse),
			Revoked: revoked(m.Peer) || len(m.Invites) > 0 && !slices.ContainsFunc(m.Invites, func(id peer.ID) bool { return !revoked(id) }),
		}
		for _, id := range m.Invites {
			if users[id]++; r.invites[id].Cap > 0 {
				row.Shared = id
			}
		}
		if row.Revoked {
			row.Online, row.Unused, row.Left, row.TokensLeft = false, "", nil, nil
		} else if m.Stage != custody.NoStage {
			holders = append(holders, m)
		}
		report.Members = append(report.Members, row)
	}
	for _, i := range page.Invites {
		forMany := i.Cap > 0 || i.Role == custody.OpenHolder || i.Role == custody.AttestedHolder
		if revoked(i.ID) || users[i.ID] > 0 && !forMany {
			continue
		}
		row := InviteRow{Place: r.placeOf(i), ID: i.ID, State: "unused", Expires: i.Expires, Users: users[i.ID], Balance: balance(i.Purse)}
		if !i.Expires.IsZero() && !now.Before(i.Expires) {
			if row.State = "expired"; row.Users == 0 {
				row.Balance = Balance{}
			}
		} else if forMany {
			row.State = "open"
		}
		if i.Cap > 0 {
			row.Allowance = i.Credit
		}
		report.Invites = append(report.Invites, row)
	}
	slices.SortStableFunc(report.Members, func(a, b MemberRow) int { return a.compare(b.Place) })
	slices.SortStableFunc(report.Invites, func(a, b InviteRow) int { return cmp.Or(cmp.Compare(b.State, a.State), a.compare(b.Place)) })
	report.Stages, report.Training = stageRows(r.manifest, holders), record.Shares(trainers)
	return report
}

func (r *Roll) place(operator string, stage int, tune bool) Place {
	switch {
	case stage == custody.NoStage && tune:
		return Place{Operator: operator, Role: "tuner"}
	case stage == custody.NoStage:
		return Place{Operator: operator, Role: "client"}
	case stage == 0:
		return Place{Operator: operator, Role: "entry", Stage: &stage, StageName: r.manifest.StageName(stage)}
	}
	return Place{Operator: operator, Role: "holder", Stage: &stage, StageName: r.manifest.StageName(stage)}
}

func (r *Roll) placeOf(i Invite) Place {
	switch i.Role {
	case custody.Client:
		return r.place(i.Operator, custody.NoStage, i.Tune)
	case custody.OpenHolder:
		return Place{Operator: i.Operator, Role: "holder"}
	}
	return r.place(i.Operator, i.Stage, false)
}

// compare puts the stages in order before the clients, and the named before the nameless.
func (p Place) compare(o Place) int {
	rank := func(p Place) uint { return uint(*cmp.Or(p.Stage, new(custody.NoStage))) }
	return cmp.Or(cmp.Compare(rank(p), rank(o)), cmp.Compare(min(len(o.Operator), 1), min(len(p.Operator), 1)), cmp.Compare(p.Operator, o.Operator))
}

func stageRows(m *manifest.Manifest, holders []Member) []StageRow {
	rows := make([]StageRow, m.StagesAndSeats())
	var capacities []routing.Capacity
	for _, h := range holders {
		if rows[h.Stage].Holders++; h.Online && h.Fit {
			rows[h.Stage].Ready++
			capacities = append(capacities, routing.Capacity{Stage: h.Stage, Speed: h.Speed, FreeSessions: 1, FreeTokens: 1})
		}
	}
	var candidates []int
	for stage := range rows {
		rows[stage].Stage, rows[stage].Name = stage, m.StageName(stage)
		if stage == 0 || rows[0].Ready > 0 { // Only an entry can tell who else is online.
			rows[stage].Help = help(m, rows[stage])
		}
		if stage > 0 && rows[0].Ready > 0 {
			candidates = append(candidates, stage)
		}
	}
	rows[max(routing.Weakest(candidates, capacities, 0), 0)].Weakest = true
	return rows
}

func help(m *manifest.Manifest, row StageRow) string {
	flag := "--" + row.Name // "--stage 1" or "--seat a1"
	_, isSeat := m.Seat(row.Stage)
	switch {
	case row.Ready == 0 && isSeat:
		return fmt.Sprintf("no holder is ready, so nothing is served; start one, or invite one with `peernode invite %s --operator NAME`", flag)
	case row.Ready == 0 && m.Untrained && row.Holders == 0 && row.Stage > 0:
		return fmt.Sprintf("it has no holder; invite its founder with `peernode invite %s --operator NAME`", flag)
	case row.Ready == 0 && m.Untrained:
		return "no holder is ready, so nothing is served; start one, since only they have its weights"
	case row.Ready == 1 && m.Untrained:
		return fmt.Sprintf("the model is lost if this one is; invite another with `peernode invite %s%s`", flag, strings.Repeat(" --operator NAME", min(row.Stage, 1)))
	case row.Ready == 0:
		return fmt.Sprintf("no holder is ready, so nothing is served; start one, or if all are lost, run `peernode recover %s --recovery FILE --out NEW`", flag)
	case row.Ready == 1 && row.Stage == 0 && m.Shielded:
		return "nothing is served if this one stops; run another yourself, with `peernode invite --stage 0`"
	case row.Ready == 1:
		return fmt.Sprintf("nothing is served if this one stops; invite another holder with `peernode invite %s --operator NAME`", flag)
	}
	return ""
}
