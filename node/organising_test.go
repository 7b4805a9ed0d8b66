package node_test

import (
	"errors"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/ledger/census"
)

func (r *ring) revokeOperator(operator string) {
	r.t.Helper()
	must(r.t, r.WithPublisher(r.t.Context(), func(p *publish.Publisher) error {
		ids, err := p.Targets(nil, operator)
		if err == nil {
			_, err = p.Revoke(r.t.Context(), ids, false)
		}
		return err
	}))
}

func (r *ring) clientInvite(offer publish.Offer) string {
	r.t.Helper()
	offer.Role = custody.Client
	invite, err := r.Invite(r.t.Context(), offer)
	must(r.t, err)
	return invite
}

func (r *ring) greet(c *client.Client) error {
	_, err := c.Chat(r.t.Context(), client.Request{Messages: []client.Message{{Role: "user", Content: "a"}}, MaxTokens: 2}, nil)
	return err
}

func TestThePublisherRevokesAndInvitesDuringAnUpdate(t *testing.T) {
	r := startRing(t, 1, updatable)
	_, err := r.Join(t.Context(), "thief", 1)
	must(t, err)
	r.settled(0)
	var building sync.Once
	var beside *publish.Publisher
	outcome := r.update(publish.Update{
		Model: r.newer("newer", 2),
		Progress: func(string, int64, int64) {
			building.Do(func() { r.clientInvite(publish.Offer{Operator: "cy"}) })
		},
		Signed: func(*revision.Revision) {
			if _, err := r.tryUpdate(t.Context(), publish.Update{}); !errors.Is(err, folder.ErrInUse) || !strings.Contains(err.Error(), "updating") {
				t.Errorf("a second update: %v", err)
			}
			r.revokeOperator("thief")
			// Holders now have two connections to the publisher's key, and only the older one offers shards.
			beside, err = publish.Open(t.Context(), publish.Config{Dir: publish.Dir(r.Dir("")), Peers: r.Addrs()})
			must(t, err)
			_, err = beside.Versions(t.Context())
			must(t, err)
			go func() {
				_, err := beside.Members(t.Context())
				if err := errors.Join(err, beside.Close()); err != nil {
					t.Error(err)
				}
			}()
		},
	})
	if files := r.files("thief"); len(outcome.Holders) != len(r.Manifest.Stages) || len(files) != 1 || files[0] != "shard.gguf" {
		t.Errorf("the revoked holder has %v, and the holders are %+v", files, outcome.Holders)
	}
	r.revokeOperator("cy") // The book still has that invite.
	r.wantAnswer(1, alone(t, r.model("newer"), 4))
}

func TestAClientIsServedUntilAllItsInvitesAreRevoked(t *testing.T) {
	r := startRing(t, 1, nil)
	join := func(invite string) *client.Client {
		c, err := client.Open(t.Context(), client.Config{Dir: r.Dir("cy"), Invite: invite, Peers: r.Addrs()})
		must(t, err)
		t.Cleanup(func() { must(t, c.Close()) })
		return c
	}
	isListedRevoked := func(c *client.Client) bool {
		_, id, err := c.Dir.Key()
		must(t, err)
		members := r.Peer("stage-0").Register().Report(1).Members
		return members[slices.IndexFunc(members, func(m census.MemberRow) bool { return m.Peer == id })].Revoked
	}
	own := join(r.clientInvite(publish.Offer{Operator: "cy"}))
	must(t, r.greet(own))
	must(t, own.Close())
	shared := r.clientInvite(publish.Offer{Operator: "class", Credit: new(uint64(1000)), Cap: 2000})
	running := join(shared)
	must(t, r.greet(running))

	r.revokeOperator("class")
	must(t, r.greet(running))
	must(t, running.Close())
	reopened := join(shared)
	if err := r.greet(reopened); err != nil || isListedRevoked(reopened) {
		t.Errorf("with its own invite left: %v", err)
	}
	r.revokeOperator("cy")
	if err := r.greet(reopened); !errors.Is(err, custody.ErrRevoked) || !isListedRevoked(reopened) {
		t.Errorf("with no invite left: %v", err)
	}
	_ = reopened.Close() // It can no longer pay.
	must(t, r.greet(join(r.clientInvite(publish.Offer{Operator: "cyrus"}))))
}

func TestAClientWithNoLogIsToldOfANewPriceButNotOfOneBeforeItsTime(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Publish.Prices = &manifest.Prices{Token: 701, LayerToken: 1} })
	var heard lockedBuffer
	log.SetOutput(&heard) // Other tests' prices may get here too.
	defer log.SetOutput(os.Stderr)
	must(t, r.client.Close())
	r.update(publish.Update{TokenPrice: new(uint64(702))})
	c, err := client.Open(t.Context(), client.Config{Dir: r.Dir("new"), Invite: r.clientInvite(publish.Offer{}), Peers: r.Addrs()})
	must(t, err)
	defer func() { must(t, c.Close()) }()
	must(t, r.greet(c))
	r.update(publish.Update{TokenPrice: new(uint64(703))})
	must(t, r.greet(c))
	if said := heard.String(); strings.Contains(said, "was 701") || !strings.Contains(said, "now 703 credits, and was 702") {
		t.Errorf("the default log has %q", said)
	}
}
