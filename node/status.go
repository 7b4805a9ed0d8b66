package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/atomicfile"
	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/mesh"
	"github.com/gimbal/gimbal/internal/printable"
	"github.com/gimbal/gimbal/internal/rig"
	"github.com/gimbal/gimbal/transform"
)

// A running peer rewrites its status file every statusPeriod. One that has not for statusDead is not running.
const (
	statusPeriod = 500 * time.Millisecond
	statusDead   = 3 * time.Second
)

// Status is what `peernode status` shows. It holds no secret.
type Status struct {
	Peer     string   `json:"peer"`
	Model    string   `json:"model"`
	ModelCID string   `json:"model_cid"`
	Operator string   `json:"operator"`
	Stage    int      `json:"stage"`
	Stages   int      `json:"stages"`
	ShardCID string   `json:"shard_cid"`
	Layers   [2]int   `json:"layers"` // the first and the last
	Running  bool     `json:"running"`
	Serving  bool     `json:"serving"`
	Why      string   `json:"why,omitempty"` // it is not serving
	Warnings []string `json:"warnings"`
	// Passing says that Why will end with nobody's help, as a download does. Failed says that the peer stopped on an error.
	Passing bool `json:"passing,omitempty"`
	Failed  bool `json:"failed,omitempty"`
	// Addrs can be dialled, and end in /p2p/ID.
	Addrs []string `json:"addrs"`
	// Reach is "public" (confirmed by other peers), "relayed", "unconfirmed" or "loopback".
	Reach string       `json:"reach,omitempty"`
	Links []LinkStatus `json:"links"`
	// Entries are those in contact, besides this peer.
	Entries []string `json:"entries"`
	// Holders, in an entry, are the peers of the other stages.
	Holders []HolderStatus `json:"holders,omitempty"`
	// Audits is set in an entry.
	Audits   *AuditStatus `json:"audits,omitempty"`
	Sessions int          `json:"sessions"`
	// Device says what the stage is computed on.
	Device string `json:"device,omitempty"`
	// Speed is this stage's tokens a second, for one session.
	Speed     float64   `json:"speed"`
	LeaseEnds time.Time `json:"lease_ends,omitzero"`
	Updated   time.Time `json:"updated,omitzero"`

	// Sessions have reserved CacheTokensUsed of the CacheTokens for which the stage has memory.
	CacheTokens     int `json:"cache_tokens"`
	CacheTokensUsed int `json:"cache_tokens_used"`
	// Failovers counts the routes that have failed under an entry's sessions since it started.
	Failovers int64 `json:"failovers"`
	// Tokens served, and credits Earned and Spent, are the ledger's totals for the life of the folder.
	Tokens uint64 `json:"tokens"`
	Earned uint64 `json:"earned"`
	Spent  uint64 `json:"spent"`
	// Versions names the tuned versions that it can serve.
	Versions []string `json:"versions,omitempty"`
}

// LinkStatus is one of a peer's links.
type LinkStatus struct {
	ID string `json:"id"`
	// Side is "in", from the previous stage, or "out", to the next.
	Side string `json:"side"`
	Peer string `json:"peer"`
	// State is "joining", "live", "frozen" (the neighbour is silent), "dead" or "stale".
	State     string `json:"state"`
	Verified  bool   `json:"verified"`
	Rotations uint64 `json:"rotations"`
	Epoch     string `json:"epoch"`
	// PeriodSeconds is the time between rotations, and RTTSeconds the round trip.
	PeriodSeconds float64 `json:"period_seconds"`
	RTTSeconds    float64 `json:"rtt_seconds"`
}

// HolderStatus is a holder as an entry sees it.
type HolderStatus struct {
	Peer     string  `json:"peer"`
	Operator string  `json:"operator"`
	Stage    int     `json:"stage"`
	Speed    float64 `json:"speed"`
	Sessions int     `json:"sessions"`
	Links    int     `json:"links"`
	// Unused says why the entry sends it no sessions.
	Unused string `json:"unused,omitempty"`
}

// AuditStatus sums up an entry's audits since it started.
type AuditStatus struct {
	Audits        int `json:"audits"`
	Disagreements int `json:"disagreements"`
	// Tokens were spent on audits, and Traffic on clients.
	Tokens          int64 `json:"tokens"`
	Traffic         int64 `json:"traffic"`
	IsolatedHolders int   `json:"isolated_holders"`
	IsolatedLinks   int   `json:"isolated_links"`
}

