package approvals

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
)

const (
	// A peer looks this often for new entries, and for a change in its operator's wishes.
	lookPeriod   = 250 * time.Millisecond
	reviewPeriod = time.Second
)

// Run votes at each entry and follows its chains, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	if !s.Self.Manifest.Untrained {
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	if s.Self.IsEntry() {
		running.Go(func() {
			for backoff.Sleep(ctx, reviewPeriod, nil) {
				_ = s.review() // A holder's next call meets the same fault, and reports it.
			}
		})
	}
	wake := backoff.NewNudge()
	s.Members.Watch(wake.Send)
	var following sync.Map
	for ok := true; ok; ok = backoff.Sleep(ctx, lookPeriod, wake) {
		for _, entry := range s.Members.Connected(custody.Member.IsEntry) {
			if _, busy := following.LoadOrStore(entry, true); !busy {
				running.Go(func() {
					defer following.Delete(entry)
					if err := s.followEntry(ctx, entry); ctx.Err() == nil {
						s.Log.Debug("cannot exchange approvals with an entry", "peer", p2p.Short(entry), "error", err)
						backoff.Sleep(ctx, lookPeriod, nil)
					}
				})
			}
		}
	}
}

// ballot is nil in a peer that has nothing to say. One that has ever had links never applies: it has weights, and has lost its chain.
func (s *Service) ballot() *approval.Ballot {
	stage := s.Self.Stage
	switch chain := s.Chain(stage); {
	case stage == 0 || chain.Dropped(s.Self.ID):
	case chain.Has(s.Self.ID):
		var wishes approval.Wishes
		if s.Dir.ReadIfPresent(folder.Wishes, &wishes) != nil {
			wishes = approval.Wishes{} // Status then asks the operator again.
		}
		return new(chain.Ballot(wishes))
	case !s.Dir.Has(folder.Links) && (len(chain.Steps()) == 0 || s.Self.Manifest.NeedsApproval(stage)):
		return new(chain.Application(approval.Holder{ID: s.Self.ID, Operator: s.Self.Operator}))
	}
	return nil
}

func (s *Service) followEntry(ctx context.Context, entry peer.ID) error {
	defer s.notePart(entry, false)
	var last news
	for {
		ballot := s.ballot()
		s.mu.Lock()
		request := news{Marks: marksFor(s.chains, last.Marks), Version: last.Version}
		s.mu.Unlock()
		if ballot != nil {
			vote, err := signed.Sign(s.Self.Key, *ballot)
			if err != nil {
				return err
			}
			request.Votes = []approval.Vote{vote}
		}
		reply, err := s.ask(ctx, entry, request, ballot)
		if errors.Is(err, errOutdated) {
			continue
		} else if err == nil {
			err = s.take(entry, reply)
		}
		if err != nil {
			return err
		}
		isMoving := !slices.EqualFunc(reply.Marks, last.Marks, func(a, b mark) bool { return a.Head == b.Head && a.From == b.From })
		if last = reply; isMoving { // Either end may have more steps for the other, so the next answer must not wait.
			last.Version = 0
		}
	}
}

var errOutdated = errors.New("the ballot has changed")

// ask gives up waiting for news once this peer has some of its own.
func (s *Service) ask(ctx context.Context, entry peer.ID, request news, ballot *approval.Ballot) (news, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var looking sync.WaitGroup
	defer looking.Wait()
	defer cancel(nil)
	looking.Go(func() {
		for backoff.Sleep(ctx, lookPeriod, nil) {
			if !reflect.DeepEqual(ballot, s.ballot()) {
				cancel(errOutdated)
			}
		}
	})
	reply, err := call.Do(ctx, s.Host, entry, request)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}

func (s *Service) take(entry peer.ID, reply news) error {
	if err := reply.check(len(s.Self.Manifest.Stages)); err != nil {
		return err
	}
	err := s.update(func(chains []approval.Chain) bool {
		for stage := 1; stage < len(chains); stage++ {
			chains[stage] = follow(chains[stage], reply.Marks[stage], func(approval.Chain, approval.Step) bool { return true })
		}
		if !s.Self.IsEntry() {
			clear(s.votes)
			s.absent[s.Self.Stage] = reply.Absent
			for _, v := range reply.Votes {
				s.votes[v.Signer] = vote{v, s.Self.Stage}
			}
		}
		return false
	})
	own, chain := reply.Marks[s.Self.Stage], s.Chain(s.Self.Stage)
	s.notePart(entry, !isPrefix(own, chain) && (own.Length <= len(chain.Steps()) || own.From == 0 && len(chain.Steps()) > 0))
	return err
}

func (s *Service) notePart(entry peer.ID, parted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.parted, entry); parted {
		s.parted[entry] = true
	}
}

// Resign takes a holder that is leaving for good off its stage's roll, at entries that it has greeted.
func Resign(ctx context.Context, h host.Host, self folder.Membership, entries []peer.ID) error {
	m := self.Manifest
	if !m.Untrained || self.IsEntry() {
		return nil
	}
	resignation, err := signed.Sign(self.Key, approval.New(m.CID, self.Stage).Resignation())
	for _, entry := range entries {
		_, failure := call.Do(ctx, h, entry, news{Marks: make([]mark, len(m.Stages)), Votes: []approval.Vote{resignation}})
		err = errors.Join(err, failure)
	}
	return err
}
