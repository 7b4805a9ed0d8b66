package custody

import (
	"testing"

	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

func TestOnlyAHolderCanLetAnotherKeySpendAndThatKeyIsOnlyAClient(t *testing.T) {
	w := newWorld(t)
	publisher, _ := manifesttest.Key("publisher")
	delegated := func(invite Invite, signer, subject string) (Member, error) {
		grant, err := Found(w.m, publisher, id("holder"), invite, w.source)
		must(t, err)
		holder, err := grant.Verify(w.m)
		must(t, err)
		grant.Delegation = new(sign(t, signer, Delegation{Invite: holder.Invite, Subject: id(subject)}))
		return grant.Verify(w.m)
	}
	holder := Invite{Role: Holder, Stage: 1, Operator: "ada"}
	spender, err := delegated(holder, "holder", "spender")
	if must(t, err); spender != (Member{ID: id("spender"), Stage: NoStage, Operator: "ada", Invite: spender.Invite, Earner: id("holder")}) {
		t.Errorf("got %+v", spender)
	}
	revocation := sign(t, "publisher", Revocation{Model: w.m.CID, ID: id("holder")})
	_, err = w.revoked.Add(w.m, revocation)
	if must(t, err); !w.revoked.Covers(spender) || len(w.revoked.Proof(spender)) != 1 {
		t.Error("the holder's revocation leaves its spender")
	}

	_, err = delegated(holder, "spender", "spender")
	wantError(t, err, "wrong key")
	_, err = delegated(holder, "holder", "holder")
	wantError(t, err, "another key")
	_, err = delegated(Invite{Role: Holder}, "holder", "spender")
	wantError(t, err, "its own work")
	_, err = delegated(Invite{Role: Client, Credit: 5, Tune: true}, "holder", "spender")
	wantError(t, err, "earns nothing")
}
