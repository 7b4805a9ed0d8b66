package approvals

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// Serve has an entry take votes, and tell the chains.
func (s *Service) Serve() {
	if s.Self.Manifest.Untrained && s.Self.IsEntry() {
		call.Serve(s.Host, s.Members.Guard("holders", func(m custody.Member) bool { return !m.IsClient() }), s.answer)
		foundersCall.Serve(s.Host, nil, s.answerFounders)
	}
}

func (s *Service) answer(ctx context.Context, from peer.ID, request news) (news, error) {
	standing, err := s.Members.Standing(from) // It may have changed since the guard, and a zero Member would pass for an entry.
	if err := cmp.Or(err, request.check(len(s.Self.Manifest.Stages))); err != nil {
		return news{}, err
	}
	sender := standing.Member
	if err := s.update(func(chains []approval.Chain) bool { return s.hear(chains, sender, request) }); err != nil {
		s.Log.Warn("cannot save a stage's approvals", "error", err)
		return news{}, wire.Refuse(wire.Unavailable, "the entry cannot write to its disk")
	}
	for stage := range request.Marks {
		request.Marks[stage].Steps = nil
	}
	s.mu.Lock()
	// Only a short request is kept waiting, so that no holder can fill this entry's memory with them.
	isCurrent, changed := request.Version == s.version && request.isShort(), s.changed
	s.mu.Unlock()
	patience := newsPatience
	if s.Forge != nil {
		patience = lookPeriod
	}
	if isCurrent {
		backoff.Sleep(ctx, patience, changed)
	}
	reply := s.newsFor(sender.Stage, request)
	if s.Forge != nil {
		if steps := s.Forge(from); steps != nil {
			reply.Marks[sender.Stage] = mark{Length: len(steps), Steps: steps}
		}
	}
	return reply, nil
}

func (s *Service) newsFor(stage int, request news) news {
	s.mu.Lock()
	defer s.mu.Unlock()
	votes := s.votesOf(stage)
	return news{Marks: marksFor(s.chains, request.Marks), Votes: votes[:min(len(votes), maxVotes)], Absent: s.absent[stage], Version: s.version}
}

// hear runs under mu. A holder may tell only of its own stage, or it could found another's.
// An entry that has just joined hears who founded it from the one that orders the steps, and not from whichever holder is quickest.
func (s *Service) hear(chains []approval.Chain, sender custody.Member, request news) (isNews bool) {
	for stage := 1; stage < len(chains); stage++ {
		if sender.IsEntry() || sender.Stage == stage {
			chains[stage] = follow(chains[stage], request.Marks[stage], func(c approval.Chain, step approval.Step) bool {
				return sender.IsEntry() || !c.Ousts(step, s.isGone) && (len(c.Steps()) > 0 || s.orders())
			})
		}
	}
	if sender.IsEntry() {
		return false
	}
	if chains[sender.Stage].Has(sender.ID) {
		s.heard[sender.ID] = time.Now()
	}
	if len(request.Votes) == 1 && isOwn(request.Votes[0], sender) && !bytes.Equal(request.Votes[0].Payload, s.votes[sender.ID].Payload) {
		s.votes[sender.ID], isNews = vote{request.Votes[0], sender.Stage}, true
	}
	if isNews {
		s.order(chains, sender.Stage)
	}
	return isNews
}

func isOwn(v approval.Vote, sender custody.Member) bool {
	ballot, err := v.Open(sender.ID)
	return err == nil && len(v.Payload) <= approval.MaxBallotBytes && (ballot.Operator == "" || ballot.Operator == sender.Operator)
}

// isGone runs under mu.
func (s *Service) isGone(id peer.ID) bool {
	return !s.Host.IsConnected(id) && time.Since(s.started) > s.Absence && time.Since(s.heard[id]) > s.Absence
}

// orders reports whether this is the founding entry or, in its absence, the one with the lowest ID.
func (s *Service) orders() bool {
	first, others := s.Self.Manifest.Entry, s.Members.Connected(custody.Member.IsEntry)
	return s.Self.ID == first || !slices.Contains(others, first) && slices.Min(append(others, s.Self.ID)) == s.Self.ID
}

// order takes the steps that a stage's votes carry, if this is the entry that does so. It runs under mu.
// Only the founding entry lets anyone found, since one that has just joined would take every stage for new.
func (s *Service) order(chains []approval.Chain, stage int) {
	if !s.orders() || s.Self.ID != s.Self.Manifest.Entry && len(chains[stage].Steps()) == 0 {
		return
	}
	for {
		step, carried := chains[stage].Count(s.votesOf(stage)).Next(s.isGone)
		if !carried {
			return
		}
		next, err := chains[stage].Extend(step)
		if err != nil { // The chain is full.
			return
		}
		chains[stage] = next
	}
}

// review forgets those who have gone without a place, notes who is absent, and takes the steps that have waited only for time to pass.
func (s *Service) review() error {
	return s.update(func(chains []approval.Chain) bool {
		before := len(s.votes)
		maps.DeleteFunc(s.votes, func(id peer.ID, v vote) bool {
			return !chains[v.stage].Has(id) && (!s.Host.IsConnected(id) || s.Members.IsRevoked(id))
		})
		isNews := len(s.votes) != before
		for stage := 1; stage < len(chains); stage++ {
			s.order(chains, stage)
			var absent []peer.ID
			for _, h := range chains[stage].Roll() {
				if !s.Host.IsConnected(h.ID) {
					absent = append(absent, h.ID)
				}
			}
			isNews, s.absent[stage] = isNews || !slices.Equal(absent, s.absent[stage]), absent
		}
		return isNews
	})
}
