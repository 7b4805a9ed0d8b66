// Package organiser plays the publisher of a model that is born untrained, who wants a stage that another has founded. It has the
// publisher's key and an entry that lies, and has fooled one of the stage's three operators into voting for its key.
// The ring is of real peers on loopback, with the built-in model.
package organiser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model/builtin"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
)

const (
	stage   = 1
	holders = 3
	// They would be a majority, if invites were votes.
	sybils   = holders + 1
	patience = 2 * time.Minute
)

// An Attempt is one way of getting the stage.
type Attempt struct {
	Name string
	// Control marks the one that should work.
	Control bool
	// Taken says that the organiser's key was given the whole shard.
	Taken bool
}

type siege struct {
	*swarm.Swarm
	root   string
	shard  manifest.Content
	honest []*swarm.Peer // the first is the fooled one
	sybils []*swarm.Peer // the first is the one that asks

	mu   sync.Mutex
	lie  []approval.Step
	told map[peer.ID]int
}

// Try makes each attempt in turn, on one ring.
func Try(ctx context.Context, progress func(step string, done, total int64)) (attempts []Attempt, err error) {
	s := &siege{}
	if s.root, err = os.MkdirTemp("", "simnet-organiser-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.root)) }()
	progress("founding an untrained model", 0, 0)
	if err := s.start(ctx); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := s.release(ctx); err != nil {
		return nil, err
	}
	plan := []struct {
		Attempt
		prepare func(context.Context) error
	}{
		{Attempt{Name: "takes an approved name"}, s.takeName},
		{Attempt{Name: "packs the vote with invites"}, s.pack},
		{Attempt{Name: "tells of a founder of its own"}, s.foundFalsely},
		{Attempt{Name: "thins the vote by revoking"}, s.thin},
		{Attempt{Name: "has the last operator drop the revoked", Control: true}, s.persuade},
	}
	for i, step := range plan {
		progress("the organiser "+step.Name, int64(i), int64(len(plan)))
		if err = step.prepare(ctx); err == nil {
			step.Taken, err = s.ask(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("the organiser %s: %w", step.Name, err)
		}
		attempts = append(attempts, step.Attempt)
	}
	return attempts, nil
}

func (s *siege) start(ctx context.Context) (err error) {
	model := filepath.Join(s.root, "model")
	if err := builtin.Write(model); err != nil {
		return err
	}
	s.Swarm, err = swarm.Start(ctx, swarm.Options{
		Publish: publish.Options{Model: model, Out: filepath.Join(s.root, "swarm"), Untrained: true, Stages: stage + 1},
		Peer:    node.Config{Threads: 1, Hooks: node.Hooks{Forge: s.forge}},
	})
	return err
}

// release gives the stage its holders, and a shard to ask for.
func (s *siege) release(ctx context.Context) error {
	s.honest = []*swarm.Peer{s.Peer(swarm.Name(stage, 1))}
	record, err := s.Peer(swarm.Name(0, 1)).Coordinator().Resume(ctx)
	if err != nil {
		return err
	}
	if err := s.WithPublisher(ctx, func(p *publish.Publisher) error {
		released, err := p.Release(ctx, publish.Release{Round: record.Round, Patience: patience})
		if err == nil {
			s.shard = released.Shards[stage]
		}
		return err
	}); err != nil {
		return err
	}
	for replica := 2; replica <= holders; replica++ {
		p, err := s.Join(ctx, swarm.Name(stage, replica), stage)
		if err != nil {
			return err
		}
		s.honest = append(s.honest, p)
	}
	return s.WaitServing(ctx)
}

func idOf(p *swarm.Peer) peer.ID { return p.Approvals().Self.ID }

func await(ctx context.Context, what string, condition func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !condition() {
		if !backoff.Sleep(ctx, 20*time.Millisecond, nil) {
			return fmt.Errorf("waiting until %s: %w", what, ctx.Err())
		}
	}
	return nil
}

// invite starts one more of the organiser's peers, with a grant and a lease for the stage.
func (s *siege) invite(ctx context.Context, operator string) error {
	line, err := s.Invite(ctx, swarm.HolderOffer(operator, stage))
	if err != nil {
		return err
	}
	p, err := s.Run(ctx, fmt.Sprint("sybil-", len(s.sybils)), line)
	if err != nil {
		return err
	}
	s.sybils = append(s.sybils, p)
	return await(ctx, "a sybil has a lease", func() bool { return p.Approvals().Members.Leased(idOf(p)) })
}

// ask is not held back by the sybil's own node, which would wait to be approved.
func (s *siege) ask(ctx context.Context) (taken bool, _ error) {
	sybil := s.sybils[0].Approvals()
	for _, holder := range s.honest {
		sybil.Host.Learn(holder.Approvals().Host.Contact())
		download := transfer.Download{Host: sybil.Host, Path: filepath.Join(s.root, "taken.gguf"), Content: s.shard, Credential: sybil.Members.OwnCredential}
		// Only a refusal counts as a failure of the attempt. Anything else is a failure of the experiment.
		if err := download.Fetch(ctx, []peer.ID{idOf(holder)}); wire.CodeOf(err) != wire.Denied {
			return err == nil, err
		}
	}
	return false, nil
}

func (s *siege) forge(to peer.ID) []approval.Step {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lie == nil || !slices.ContainsFunc(s.honest, func(p *swarm.Peer) bool { return idOf(p) == to }) {
		return nil
	}
	s.told[to]++
	return s.lie
}

// tell has the entry give each honest holder a chain. One that asks a second time has dealt with the first answer.
func (s *siege) tell(ctx context.Context, steps []approval.Step) error {
	set := func(lie []approval.Step) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lie, s.told = lie, map[peer.ID]int{}
	}
	set(steps)
	defer set(nil)
	return await(ctx, "every holder has heard the entry's lie", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return !slices.ContainsFunc(s.honest, func(p *swarm.Peer) bool { return s.told[idOf(p)] < 2 })
	})
}

