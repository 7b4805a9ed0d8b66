package publish

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
)

// offline spares an invite the search for a running entry.
func offline(p *Publisher, offer Offer) Offer {
	offer.Entry = p2p.Contact{ID: p.Manifest.Entry}
	return offer
}

func holding(stage int, operator string) Offer {
	return Offer{Role: custody.Holder, Stage: &stage, Operator: operator}
}

func tuning(operator string) Offer {
	return Offer{Role: custody.Client, Tune: true, Operator: operator}
}

func TestHoldersAndTunersNeedAName(t *testing.T) {
	o := tinyOptions(t)
	o.Unshielded = true
	p := openOffline(t, o)
	for _, offer := range []Offer{{Role: custody.Holder}, holding(0, ""), holding(1, " "), tuning("")} {
		_, err := p.Invite(t.Context(), offer)
		wantError(t, err, "--operator NAME")
	}
}

func TestInvitesAreRefusedExactlyWhenTheyWouldBreakCustody(t *testing.T) {
	o := tinyOptions(t)
	o.Operators = []string{"P0", " p1"}
	p := openOffline(t, o)
	stages, tuners := map[string]int{"p0": 1, "p1": 2}, map[string]bool{}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 100 {
		name, stage := fmt.Sprint("p", random.IntN(16)), random.IntN(3)
		offer, allowed := holding(stage, name), (stages[name] == 0 || stages[name] == stage) && (stage != 2 || !tuners[name])
		if stage == 0 {
			offer, allowed = tuning(name), stages[name] != 2
		}
		if _, err := p.Invite(t.Context(), offline(p, offer)); (err == nil) != allowed {
			t.Fatalf("invite %d, %+v, with stages %v and tuners %v: %v", i, offer, stages, tuners, err)
		}
		if allowed && stage == 0 {
			tuners[name] = true
		} else if allowed {
			stages[name] = stage
		}
		if i%20 == 0 {
			must(t, p.Close())
			p = openOffline(t, o)
		}
	}
	for _, offer := range []Offer{holding(1, "Publisher"), tuning("publisher"), holding(2, "publisher")} {
		_, err := p.Invite(t.Context(), offline(p, offer))
		must(t, err)
	}
}

func TestOnlyThePublisherTunesAModelWhoseLastStageIsOpen(t *testing.T) {
	o := tinyOptions(t)
	o.Open = []int{2}
	p := openOffline(t, o)
	_, err := p.Invite(t.Context(), offline(p, tuning("ada")))
	wantError(t, err, "--operator publisher")
	_, err = p.Invite(t.Context(), offline(p, tuning("publisher")))
	must(t, err)
}

func TestAClientWhomTheBookCannotTellFromATunerCountsAsOne(t *testing.T) {
	p := openOffline(t, tinyOptions(t))
	client, err := p.Invite(t.Context(), offline(p, Offer{Role: custody.Client, Operator: "ada"}))
	must(t, errors.Join(err, p.checkStage("ada", 2)))
	p.book.Invites[len(p.book.Invites)-1].Tune = nil
	wantError(t, p.checkStage("ada", 2), "`peernode revoke "+client.ID.String())
	must(t, errors.Join(p.saveRevocations([]peer.ID{client.ID}), p.checkStage("ada", 2)))
}

func TestFoundersAreNamed(t *testing.T) {
	o := tinyOptions(t)
	for want, names := range map[string][]string{
		"takes 2 names":       {"ada"},
		"stage 1 and stage 2": {"ada", "ADA "},
		"no name for stage 2": {"ada", ""},
		"shielded":            {"eve", "ada", "bob"},
	} {
		o.Operators = names
		_, err := Publish(t.Context(), o)
		wantError(t, err, want)
	}
	o.Operators, o.Unshielded = []string{"eve", "publisher", "Bob"}, true
	_, err := Publish(t.Context(), o)
	must(t, err)
	for stage, want := range []string{"eve", "publisher", "bob"} {
		if self, err := folder.Dir(StageDir(o.Out, stage)).Membership(); err != nil || self.Operator != want {
			t.Errorf("stage %d is %q's: %v", stage, self.Operator, err)
		}
	}
}