func stoppedStatus(self folder.Membership) Status {
	m := self.Manifest
	held := m.Stages[self.Stage]
	return Status{
		Peer: self.ID.String(), Model: m.Name, ModelCID: m.CID.String(), Operator: self.Operator,
		Stage: self.Stage, Stages: len(m.Stages), ShardCID: held.Shard.CID.String(), Layers: [2]int{held.Layers.First, held.Layers.End - 1},
		Why: "it is not running; start it with `peernode serve`", Warnings: []string{}, Addrs: []string{}, Links: []LinkStatus{}, Entries: []string{},
	}
}

// Status describes the peer now.
func (n *Node) Status() Status {
	s := stoppedStatus(n.self)
	s.Updated, s.Addrs = time.Now().UTC(), n.host.Contact().Dialable()
	s.Reach = string(n.host.Reach())
	parts := n.parts()
	if parts.links != nil {
		n.describeLinks(&s, parts)
		capacity := parts.stage.Capacity()
		s.Device, s.CacheTokens = n.deviceInUse(), parts.stage.Room()
		s.Speed, s.CacheTokensUsed = capacity.Speed, s.CacheTokens-capacity.FreeTokens
		for _, v := range parts.shelf.Served() {
			s.Versions = append(s.Versions, v.Name)
		}
	}
	totals := n.ledger.Totals()
	s.Tokens, s.Earned, s.Spent = totals.Served, totals.Earned, totals.Spent
	if n.ctx.Err() != nil {
		if err := n.Err(); err != nil {
			s.Why, s.Failed = "it stopped: "+printable.Line(err.Error()), true
		}
		return s.stopped()
	}
	if standing, err := n.members.Standing(n.self.ID); err == nil {
		s.LeaseEnds = standing.LeaseEnds
	}
	for _, id := range n.members.Connected(custody.Member.IsEntry) {
		s.Entries = append(s.Entries, id.String())
	}
	slices.Sort(s.Entries)
	if n.holder != nil {
		s.Why, s.Passing = n.describeHolder(&s, parts)
	} else {
		s.Why, s.Passing = n.describeEntry(&s, parts)
	}
	s.Running, s.Serving = true, s.Why == ""
	return s
}

func (s Status) stopped() Status {
	s.Running, s.Serving, s.Sessions, s.Entries, s.Holders, s.Warnings = false, false, 0, []string{}, nil, []string{}
	s.Device, s.Passing = "", false
	for i := range s.Links {
		s.Links[i].State = string(mesh.Frozen)
	}
	return s
}

func (n *Node) describeLinks(s *Status, parts serving) {
	view, rtts := parts.links.View(), map[transform.LinkID]time.Duration{}
	for _, link := range parts.links.Report() {
		rtts[link.ID] = link.RTT
	}
	s.Warnings = append(s.Warnings, view.Warnings...)
	for _, link := range view.Links {
		s.Links = append(s.Links, LinkStatus{
			ID: link.ID.String(), Side: string(link.Side), Peer: link.Neighbour.String(), State: string(link.State), Verified: link.Verified,
			Rotations: link.Rotations, Epoch: link.Epoch.String(), PeriodSeconds: link.Period.Seconds(), RTTSeconds: rtts[link.ID].Seconds(),
		})
	}
}

// ownReason is why a peer is not serving, as far as that lies with itself.
func (n *Node) ownReason(parts serving) (why string, passing bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.draining:
		return "it is finishing its sessions before it leaves", true
	case parts.links == nil:
		return "it is " + n.starting, !n.stalled
	case parts.links.View().Stale:
		return "this folder is a stale copy (a backup or a clone), which its neighbours refuse; run the newest copy, or join with a new invite and a new --dir", false
	}
	return "", false
}

func (n *Node) describeEntry(s *Status, parts serving) (why string, passing bool) {
	if why, passing = n.ownReason(parts); parts.entry == nil {
		return why, passing
	}
	holders, gap := parts.entry.Ring()
	s.Failovers = parts.entry.Failovers()
	s.Sessions, s.Audits = parts.entry.Sessions(), new(AuditStatus(parts.entry.Audits()))
	if a := s.Audits; a.Disagreements > 0 && a.IsolatedHolders+a.IsolatedLinks == 0 {
		s.Warnings = append(s.Warnings, "routes have disagreed and nobody could be blamed; audits need three operators at the faulty stage, and two at each other")
	}
	for _, h := range holders {
		s.Holders = append(s.Holders, HolderStatus{Peer: h.ID.String(), Operator: h.Operator, Stage: h.Stage, Speed: h.Speed, Sessions: h.Sessions, Links: h.Links, Unused: h.Unused})
	}
	if why == "" && gap != nil {
		why = gap.Error()
	}
	return why, passing
}

