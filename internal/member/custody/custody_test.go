package custody

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q", err, words)
	}
}

func id(name string) peer.ID {
	_, id := manifesttest.Key(name)
	return id
}

func sign[T signed.Statement](t testing.TB, name string, statement T) signed.Value[T] {
	key, _ := manifesttest.Key(name)
	value, err := signed.Sign(key, statement)
	must(t, err)
	return value
}

// A world is a publisher and one entry, whose disk is saved.
type world struct {
	t       testing.TB
	m       *manifest.Manifest
	source  *rand.ChaCha8
	now     time.Time
	entry   *Admission
	saved   []Binding
	diskErr error
	revoked Revocations
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, m: manifesttest.Publish(t, manifesttest.Description()), source: rand.NewChaCha8([32]byte{}), now: time.Unix(2e9, 0)}
	w.restart()
	return w
}

func (w *world) restart() {
	key, _ := manifesttest.Key("entry")
	w.entry = NewAdmission(w.m, key, w.saved)
}

func (w *world) ticketFrom(publisher string, invite Invite) *Ticket {
	key, _ := manifesttest.Key(publisher)
	ticket, err := NewTicket(key, invite, nil, w.source)
	must(w.t, err)
	return ticket
}

func (w *world) ticket(invite Invite) *Ticket {
	invite.Model, invite.Entry, invite.Expires = w.m.CID, id("entry"), w.now.Add(time.Hour)
	return w.ticketFrom("publisher", invite)
}

func (w *world) submit(application Application, from string) (Grant, error) {
	return w.entry.Redeem(application, id(from), w.now, w.revoked.Covers, func(b Binding) error {
		if w.diskErr == nil {
			w.saved = append(w.saved, b)
		}
		return w.diskErr
	})
}

func (w *world) redeem(ticket *Ticket, name string, openStage int) (Grant, error) {
	application, err := ticket.Apply(id(name), openStage)
	must(w.t, err)
	return w.submit(application, name)
}

func (w *world) admit(name string, invite Invite) (Grant, Member) {
	grant, err := w.redeem(w.ticket(invite), name, NoStage)
	must(w.t, err)
	member, err := grant.Verify(w.m)
	must(w.t, err)
	return grant, member
}

func (w *world) revoke(id peer.ID) {
	_, err := w.revoked.Add(w.m, sign(w.t, "publisher", Revocation{Model: w.m.CID, ID: id}))
	must(w.t, err)
}

func (w *world) lease(issuer string, issuerGrant, grant Grant, member Member) Credential {
	key, _ := manifesttest.Key(issuer)
	tenancy, err := NewTenancy(key, issuerGrant, member, "", w.now.Add(time.Hour))
	must(w.t, err)
	return Credential{Grant: grant, Tenancy: &tenancy}
}

