package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
)

func (r *ring) members(flags ...string) publish.Census {
	r.t.Helper()
	return decode[publish.Census](r.t, r.run(append([]string{"members", "--dir", "publisher", "--json"}, flags...)...))
}

func (r *ring) member(c publish.Census, operator string) census.MemberRow {
	r.t.Helper()
	at := slices.IndexFunc(c.Members, func(m census.MemberRow) bool { return m.Operator == operator })
	if at < 0 {
		r.t.Fatalf("%s is not among %+v", operator, c.Members)
	}
	return c.Members[at]
}

// cost is what the question costs, which the first client has asked once.
func (r *ring) cost() uint64 {
	return decode[ledger.Report](r.t, r.run("ledger", "--dir", "client", "--json")).Balance.Spent
}

func (r *ring) refused(dir string, words ...string) {
	r.t.Helper()
	r.start(question("--dir", dir)...).fails(append(words, "out of credit")...)
}

func TestMembersKeepTheirNamesAndCanBeRevokedByAShortID(t *testing.T) {
	r := newRing(t)
	r.rotate = "1h"
	r.found("--operators", "ada,bob", "--recovery", "recovery.json")
	r.serve("second", "--join", r.invite("--stage", "1", "--operator", "ada"))
	r.ask("--dir", "cy", "--join", r.invite("--client", "--operator", "Cy", "--credit", "100000"))
	r.invite("--stage", "2", "--operator", "dee")
	r.invite("--client", "--operator", "eve", "--expires", "1ms")
	r.waitServing()

	all := r.members()
	cy, bob := r.member(all, "cy"), r.member(all, "bob")
	if cy.Role != "client" || cy.Online || time.Since(cy.LastSeen) > patience || cy.Spent != r.cost() || *cy.Left != 100000-cy.Spent || *cy.TokensLeft != *cy.Left/all.TokenPrice {
		t.Errorf("cy is %+v", cy)
	}
	if bob.Role != "holder" || *bob.Stage != 2 || !bob.Online || all.Stages[1].Help != "" || !all.Stages[2].Weakest {
		t.Errorf("bob is %+v, and the stages %+v", bob, all.Stages)
	}
	if i := all.Invites; len(i) != 2 || i[0].Operator+i[0].State+i[1].Operator+i[1].State != "deeunusedeveexpired" {
		t.Errorf("the invites are %+v", i)
	}
	for _, dir := range []string{"s0", "s1", "cy"} {
		eventually(t, dir+"'s ledger names bob", func() bool {
			if dir == "cy" {
				r.ask("--dir", dir)
			}
			return strings.Contains(strings.Join(strings.Fields(r.run("ledger", "--dir", dir)), " "), "bob "+bob.Peer.String())
		})
	}

	// No member but an entry may read the list, or learn a client's name.
	for _, g := range []*guest{r.guest("nosy", custody.Client, "--client"), r.guest("host", custody.Holder, "--stage", "2")} {
		entry := r.member(all, "publisher").Peer
		_, err := g.members.Greet(t.Context(), entry)
		must(t, err)
		_, listErr := census.List(t.Context(), g.host, entry)
		_, topUpErr := census.TopUp(t.Context(), g.host, entry, census.Recipient{ID: g.ID}, 5)
		if wire.CodeOf(listErr) != wire.Denied || wire.CodeOf(topUpErr) != wire.Denied {
			t.Errorf("a member's list ended with %v, and its top-up with %v", listErr, topUpErr)
		}
		dir := folder.Dir(t.TempDir())
		census.LearnNames(t.Context(), g.host, dir, entry, []ledger.Contribution{{Peer: cy.Peer}, {Peer: bob.Peer}})
		if names := census.ReadNames(dir, g.Manifest); len(names) != 1 || names[bob.Peer.String()] != "bob" {
			t.Errorf("a member was told %v", names)
		}
	}

	r.start("revoke", "--dir", "publisher", "abcdef").fails("no member or invite", "peernode members")
	wantWords(t, r.run("revoke", "--dir", "publisher", printable.ShortID(r.status("second").Peer)), "Revoked ada (holder of stage 1")
	r.peers["second"].fails("revoked")
	delete(r.peers, "second")

	r.kill("s2", "s0")
	if offline := r.members(); offline.Entries != 0 || r.member(offline, "bob").Online || offline.Stages[0].Help == "" {
		t.Errorf("with no entry: %+v", offline)
	}
	must(t, os.Remove(r.folder("publisher").Path(folder.Members))) // So the names below are the entry's own.
	r.serve("s0")
	after := r.members("--peer", r.addr("s0"))
	if bob = r.member(after, "bob"); bob.Online || bob.LastSeen.IsZero() || bob.Tokens == 0 || *bob.Left != bob.Earned || r.member(after, "cy").LastSeen.IsZero() {
		t.Errorf("after a restart: %+v", after.Members)
	}
	wantWords(t, r.run("members", "--dir", "publisher"), "last seen", "revoked", "expired", "peernode recover --stage 2")

	holder := r.addr("s1")
	r.lose("s0")
	r.run(recovery("--stage", "0,2", "--out", "new", "--peer", holder)...)
	r.serve("new/stage-0")
	r.members("--peer", r.addr("new/stage-0"))
	m, err := r.folder("publisher").Manifest()
	must(t, err)
	eventually(t, "a recovered entry has the names", func() bool {
		return census.ReadNames(r.folder("new/stage-0"), m)[cy.Peer.String()] == "cy"
	})
}

