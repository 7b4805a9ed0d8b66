package node_test

import (
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/issue"
	"github.com/gimbal/gimbal/transform/mesh"
)

func TestThePublishersKeyOpensNoBornStage(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Untrained, o.Publish.Stages = true, 2 })
	ctx, m, holder, entry := t.Context(), r.Manifest, r.Peer("stage-1").Approvals(), r.Peer("stage-0").Approvals()
	key, _, err := folder.Dir(publish.Dir(r.Dir(""))).Key()
	must(t, err)
	book, err := p2p.OpenBook(folder.Dir(t.TempDir()))
	must(t, err)
	host, err := p2p.New(p2p.Config{Key: key, Book: book})
	must(t, err)
	defer func() { must(t, host.Close()) }()
	host.Learn(holder.Host.Contact())
	must(t, host.Dial(ctx, holder.Self.ID))

	_, in, err := transform.NewLink(transform.Secret{}, m.Config.Width, 0, 1, rand.Reader)
	must(t, err)
	if issue.Send(ctx, host, holder.Self.ID, mesh.Record{End: in, Neighbour: entry.Self.ID}) == nil {
		t.Error("a holder has taken a port that the publisher knows")
	}

	type foundingLink struct {
		wire.Body
		Link transform.LinkID `json:"link"`
	}
	found := wire.Call[foundingLink, struct{}]{Protocol: wire.ID("found"), MaxReply: 1 << 10, Timeout: silent}
	_, err = found.Do(ctx, entry.Host, holder.Self.ID, foundingLink{wire.Body{Bytes: make([]byte, len(transform.Secret{}))}, in.Link})
	wantRefusal(t, "a second founding link", err, "no further founding link")

	recoveryKey, err := signed.Sign(key, versions.RecoveryKey{Model: m.CID, Key: make([]byte, 32)})
	must(t, err)
	if taken, _ := versions.NewCatalogue(m).SetRecoveryKey(recoveryKey); taken {
		t.Error("a holder would seal its files to the publisher's key")
	}

	own := revision.Describe(m.CID, m.Description)
	own.Number, own.Shards = 1, slices.Repeat([]manifest.Content{manifest.DescribeBytes([]byte("known weights"))}, 2)
	own.Canary = manifest.Canary{Prompt: []int32{1}, IDs: []int32{1}, Logits: []float32{1}}
	proof, err := signed.Sign(key, own)
	must(t, err)
	_, err = revision.Verify(m, proof)
	wantRefusal(t, "a revision with the publisher's shards", err, "have not released")

	// With another config, even no shards would be other weights, whose training would replace the holders' checkpoints.
	reborn := revision.Describe(m.CID, m.Description)
	reborn.Number, reborn.Config.RopeTheta = 1, 2*m.Config.RopeTheta
	proof, err = signed.Sign(key, reborn)
	must(t, err)
	_, err = revision.Verify(m, proof)
	wantRefusal(t, "a revision with another config", err, "config cannot change")

	// A joiner that takes itself for the founder asks for founding links and for forks, with a real lease.
	invite, err := r.Invite(ctx, swarm.HolderOffer("stage-1", 1))
	must(t, err)
	sybil, err := r.Run(ctx, "sybil", invite)
	must(t, err)
	self := sybil.Approvals().Self
	must(t, r.Stop("sybil"))
	ballot := func(voter folder.Membership, chain approval.Chain, admit peer.ID) approval.Vote {
		vote, err := signed.Sign(voter.Key, chain.Ballot(approval.Wishes{Admit: []peer.ID{admit}}))
		must(t, err)
		return vote
	}
	founding := approval.Step{Admit: self.ID, Votes: []approval.Vote{ballot(self, approval.New(m.CID, 1), self.ID)}}
	chain, err := approval.New(m.CID, 1).Extend(founding)
	must(t, err)
	// Its honest code would ask only those on its own roll, so the test puts the true holder there.
	second := approval.Step{Admit: holder.Self.ID, Votes: []approval.Vote{ballot(self, chain, holder.Self.ID), ballot(holder.Self, chain, holder.Self.ID)}}
	must(t, sybil.Dir().Write(folder.Approvals, map[int][]approval.Step{1: {founding, second}}))
	r.rerun("sybil")
	r.warns("sybil", "other approved holders")
	r.warns("sybil", "lease")
	if links := r.Peer("sybil").Status().Links; len(links) > 0 || !r.Peer("sybil").Approvals().IsFounder() {
		t.Errorf("a second founder has the links %v", links)
	}

	// The holder takes no link, piece or shard from a key that its stage has not approved, whoever names that as a source.
	stranger := r.Peer("sybil").Approvals().Host
	holder.Host.Learn(stranger.Contact())
	_, err = holder.Members.Greet(ctx, self.ID)
	must(t, err)
	var asked atomic.Int32
	count := func(s network.Stream) {
		if s.Conn().RemotePeer() == holder.Self.ID {
			asked.Add(1)
		}
		_ = s.Reset()
	}
	stranger.SetStreamHandler(wire.ID("chunk"), count)
	host.SetStreamHandler(wire.ID("chunk"), count)
	host.SetStreamHandler(wire.ID("hello"), count) // It comes before any request for a fork.
	r.Peer("stage-1").Links().Advise([]peer.ID{m.Publisher}, false)
	hold := wire.Call[versions.PieceRequest, struct{}]{Protocol: wire.ID("piece"), MaxReply: 4 << 10, Timeout: silent}
	_, err = hold.Do(ctx, entry.Host, holder.Self.ID, versions.PieceRequest{Claim: versions.Claim{Run: versions.Run{Tuner: self.ID, ID: "run"}}, Piece: own.Shards[1], From: []p2p.Contact{stranger.Contact()}})
	wantRefusal(t, "a piece from a stranger", err, "gave its piece")
	own.Release = &revision.Release{}
	for stage, shard := range own.Shards {
		cut, err := signed.Sign(self.Key, revision.Cut{Model: m.CID, Stage: stage, Shard: shard.CID})
		must(t, err)
		own.Release.Cuts = append(own.Release.Cuts, cut)
	}
	proof, err = signed.Sign(key, own)
	must(t, err)
	planted, err := revision.Verify(m, proof)
	must(t, err)
	store, err := revisions.Open(folder.Dir(t.TempDir()), m, custody.Member{}, 0)
	must(t, errors.Join(err, store.Change(func(s *revision.State) { s.Learn(planted, time.Now()) })))
	for range 2 { // The second offer finds a holder that has been waiting, and has it try again.
		r.eventually("the holder finds no source for the publisher's shard", func() bool {
			progress, err := store.Exchange(ctx, host, holder.Self.ID, false, revisions.Note{Offer: &revisions.Offer{Revision: planted.ID}})
			return err == nil && strings.Contains(progress.Why, "waiting for another holder")
		})
		time.Sleep(300 * time.Millisecond)
	}
	if asked.Load() > 0 {
		t.Errorf("the holder has asked the publisher's keys for %d files or links", asked.Load())
	}

	// A holder that has lost its chain must not found or join another with the weights that it has.
	must(t, r.Stop("sybil"))
	for _, name := range []string{"stage-1", "stage-0"} {
		must(t, r.Stop(name))
	}
	must(t, os.Remove(folder.Dir(r.Dir("stage-1")).Path(folder.Approvals)))
	must(t, folder.Dir(r.Dir("stage-0")).Write(folder.Approvals, map[int][]approval.Step{1: {founding}}))
	r.rerun("stage-0")
	r.rerun("stage-1")
	veteran := r.Peer("stage-1")
	r.eventually("it hears of the false founder", func() bool { return veteran.Approvals().Chain(1).Has(self.ID) })
	r.eventually("it says what it has lost", func() bool { return strings.Contains(veteran.Status().Why, string(folder.Approvals)) })
	if veteran.Approvals().Admits(1, self.ID) || len(r.Peer("stage-0").Approvals().Poll(1).Applicants()) > 0 {
		t.Error("it has gone over to the false founder")
	}
}