// The model here is the rules as the operator's guide gives them.
func TestAdmissionKeepsItsRulesThroughRestartsAndFullDisks(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(15) {
		w, random := newWorld(t), rand.New(rand.NewPCG(seed, 0))
		var tickets []*Ticket
		bound, used, stages := map[[2]peer.ID]bool{}, map[peer.ID]bool{}, map[peer.ID]int{}
		for step := range 40 {
			if step%4 == 0 {
				tickets = append(tickets, w.ticket(Invite{Role: []Role{Holder, Client, OpenHolder}[random.IntN(3)], Stage: random.IntN(3)}))
				w.now, w.diskErr = w.now.Add(10*time.Minute), []error{nil, nil, nil, errors.New("disk full")}[random.IntN(4)]
				w.restart()
			}
			ticket, name := tickets[random.IntN(len(tickets))], fmt.Sprint(random.IntN(6))
			invite, subject := ticket.Invite, id(name)
			if random.IntN(40) == 0 {
				w.revoke([]peer.ID{subject, invite.ID}[random.IntN(2)])
			}
			stage, want := map[Role]int{Holder: invite.Stage, Client: NoStage, OpenHolder: 2}[invite.Role], ""
			switch held, known := stages[subject]; {
			case w.revoked.Has(subject) || w.revoked.Has(invite.ID):
				want = "revoked"
			case bound[[2]peer.ID{invite.ID, subject}]:
			case used[invite.ID] && invite.Role != OpenHolder:
				want = "already been used"
			case !w.now.Before(invite.Expires):
				want = "expired"
			case known && held != stage:
				want = "another role"
			case w.diskErr != nil:
				want = "disk full"
			}
			outcomes[want]++
			grant, err := w.redeem(ticket, name, 2)
			if want != "" {
				wantError(t, err, want)
				continue
			}
			member, verifyErr := grant.Verify(w.m)
			if err != nil || verifyErr != nil || member.ID != subject || member.Stage != stage {
				t.Fatalf("seed %d, step %d: %+v, %v, %v", seed, step, member, err, verifyErr)
			}
			bound[[2]peer.ID{invite.ID, subject}], used[invite.ID], stages[subject] = true, true, stage
		}
	}
	if len(outcomes) != 6 {
		t.Errorf("some rule was never met: %v", outcomes)
	}
}

func TestAnEntryRefusesWhatTheInviteDoesNotOffer(t *testing.T) {
	w := newWorld(t)
	genuine := w.ticket(Invite{Role: Holder, Stage: 1})
	variant := func(publisher string, change func(*Invite)) *Ticket {
		invite := genuine.Invite
		change(&invite)
		return w.ticketFrom(publisher, invite)
	}
	greedy := *genuine
	greedy.Invite.Stage = 2
	for want, ticket := range map[string]*Ticket{
		"wrong key":              variant("stranger", func(*Invite) {}),
		"another model":          variant("publisher", func(i *Invite) { i.Model = w.m.Text.CID }),
		"redeemed at entry":      variant("publisher", func(i *Invite) { i.Entry = id("another entry") }),
		"does not cover stage 9": variant("publisher", func(i *Invite) { i.Stage = 9 }),
		"does not cover stage 1": variant("publisher", func(i *Invite) { i.Role = "of a later release" }),
		"does not cover stage 0": variant("publisher", func(i *Invite) { i.Role = OpenHolder }),
		"does not cover stage 2": &greedy,
	} {
		_, err := w.redeem(ticket, "joiner", 0)
		wantError(t, err, want)
	}
	application, err := genuine.Apply(id("joiner"), NoStage)
	must(t, err)
	_, err = w.submit(application, "eavesdropper")
	wantError(t, err, "another key")
	if len(w.saved) > 0 {
		t.Errorf("refusals used up %d invites", len(w.saved))
	}
}

func TestStrangersCannotCrowdOutTheInvited(t *testing.T) {
	w := newWorld(t)
	for i := range maxOpenBindings {
		w.saved = append(w.saved, Binding{Invite: "open", Subject: peer.ID(fmt.Sprint(i)), Stage: 2})
	}
	w.restart()
	_, err := w.redeem(w.ticket(Invite{Role: OpenHolder}), "stranger", 2)
	wantError(t, err, "as many peers as it can")
	w.admit("friend", Invite{Role: Holder, Stage: 2})
}

func TestAGrantNeedsAllThreeSignatures(t *testing.T) {
	w := newWorld(t)
	grant, member := w.admit("holder", Invite{Role: Holder, Stage: 1})
	other, _ := w.admit("other", Invite{Role: Holder, Stage: 1})
	theft := Binding{Invite: member.Invite, Subject: id("thief"), Stage: 1}
	for name, forged := range map[string]Grant{
		"no binding":           {Application: grant.Application},
		"another's binding":    {grant.Application, other.Binding, nil},
		"bound by the joiner":  {grant.Application, sign(t, "holder", Binding{member.Invite, member.ID, 1}), nil},
		"claimed by the entry": {Application{grant.Invite, sign(t, "entry", Claim{id("thief"), 1})}, sign(t, "entry", theft), nil},
	} {
		if _, err := forged.Verify(w.m); err == nil {
			t.Errorf("%s: the grant verifies", name)
		}
	}
}

