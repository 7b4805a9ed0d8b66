package node_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/node"
)

// untrained makes startRing's ring that of a model which is born with the tiny one's shape and tokenizer.
func untrained(o *swarm.Options) { o.Publish.Untrained = true }

func wantRefusal(t *testing.T, what string, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("%s: got %v, and want an error with %q", what, err, words)
	}
}

// scale closes a round in which every holder has scaled its weights.
func (r *ring) scale(factor float32) (round int) {
	return r.changeWeights(func(_ string, values []float32) {
		for i := range values {
			values[i] *= factor
		}
	})
}

// negate takes two rounds, of which the second makes up for the rounding in the first.
func (r *ring) negate() {
	negated := map[string][]float32{}
	for range 2 {
		r.changeWeights(func(peer string, values []float32) {
			for i := len(negated[peer]); i < len(values); i++ {
				negated[peer] = append(negated[peer], -values[i])
			}
			copy(values, negated[peer])
		})
	}
}

func (r *ring) changeWeights(change func(peer string, values []float32)) (round int) {
	t, coordinator := r.t, r.Peer("stage-0").Coordinator()
	t.Helper()
	record, err := coordinator.Resume(t.Context())
	must(t, err)
	tokens := map[peer.ID]int{}
	for _, p := range r.Peers() {
		id := p.Approvals().Self.ID
		r.eventually(p.Name+" has the checkpoint", func() bool { return slices.Contains(coordinator.Current(p.Stage), id) })
		loan, err := p.Rounds().Borrow(t.Context(), record.Round+1, "", 1)
		must(t, err)
		values := loan.Replica.Values(nil)
		change(p.Name, values)
		must(t, loan.Replica.Set(values))
		loan.Return()
		tokens[id] = 1
	}
	outcome, err := coordinator.Close(t.Context(), tokens, nil)
	must(t, err)
	return outcome.Round
}

func (r *ring) releaseScaled(factor float32) (released *revision.Revision) {
	t, round := r.t, r.scale(factor)
	t.Helper()
	must(t, r.WithPublisher(t.Context(), func(p *publish.Publisher) (err error) {
		released, err = p.Release(t.Context(), publish.Release{Round: round, Patience: time.Minute})
		return err
	}))
	return released
}

func (r *ring) wantChat(tokens, revision int, want string) {
	r.t.Helper()
	if answer, err := r.chat(tokens, "", nil); err != nil || answer.Revision != revision || answer.Text != want {
		r.t.Fatalf("got %+v (%v), and revision %d should answer %q", answer, err, revision, want)
	}
}

func (r *ring) warns(name, words string) {
	r.t.Helper()
	r.eventually(name+" warns that "+words, func() bool {
		return slices.ContainsFunc(r.Peer(name).Status().Warnings, func(w string) bool { return strings.Contains(w, words) })
	})
}

func TestABornModelIsReleasedAndServedLikeAnyOther(t *testing.T) {
	r := startRing(t, 2, func(o *swarm.Options) { o.Publish.Untrained, o.Publish.Stages = true, 2 })
	for _, p := range r.Peers() {
		if want := p.Name == swarm.Name(p.Stage, 1); p.Approvals().IsFounder() != want || p.Dir().Has(folder.Shard) {
			t.Errorf("%s: founder is %v, and shard is %v", p.Name, !want, p.Dir().Has(folder.Shard))
		}
	}
	_, err := r.chat(4, "", nil)
	wantRefusal(t, "asking before a release", err, "nothing is released yet")
	r.update(publish.Update{TokenPrice: new(uint64(9))})

	var answers []string
	for _, factor := range []float32{8, 0.05} {
		released := r.releaseScaled(factor)
		r.settled(released.Number) // A release waits for only one entry.
		answer, err := r.chat(12, "", nil)
		if answers = append(answers, answer.Text); err != nil || answer.Revision != released.Number || answer.Revision != len(answers)+1 || answer.Price != 9 {
			t.Fatalf("revision %d is released, and the answer is %+v: %v", released.Number, answer, err)
		}
	}
	if answers[0] == answers[1] {
		t.Errorf("both releases answer %q", answers[0])
	}
	r.settled(3)
	must(t, r.Stop("stage-1"))
	r.wantChat(12, 3, answers[1]) // Its forks have the bridges that nobody has seen.
	r.client = r.client.Current(t.Context())
	if result, _ := tune(t, r.client, newJob(t, r.client, "pirate", 4), nil); result.Sealed || result.Last >= result.First {
		t.Errorf("tuning gave %+v", result)
	}
	r.update(publish.Update{TokenPrice: new(uint64(10))})
	_, err = r.chat(4, "pirate", nil)
	must(t, err)
	if remedy := versions.NewCatalogue(r.Manifest).LostPieceRemedy(); strings.Contains(remedy, "recover") {
		t.Errorf("with no sealed copies, the remedy for a lost piece is to %s", remedy)
	}

	_, err = r.tryUpdate(t.Context(), publish.Update{Model: r.model("model")})
	wantRefusal(t, "update --model", err, "born untrained")
	_, err = r.tryUpdate(t.Context(), publish.Update{Rollback: new(2)})
	wantRefusal(t, "update --rollback", err, "cannot be made again")
	must(t, r.WithPublisher(t.Context(), func(p *publish.Publisher) error {
		wantRefusal(t, "recover", p.Recover(t.Context(), publish.Recovery{Stages: []int{1}, Out: t.TempDir()}), "born untrained")
		_, err := p.Export(t.Context(), publish.Export{Version: "pirate", Out: t.TempDir()})
		wantRefusal(t, "export", err, "born untrained")
		members, err := p.Members(t.Context())
		if known := approvals.Founders(r.client.Dir, r.Manifest); len(known) != 2 || known[1].Operator != "stage-1" || !slices.Equal(members.Founders, known) {
			t.Errorf("the publisher has the founders %v, and a client %v", members.Founders, known)
		}
		return err
	}))
}