func (n *Node) describeHolder(s *Status, parts serving) (why string, passing bool) {
	s.Sessions = n.holder.Sessions()
	standing := n.holder.Standing()
	own, passing := n.ownReason(parts)
	isLive := func(side transform.Side) bool {
		return slices.ContainsFunc(s.Links, func(l LinkStatus) bool { return l.Side == string(side) && l.State == string(mesh.Live) })
	}
	lacks := func(side transform.Side) bool {
		return !slices.ContainsFunc(s.Links, func(l LinkStatus) bool { return l.Side == string(side) && l.State == string(mesh.Live) && l.Verified })
	}
	switch {
	case own != "" && (parts.links != nil || len(standing.Entries) > 0):
		return own, passing
	case len(standing.Entries) == 0 && standing.Trouble != nil:
		why = "it has no entry (stage 0): " + printable.Line(standing.Trouble.Error())
	case len(standing.Entries) == 0:
		why = "it is looking for an entry (stage 0)"
	case !n.members.Leased(n.self.ID):
		why = "it has no current lease; if this lasts, check this machine's clock and the entry's"
	case len(standing.Unused) == len(standing.Entries):
		why = "the entry does not use it: " + strings.Join(standing.Unused, "; ")
	case lacks(transform.In) && !standing.OnCycle && (!isLive(transform.In) || isLive(transform.Out)): // Nothing is verified while the other side has a gap.
		why = fmt.Sprintf("it has no live, verified link from stage %d; check that a holder of that stage, and of every other, is running", s.Stage-1)
	case lacks(transform.Out) && !standing.OnCycle:
		why = fmt.Sprintf("it has no live, verified link to stage %d; check that a holder of that stage, and of every other, is running", (s.Stage+1)%s.Stages)
	case !standing.OnCycle:
		why = "its links make no cycle through an entry; `peernode status` on the entry names the gap"
	case lacks(transform.In) || lacks(transform.Out):
		return "an entry is verifying its links", true
	}
	return why, false
}

func (n *Node) saveStatus(s Status) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return errors.Join(atomicfile.WriteUnsynced(n.dir.Path(folder.Status), data, 0o600), n.host.Book.Save())
}

// keepStatus rewrites the status file, and logs and acts on what has changed in it.
func (n *Node) keepStatus() {
	// Most reasons pass within moments of a start, so only those that last are logged.
	const lasting = 4
	var last Status
	var logged string
	var same int
	var diskErr error
	for ok := true; ok; {
		ok = backoff.Sleep(n.ctx, cmp.Or(rig.From(n.ctx).StatusPeriod, statusPeriod), nil)
		if n.members.Revoked(n.self.Member) {
			n.stop(custody.ErrRevoked)
		}
		s := n.Status()
		if same++; s.Why != last.Why {
			same = 0
		}
		switch {
		case !s.Running:
		case s.Serving && !last.Serving:
			logged = ""
			n.config.Log.Info("serving", "stage", s.Stage)
		case !s.Serving && same == lasting && s.Why != logged && !s.Passing:
			logged = s.Why
			n.config.Log.Warn("not serving: " + s.Why)
		}
		if last.Running && !slices.Equal(s.Addrs, last.Addrs) {
			n.directory.Refresh()
		}
		err := n.saveStatus(s)
		if err != nil && diskErr == nil {
			n.config.Log.Warn("cannot write to the data folder; free some disk space", "error", err)
		}
		last, diskErr = s, err
	}
}

// ReadStatus describes the peer in a folder, running or not. It never takes the folder's lock.
// Just after a peer has been killed, it takes up to three seconds to be sure.
func ReadStatus(ctx context.Context, dir string) (Status, error) {
	self, err := folder.Dir(dir).Membership()
	if err != nil {
		return Status{}, err
	}
	if self.IsClient() {
		return Status{}, fmt.Errorf("%s is a client's folder, and has no peer to report on; `peernode ledger` shows its balance", dir)
	}
	stopped := stoppedStatus(self)
	for {
		var s Status
		err := folder.Dir(dir).Read(folder.Status, &s)
		switch age := time.Since(s.Updated).Abs(); {
		case errors.Is(err, fs.ErrNotExist):
			return stopped, nil
		case err != nil, !s.Running, age < statusPeriod*5/4:
			return s, err
		case age > statusDead:
			s.Why = stopped.Why
			return s.stopped(), nil
		}
		if !backoff.Sleep(ctx, statusPeriod/10, nil) {
			return Status{}, ctx.Err()
		}
	}
}