func TestOnlyACurrentLeaseFromAnEntryGetsOnlyItsOwnShard(t *testing.T) {
	w := newWorld(t)
	entryGrant, entry := w.admit("second entry", Invite{Role: Holder})
	grant, member := w.admit("holder", Invite{Role: Holder, Stage: 1})
	clientGrant, client := w.admit("client", Invite{Role: Client})
	for _, forged := range []Credential{
		w.lease("holder", grant, grant, member), w.lease("holder", entryGrant, grant, member),
		w.lease("second entry", entryGrant, grant, entry), w.lease("second entry", entryGrant, clientGrant, client),
	} {
		_, err := forged.Verify(w.m)
		wantError(t, err, "lease")
	}
	standing, err := w.lease("second entry", entryGrant, grant, member).Verify(w.m)
	must(t, err)
	must(t, standing.MayFetchShard(1, w.now, nil))
	wantError(t, standing.MayFetchShard(2, w.now, nil), "only its own stage")
	wantError(t, Standing{Member: client}.MayFetchShard(0, w.now, nil), "only its own stage")
	wantError(t, Standing{Member: member}.MayFetchShard(1, w.now, nil), "lapsed")
	wantError(t, standing.MayFetchShard(1, w.now.Add(time.Hour), nil), "lapsed")
	must(t, Standing{Member: entry}.MayFetchShard(0, w.now, &w.revoked))
	w.revoke(entry.ID)
	wantError(t, standing.MayFetchShard(1, w.now, &w.revoked), "lapsed")
	w.revoke(member.Invite)
	wantError(t, standing.MayFetchShard(1, w.now, &w.revoked), "revoked")
}

func TestRevocationsAreASetThatOnlyThePublisherGrows(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"a", "b", "a", "c"} {
		w.revoke(id(name))
	}
	var relayed Revocations
	for step, i := range []int{2, 0, 2, 1} {
		if bytes.Equal(relayed.Digest(), w.revoked.Digest()) {
			t.Fatal("different sets have one digest")
		}
		if news, err := relayed.Add(w.m, w.revoked.All()[i]); err != nil || news != (step != 2) {
			t.Fatalf("step %d: news %t, %v", step, news, err)
		}
	}
	_, err := relayed.Add(w.m, sign(t, "entry", Revocation{Model: w.m.CID, ID: id("d")}))
	wantError(t, err, "wrong key")
	_, err = relayed.Add(w.m, sign(t, "publisher", Revocation{Model: w.m.Text.CID, ID: id("d")}))
	wantError(t, err, "another model")
	if !bytes.Equal(relayed.Digest(), w.revoked.Digest()) || relayed.Has(id("d")) || len(relayed.Proof(Member{ID: id("d"), Invite: id("b")})) != 1 {
		t.Error("the sets differ")
	}
	relayed.all = make([]signed.Value[Revocation], MaxRevocations)
	_, err = relayed.Add(w.m, sign(t, "publisher", Revocation{Model: w.m.CID, ID: id("d")}))
	wantError(t, err, "at most")
}

func FuzzCredential(f *testing.F) {
	w := newWorld(f)
	entryGrant, entry := w.admit("second entry", Invite{Role: Holder})
	grant, member := w.admit("holder", Invite{Role: Holder, Stage: 1})
	data, _ := json.Marshal(w.lease("second entry", entryGrant, grant, member))
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		var credential Credential
		if json.Unmarshal(data, &credential) != nil {
			return
		}
		if got, err := credential.Verify(w.m); err == nil && (got.Member != member && got.Member != entry || got.LeaseEnds.After(w.now.Add(time.Hour))) {
			t.Fatalf("%+v was never granted", got)
		}
	})
}