func TestTopUpsAndSecondInvitesAddUpAtEveryEntry(t *testing.T) {
	r := newRing(t)
	r.rotate = "1h"
	r.found("--stages", "2")
	cost := fmt.Sprint(r.cost())
	r.serve("second", "--join", r.invite("--stage", "0"))
	r.waitServing()
	r.kill("second")
	must(t, os.CopyFS(r.path("backup"), os.DirFS(r.path("publisher"))))

	invite := func() string { return r.invite("--client", "--operator", "cy", "--credit", cost) }
	first := invite()
	r.ask("--dir", "cy", "--join", first)
	r.ask("--dir", "cy", "--join", invite())
	r.start(question("--dir", "cy", "--join", first)...).fails("out of credit", "top up")

	// The publisher dies after the entry has the top-up, and before it can say so.
	p, err := publish.Open(t.Context(), publish.Config{Dir: r.path("publisher")})
	must(t, err)
	err = p.Credit(t.Context(), publish.TopUp{Operator: "cy", Credits: r.cost()}, func(publish.ToppedUp) error { return os.ErrClosed })
	if must(t, p.Close()); !errors.Is(err, os.ErrClosed) {
		t.Fatal(err)
	}
	credit := func(dir string) string { return r.run("credit", "--dir", dir, "--operator", " CY", "--add", cost) }
	wantWords(t, credit("publisher"), "Nothing more was added", "Left to spend: "+cost+" credits")
	wantWords(t, credit("backup"), "Added "+cost, fmt.Sprintf("Left to spend: %d credits", 2*r.cost()))

	// The second entry has missed all of that, and never meets the first again.
	r.stop("s0")
	r.start("credit", "--dir", "publisher", "--operator", "cy", "--add", "5").fails("added nothing", "no entry answers")
	r.serve("second")
	r.waitServing()
	r.ask("--dir", "cy", "--peer", r.addr("second"))
	r.ask("--dir", "cy")
	r.refused("cy")
	wantWords(t, r.run("ledger", "--dir", "cy"), "0 (0 tokens)")
}

func TestASharedInviteHasAnAllowanceForEachAndACapInAll(t *testing.T) {
	r := newRing(t)
	r.rotate = "1h"
	r.found("--stages", "2")
	cost := fmt.Sprint(r.cost())
	r.start("invite", "--dir", "publisher", "--client", "--cap", "5").fails("needs --credit")
	shared := r.invite("--client", "--operator", "class", "--credit", cost, "--cap", fmt.Sprint(2*r.cost()))
	r.ask("--dir", "a", "--join", shared)
	r.refused("a")
	r.ask("--dir", "b", "--join", shared)
	r.start(question("--dir", "c", "--join", shared)...).fails("out of credit")

	r.kill("s0")
	r.serve("s0")
	r.waitServing()
	entry := r.addr("s0")
	r.start(question("--dir", "c", "--peer", entry)...).fails("out of credit")
	wantWords(t, r.run("credit", "--dir", "publisher", "--peer", entry, "--operator", "class", "--add", cost), "Raised the cap")
	r.ask("--dir", "c")
	_, id, err := r.folder("c").Key()
	must(t, err)
	r.run("credit", "--dir", "publisher", printable.ShortID(id.String()), "--add", cost)
	r.ask("--dir", "c")
	r.refused("c")
	if i := r.members().Invites[0]; i.Users != 3 || i.Spent != 3*r.cost() || *i.Left != 0 {
		t.Errorf("the invite is %+v", i)
	}
}

func TestAHolderSpendsWhatItHasEarnedOnceWhileItServes(t *testing.T) {
	r := newRing(t)
	r.rotate = "1h"
	// The holder's own questions earn it a little, but never enough for another.
	r.found("--stages", "2", "--operators", "ada", "--token-price", "1000", "--layer-price", "1")
	r.start(question("--dir", "s0")...).fails("reports its own work")
	r.refused("s1", "earn")
	// The list lags behind the work, so asking until it showed enough could earn two answers' worth.
	holder, err := r.folder("s1").Membership()
	must(t, err)
	for earned := 0; earned < 2000; earned += 99 * holder.Held().Layers.Len() {
		r.ask("--ignore-eos", "--no-speculation", "--max-tokens", "100")
	}
	eventually(t, "ada is paid", func() bool { return r.member(r.members(), "ada").Earned >= 2000 })
	tiny := func() *process {
		return r.start("chat", "--dir", "s1", "--raw", "--prompt", "a", "--max-tokens", "1", "--json")
	}
	got := decode[answer](t, tiny().succeeds())
	spent := uint64(1000 * (got.PromptTokens + 1))
	if ada := r.member(r.members(), "ada"); ada.Spent != spent || *ada.Left != ada.Earned-spent {
		t.Errorf("ada is %+v, and spent %d", ada, spent)
	}
	wantWords(t, r.run("ledger", "--dir", "s1"), fmt.Sprintf("spent %d credits", spent), "To spend")

	// A new key for the same holder finds the same earnings spent.
	must(t, os.RemoveAll(string(r.folder("s1").Spender())))
	tiny().fails("out of credit")
	r.run("credit", "--dir", "publisher", "--operator", "ada", "--add", "100000")
	tiny().succeeds()
	r.run("revoke", "--dir", "publisher", "--force", r.status("s1").Peer)
	tiny().fails("revoked")
}
