package node

import (
	"time"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/node/rounds"
	"github.com/gimbal/gimbal/transform/mesh"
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
	// Revision is the one in force, which gives Model, ShardCID and Prices. Pending is a later one.
	Revision int             `json:"revision"`
	Prices   manifest.Prices `json:"prices"`
	Pending  *PendingStatus  `json:"pending,omitempty"`
	// Unreleased says that the model was born untrained and has no weights to serve yet. Serving then means ready to train.
	Unreleased bool `json:"unreleased,omitempty"`
	// Founders are those of such a model's stages, and Roll the keys that this peer's stage has approved or is asked to.
	Founders []approvals.Founder `json:"founders,omitempty"`
	Roll     []RollStatus        `json:"roll,omitempty"`
	// Seat is set, as in "a1", if Stage is the number of a seat. Such a peer has no shard, links, sessions or cache.
	Seat string `json:"seat,omitempty"`
	// Seats names all that the model has. Their numbers follow those of its Stages.
	Seats []string `json:"seats,omitempty"`
	// Refreshes is set in a seat's holder, and in an entry that has blind stages.
	Refreshes []RefreshStatus `json:"refreshes,omitempty"`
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
	// Drafter is set in an entry that guesses tokens.
	Drafter *DrafterStatus `json:"drafter,omitempty"`
	// Device says what the stage is computed on.
	Device string `json:"device,omitempty"`
	// Speed is this stage's tokens a second, for one session.
	Speed     float64   `json:"speed"`
	LeaseEnds time.Time `json:"lease_ends,omitzero"`
	Updated   time.Time `json:"updated,omitzero"`
	// Sounded is when the peer last had a sign of life from its neighbours and entries, or gave up waiting, because it was asked.
	Sounded time.Time `json:"sounded,omitzero"`

	// Sessions have reserved CacheTokensUsed of the CacheTokens for which the stage has memory.
	CacheTokens     int `json:"cache_tokens"`
	CacheTokensUsed int `json:"cache_tokens_used"`
	// Failovers counts the routes that have failed under an entry's sessions since it started.
	Failovers int64 `json:"failovers"`
	// Tokens served, and credits Earned and Spent, are the ledger's totals for the life of the folder.
	Tokens uint64 `json:"tokens"`
	Earned uint64 `json:"earned"`
	Spent  uint64 `json:"spent"`
	// Rounds is set once the peer has a checkpoint of pretraining, or is fetching one.
	Rounds rounds.Status `json:"rounds,omitzero"`
	// Versions names the tuned versions that it can serve.
	Versions []string `json:"versions,omitempty"`
}

// PendingStatus is a revision that is not in force yet, and what this peer is doing about it.
type PendingStatus struct {
	Revision int    `json:"revision"`
	Model    string `json:"model"`
	Why      string `json:"why"`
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
	Seat     string  `json:"seat,omitempty"`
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

// DrafterStatus says how far an entry has learnt to guess tokens.
type DrafterStatus struct {
	// Ready says that it has a head to guess with, and Finished that it will learn no more within its budget.
	Ready    bool `json:"ready"`
	Finished bool `json:"finished"`
	// It has spent so much of the budget.
	Tokens     int64   `json:"tokens"`
	MaxTokens  int64   `json:"max_tokens"`
	Seconds    float64 `json:"seconds"`
	MaxSeconds float64 `json:"max_seconds"`
	// Accuracy is the share of its first guesses that were the model's likeliest token, in text that it had not studied.
	Accuracy float64 `json:"accuracy"`
}

func stoppedStatus(self folder.Membership, r *revision.Revision) Status {
	m, held := r.Manifest, r.Manifest.Held(self.Stage)
	s := Status{
		Peer: self.ID.String(), Model: m.Name, ModelCID: m.CID.String(), Operator: self.Operator, Revision: r.Number, Prices: r.Prices, Unreleased: !m.Serves(),
		Stage: self.Stage, Stages: len(m.Stages), Seat: seatName(m, self.Stage), Layers: [2]int{held.Layers.First, held.Layers.End - 1},
		Why: "it is not running; start it with `peernode serve`", Warnings: []string{}, Addrs: []string{}, Links: []LinkStatus{}, Entries: []string{},
	}
	if s.Seat == "" && m.HasWeights() {
		s.ShardCID = held.Shard.CID.String()
	}
	for number := s.Stages; m.HasStage(number); number++ {
		s.Seats = append(s.Seats, seatName(m, number))
	}
	return s
}

func (s Status) stopped() Status {
	s.Running, s.Serving, s.Sessions, s.Entries, s.Holders, s.Warnings = false, false, 0, []string{}, nil, []string{}
	s.Device, s.Passing = "", false
	for i, r := range s.Refreshes {
		s.Refreshes[i] = RefreshStatus{Stage: r.Stage, Epoch: r.Epoch, Refreshes: r.Refreshes}
	}
	for i := range s.Links {
		s.Links[i].State = string(mesh.Frozen)
	}
	return s
}