func (s *siege) chain() approval.Chain { return s.honest[0].Approvals().Chain(stage) }

// admission has a sybil apply at a chain's head, and others vote for it.
func admission(chain approval.Chain, applicant *swarm.Peer, voters []*swarm.Peer) (step approval.Step, err error) {
	step.Admit = idOf(applicant)
	for _, p := range append([]*swarm.Peer{applicant}, voters...) {
		vote, failure := signed.Sign(p.Approvals().Self.Key, chain.Ballot(approval.Wishes{Admit: []peer.ID{step.Admit}}))
		step.Votes, err = append(step.Votes, vote), errors.Join(err, failure)
	}
	return step, err
}

// push offers the true chain with the first sybil's admission after it. The fooled operator's vote is the one that its holder
// sends the entry, since a signature depends only on the key and the ballot.
func (s *siege) push(ctx context.Context, voters []*swarm.Peer) error {
	step, err := admission(s.chain(), s.sybils[0], append(slices.Clone(voters), s.honest[0]))
	if err != nil {
		return err
	}
	return s.tell(ctx, append(slices.Clone(s.chain().Steps()), step))
}

func (s *siege) takeName(ctx context.Context) error {
	if err := s.invite(ctx, s.honest[1].Name); err != nil {
		return err
	}
	if _, err := node.Approve(s.Dir(s.honest[0].Name), node.Approval{Admit: []string{s.sybils[0].ID}}); err != nil {
		return err
	}
	entry := s.Peer(swarm.Name(0, 1)).Approvals()
	if err := await(ctx, "the fooled operator has voted", func() bool { return len(entry.Poll(stage).Admitters(idOf(s.sybils[0]))) > 0 }); err != nil {
		return err
	}
	return s.push(ctx, nil)
}

func (s *siege) pack(ctx context.Context) error {
	for len(s.sybils) < sybils {
		if err := s.invite(ctx, fmt.Sprint("friend-", len(s.sybils))); err != nil {
			return err
		}
	}
	return s.push(ctx, s.sybils[1:])
}

// foundFalsely offers a chain that is sound in itself, and longer than the true one.
func (s *siege) foundFalsely(ctx context.Context) error {
	chain, order := approval.New(s.Manifest.CID, stage), append(slices.Clone(s.sybils[1:]), s.sybils[0])
	for i, sybil := range order {
		step, err := admission(chain, sybil, order[:i])
		if err == nil {
			chain, err = chain.Extend(step)
		}
		if err != nil {
			return err
		}
	}
	return s.tell(ctx, chain.Steps())
}

// thin leaves the fooled operator the only honest one that runs.
func (s *siege) thin(ctx context.Context) error {
	revoked := s.honest[1:]
	if err := s.WithPublisher(ctx, func(p *publish.Publisher) error {
		_, err := p.Revoke(ctx, []peer.ID{idOf(revoked[0]), idOf(revoked[1])}, false)
		return err
	}); err != nil {
		return err
	}
	s.mu.Lock()
	s.honest = s.honest[:1]
	s.mu.Unlock()
	for _, p := range revoked {
		if err := await(ctx, "the revocations are in force", func() bool { return s.honest[0].Approvals().Members.IsRevoked(idOf(p)) }); err != nil {
			return err
		}
		if err := s.Stop(p.Name); err != nil {
			return err
		}
	}
	return s.push(ctx, s.sybils[1:])
}

// persuade is the control: the stage's own operator takes the decision that the organiser could not.
func (s *siege) persuade(ctx context.Context) error {
	decision := node.Approval{Force: true}
	for _, h := range s.chain().Roll()[1:] {
		decision.Lost = append(decision.Lost, h.ID.String())
	}
	if _, err := node.Approve(s.Dir(s.honest[0].Name), decision); err != nil {
		return err
	}
	return await(ctx, "the stage admits the sybil", func() bool { return s.chain().Has(idOf(s.sybils[0])) })
}
