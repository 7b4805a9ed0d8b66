package custody

import (
	"crypto/rand"
	"testing"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

func TestOnlyAFounderHoldsAnAttestedStageWithoutAReport(t *testing.T) {
	d := manifesttest.Description()
	d.Stages[1].Custody = manifest.Attested
	d.Attestation = &manifest.Policy{SNP: []manifest.SNPGuest{{Product: "Milan", Measurement: make([]byte, 48), MinTCB: manifest.SNPTCB{SNP: 1}}}}
	m := manifesttest.Publish(t, d)
	publisher, _ := manifesttest.Key("publisher")
	bindOwn := func(role Role, stage int, binder string) (Member, error) {
		ticket, err := NewTicket(publisher, Invite{Model: m.CID, Entry: id("entry"), Role: role, Stage: stage}, nil, rand.Reader)
		must(t, err)
		application, err := ticket.Apply(id("vm"), stage)
		must(t, err)
		key, _ := manifesttest.Key(binder)
		grant, err := application.BindOwn(m, key)
		if err != nil {
			return Member{}, err
		}
		return grant.Verify(m)
	}
	if member, err := bindOwn(AttestedHolder, 1, "vm"); err != nil || !member.Attested {
		t.Errorf("got %+v, %v", member, err)
	}
	for what, c := range map[string]struct {
		role   Role
		stage  int
		binder string
	}{
		"an ordinary invite to the stage":     {Holder, 1, "entry"},
		"an open invite":                      {OpenHolder, 1, "entry"},
		"a VM's invite to another stage":      {AttestedHolder, 2, "vm"},
		"an ordinary invite, bound by itself": {Holder, 2, "vm"},
	} {
		if _, err := bindOwn(c.role, c.stage, c.binder); err == nil {
			t.Errorf("%s made a member", what)
		}
	}
	grant, err := Found(m, publisher, id("founder"), Invite{Role: Holder, Stage: 1}, rand.Reader)
	must(t, err)
	if member, err := grant.Verify(m); err != nil || member.Attested {
		t.Errorf("the founder: %+v, %v", member, err)
	}
}