func TestAStageAdmitsAndDropsItsOwnHolders(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Untrained, o.Publish.Stages = true, 2 })
	ctx, founder := t.Context(), r.Peer("stage-1")
	released := r.releaseScaled(8)
	want, err := r.chat(8, "", nil)
	must(t, err)
	r.warns("stage-0", "stage 1 has one holder")
	r.warns("stage-1", "stage 1 has one holder")
	wantRefusal(t, "the only holder leaves", node.Leave(ctx, r.Dir("stage-1"), false), "still needed")

	invite, err := r.Invite(ctx, swarm.HolderOffer("ada", 1))
	must(t, err)
	ada, err := r.Run(ctx, "ada", invite)
	must(t, err)
	r.warns("stage-1", "peernode approve --dir "+r.Dir("stage-1")+" "+ada.ID)
	r.eventually("the joiner says what it needs", func() bool { return strings.Contains(ada.Status().Why, "peernode approve "+ada.ID) })
	if ada.Dir().Has(folder.ShardOf(released)) || ada.Dir().Has(folder.Links) {
		t.Fatal("a joiner has part of the stage before it is approved")
	}
	_, err = node.Approve(r.Dir("ada"), node.Approval{Admit: []string{ada.ID}})
	wantRefusal(t, "approving oneself", err, "no vote")
	_, err = node.Approve(r.Dir("stage-1"), node.Approval{Admit: []string{ada.ID[len(ada.ID)-6:]}})
	wantRefusal(t, "a short ID", err, "whole peer ID")

	// The founder votes while it is stopped, and loses its chain meanwhile.
	must(t, r.Stop("stage-1"))
	_, err = node.Approve(r.Dir("stage-1"), node.Approval{Admit: []string{" " + ada.ID + "\r\n"}})
	must(t, errors.Join(err, os.WriteFile(founder.Dir().Path(folder.Approvals), []byte("{"), 0o600)))
	r.rerun("stage-1")
	r.settled(1)
	r.eventually("the joiner has the checkpoint", func() bool { return len(r.Peer("stage-0").Coordinator().Current(1)) == 2 })

	// One of two is lost for good.
	must(t, r.Stop("stage-1"))
	r.warns("ada", "--lost "+founder.ID)
	_, err = node.Approve(r.Dir("ada"), node.Approval{Lost: []string{founder.ID}})
	wantRefusal(t, "dropping half the roll", err, "--force")
	_, err = node.Approve(r.Dir("ada"), node.Approval{Lost: []string{founder.ID}, Force: true})
	must(t, err)
	_, err = r.Join(ctx, "bob", 1)
	must(t, err)
	r.settled(1)
	r.rerun("stage-1")
	r.eventually("the founder hears that it is dropped", func() bool { return strings.Contains(r.Peer("stage-1").Status().Why, "dropped it") })

	// One that leaves takes its vote with it.
	leaving, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	r.eventually("the joiner has the checkpoint", func() bool { return len(r.Peer("stage-0").Coordinator().Current(1)) == 2 })
	must(t, errors.Join(r.Stop("ada"), node.Leave(leaving, r.Dir("ada"), false)))
	r.eventually("the roll is of one", func() bool { return len(r.Peer("bob").Approvals().Chain(1).Roll()) == 1 })
	r.wantChat(8, 1, want.Text)
}

func TestATrainedReleaseOfAPublishedModelIsRecoveredAsItBegan(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Stages, o.Publish.Recovery = 2, publish.RecoveryPath(o.Publish.Out) })
	ctx, published := t.Context(), alone(t, r.model("model"), 6)
	r.negate() // A Llama with every weight negated is the same function.
	r.releaseScaled(1)
	r.wantChat(6, 1, published)
	r.releaseScaled(0.25)
	if answer, err := r.chat(6, "", nil); err != nil || answer.Revision != 2 || answer.Text == published {
		t.Fatalf("the release answers %+v: %v", answer, err)
	}
	r.warns("stage-1", "the training is lost")
	must(t, r.Stop("stage-1"))
	must(t, r.WithPublisher(ctx, func(p *publish.Publisher) error {
		return p.Recover(ctx, publish.Recovery{Stages: []int{1}, Out: r.Dir("new")})
	}))
	r.rerun("new/stage-1")
	r.update(publish.Update{Rollback: new(0)})
	r.wantChat(6, 3, published)
	r.settled(3)
	if again := r.releaseScaled(-1); again.Number != 4 || again.Release.Round != 1 {
		t.Errorf("training began again with round %d, as revision %d", again.Release.Round, again.Number)
	}
}
