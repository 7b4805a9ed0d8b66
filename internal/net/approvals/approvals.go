// Package approvals keeps the stages' chains of approved holders in a folder, and spreads them. Their rules are in package approval.
//
// Holders send their votes to the entries. One entry puts the steps in order, which gives it the power to delay a step and none to make one.
package approvals

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
)

// DefaultAbsence is how long a holder must have been away before a minority can drop it, so that no restart costs it its place.
const DefaultAbsence = 5 * time.Minute

// Config describes a peer. Every field but the last two is required.
type Config struct {
	Dir     folder.Dir
	Self    folder.Membership
	Host    *p2p.Host
	Members *roster.Roster
	Log     *slog.Logger
	Absence time.Duration
	Forge   Forger
}

// A Forger makes a simulated entry lie. Unless it returns nil, the entry tells a holder that those steps are its stage's whole chain.
type Forger func(to peer.ID) []approval.Step

// A Service says who may have a stage's weights. It is safe for concurrent use.
type Service struct {
	Config
	started time.Time

	mu     sync.Mutex
	chains []approval.Chain // nil unless the model was born untrained
	// votes, in an entry, has each holder's latest. In another holder it has those of its stage, as an entry last told them.
	votes    map[peer.ID]vote
	heard    map[peer.ID]time.Time // from the holders on a roll
	parted   map[peer.ID]bool      // entries whose chain for this stage is not ours
	absent   map[int][]peer.ID     // by stage
	version  int64
	changed  chan struct{} // closed and replaced with each version
	watchers []func()
}

type vote struct {
	approval.Vote
	stage int
}

// Open reads the folder's chains.
func Open(c Config) (*Service, error) {
	c.Absence = cmp.Or(c.Absence, DefaultAbsence)
	s := &Service{
		Config: c, started: time.Now(), version: time.Now().UnixNano(), changed: make(chan struct{}),
		votes: map[peer.ID]vote{}, heard: map[peer.ID]time.Time{}, parted: map[peer.ID]bool{}, absent: map[int][]peer.ID{},
	}
	var err error
	s.chains, err = mend(c.Dir, c.Self.Manifest)
	return s, err
}

// Read returns the chain of each stage as a folder knows it, or nil for a model that was published with weights. Stage 0's stays empty.
func Read(dir folder.Dir, m *manifest.Manifest) ([]approval.Chain, error) {
	if !m.Untrained {
		return nil, nil
	}
	var saved map[int][]approval.Step
	err := dir.ReadIfPresent(folder.Approvals, &saved)
	chains := make([]approval.Chain, len(m.Stages))
	for stage := range chains {
		chains[stage] = approval.New(m.CID, stage)
		for _, step := range saved[stage] {
			var fault error
			if chains[stage], fault = chains[stage].Extend(step); fault != nil {
				return nil, dir.Damaged(folder.Approvals, fault)
			}
		}
	}
	return chains, err
}

// Chain returns a stage's. It is empty in a model that was published with weights.
func (s *Service) Chain(stage int) approval.Chain {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stage < 0 || stage >= len(s.chains) {
		return approval.Chain{}
	}
	return s.chains[stage]
}

// Founder returns the peer that draws a stage's weights and makes its founding links, once there is one.
func (s *Service) Founder(stage int) (peer.ID, bool) {
	if m := s.Self.Manifest; m.Untrained && stage == 0 {
		return m.Entry, true
	}
	id := s.Chain(stage).Founder().ID
	return id, id != ""
}

// IsFounder reports whether this peer is its stage's.
func (s *Service) IsFounder() bool {
	founder, _ := s.Founder(s.Self.Stage)
	return founder == s.Self.ID
}

// Admits is Approved for a caller that has checked the peer's stage and lease. A peer that is not on its own stage's roll admits nobody to it.
func (s *Service) Admits(stage int, id peer.ID) bool {
	if !s.Self.Manifest.NeedsApproval(stage) {
		return true
	}
	chain := s.Chain(stage)
	return chain.Has(id) && (stage != s.Self.Stage || chain.Has(s.Self.ID))
}

// Approved reports whether a peer that has greeted this one, or this one, may have a stage's weights now.
func (s *Service) Approved(stage int, id peer.ID) bool {
	standing, err := s.Members.Standing(id)
	return err == nil && standing.Stage == stage && s.Members.IsLeased(standing) && s.Admits(stage, id)
}

// Holders lists the approved holders of a stage that are connected, with this peer if it is one, in order.
func (s *Service) Holders(stage int) []peer.ID {
	ids := append(s.Members.Connected(func(m custody.Member) bool { return m.Stage == stage }), s.Self.ID)
	slices.Sort(ids)
	return slices.DeleteFunc(ids, func(id peer.ID) bool { return !s.Approved(stage, id) })
}

// IsSettled reports whether this peer knows its place: that it is approved, and whether it is the founder.
func (s *Service) IsSettled() bool {
	_, founded := s.Founder(s.Self.Stage)
	return !s.Self.Manifest.Untrained || founded && s.Admits(s.Self.Stage, s.Self.ID)
}

// Poll returns the votes that this peer knows of for a stage.
func (s *Service) Poll(stage int) approval.Poll {
	chain := s.Chain(stage)
	s.mu.Lock()
	votes := s.votesOf(stage)
	s.mu.Unlock()
	return chain.Count(votes)
}

// Absent lists those on this peer's roll whom an entry last said that it had no connection to.
func (s *Service) Absent() []peer.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.absent[s.Self.Stage]
}

// HasParted reports whether some entry has taken steps in this peer's stage that do not follow from those taken here.
func (s *Service) HasParted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.parted) > 0
}

// Watch calls f, which must not block, after each step.
func (s *Service) Watch(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = append(s.watchers, f)
}

// votesOf runs under mu.
func (s *Service) votesOf(stage int) (votes []approval.Vote) {
	for _, v := range s.votes {
		if v.stage == stage {
			votes = append(votes, v.Vote)
		}
	}
	return votes
}

// update runs a change under mu. It saves any steps before anyone can act on them, and tells those who wait if there is news.
func (s *Service) update(change func(chains []approval.Chain) (isNews bool)) error {
	s.mu.Lock()
	chains := slices.Clone(s.chains)
	isNews := change(chains)
	stepped := !slices.EqualFunc(chains, s.chains, func(a, b approval.Chain) bool { return a.Head() == b.Head() })
	var err error
	if stepped {
		if err = save(s.Dir, chains); err == nil {
			s.chains = chains
		}
	}
	if stepped = stepped && err == nil; stepped || isNews {
		s.version++
		close(s.changed)
		s.changed = make(chan struct{})
	}
	watchers := s.watchers
	s.mu.Unlock()
	if stepped {
		for _, f := range watchers {
			f()
		}
	}
	return err
}
