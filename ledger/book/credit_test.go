package book

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"
	"unicode"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

func openEntry(name string, saved State) *Book {
	b := open(name, name, common.Address{}, saved)
	b.config.Window, b.config.Slack = Unlimited, Unlimited
	return b
}

func spend(b *Book, client peer.ID, credits uint64) bool {
	return b.Earn(time.Time{}, client, credits, 1, minus(b.Limit(client), b.Account(client).SpentElsewhere())) == nil
}

func topUp(kind Kind, total uint64) (c Credit) {
	c.ToppedUp[kind] = total
	return c
}

// The twin keeps one plain table, where the books keep cached sums at two entries that restart and copy each other's rows.
func TestEntriesAllowExactlyWhatAPlainTableWould(t *testing.T) {
	share, clients := Share{Pool: "pool", Allowance: 60, Cap: 150}, []peer.ID{"a", "b", "c", "d"}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		entries := []*Book{openEntry("0", State{}), openEntry("1", State{})}
		own, spent, topped, refusals := map[peer.ID]uint64{}, map[peer.ID]uint64{}, map[peer.ID]uint64{}, 0
		// A client spends its own credit first, and never gives back what it has drawn.
		drawnBy := map[peer.ID]uint64{}
		for step := range 200 {
			at, client, amount := random.IntN(2), clients[random.IntN(len(clients))], 1+random.Uint64N(20)
			b := entries[at]
			err := b.Give(client, Credit{Share: share})
			switch random.IntN(20) {
			case 0:
				kind := []Kind{AsClient, AsInvite}[random.IntN(2)]
				to := []peer.ID{client, share.Pool}[kind]
				topped[to] += amount
				err = errors.Join(err, b.Give(to, topUp(kind, topped[to])), b.Give(to, topUp(kind, topped[to]-1)))
			case 1:
				invite := Credit{Invites: []Invite{{ID: "invite" + peer.ID(rune(step)), Credit: amount}}}
				own[client] += amount
				err = errors.Join(err, b.Give(client, invite), b.Give(client, invite))
			case 2:
				entries[at] = openEntry(string(rune('0'+at)), Salvage(b.State()))
			default:
				mine := min(amount, own[client]+topped[client]-spent[client])
				drawn := amount - mine
				for _, c := range clients {
					drawn += drawnBy[c]
				}
				want := drawnBy[client]+amount-mine <= share.Allowance && drawn <= share.Cap+topped[share.Pool]
				if got := spend(b, client, amount); got != want {
					t.Fatalf("seed %d, step %d: allowed %t, want %t", seed, step, got, want)
				} else if want {
					spent[client], drawnBy[client] = spent[client]+mine, drawnBy[client]+amount-mine
				} else {
					refusals++
				}
			}
			for _, row := range b.State().Accounts {
				err = errors.Join(err, entries[1-at].RecallAccount(id(b), row))
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if refusals == 0 {
			t.Errorf("seed %d never ran out of credit", seed)
		}
	}
}

func TestAClientThatSignsForTooMuchTakesOnlyItsAllowanceFromThePool(t *testing.T) {
	d, share := newDeal(t), Share{Pool: "pool", Allowance: 10, Cap: 100}
	d.expect(d.payee.Give(id(d.payer), Credit{Share: share}), nil)
	d.payee.Pool(share)
	receipt := must(d.payer.config.Signer.Receipt(&d.payee.config.Signer.Statement, record.Count{Amount: Unlimited, Tokens: 1}))
	must(d.offer(Request{Payer: d.payer.config.Signer.Statement, Receipt: receipt}))
	if _, left := d.payee.Pool(share); left != 90 {
		t.Errorf("%d are left", left)
	}
	d.expect(d.payee.Give(id(d.payer), Credit{Share: Share{Pool: "another", Cap: 1}}), ErrOtherPool)
}

func TestATopUpCountsOnceForAKeyThatIsItsOwnInviteAndAHolder(t *testing.T) {
	for kind := range Kinds {
		b := openEntry("entry", State{})
		b.config.Earnings = func(peer.ID) uint64 { return 1 }
		err := errors.Join(b.Give("key", Credit{Invites: []Invite{{ID: "key", Credit: 10}}, Share: EarningsOf("key")}), b.Give("key", topUp(kind, 100)))
		if err != nil || b.Limit("key") != 111 {
			t.Errorf("kind %d: the limit is %d: %v", kind, b.Limit("key"), err)
		}
	}
}

func TestSurchargesAtTwoEntriesAddUpAndLeaveThePool(t *testing.T) {
	entries, earnings := []*Book{openEntry("0", State{}), openEntry("1", State{})}, Credit{Share: EarningsOf("holder")}
	for _, b := range entries {
		b.config.Earnings = func(peer.ID) uint64 { return 100 }
		if err := errors.Join(b.Give("a", earnings), b.Give("b", earnings)); err != nil || !spend(b, "a", 10) {
			t.Fatal(err)
		}
		b.Surcharge("a", 1)
		b.Surcharge("a", 2)
	}
	b := entries[0]
	for _, row := range entries[1].State().Accounts {
		if err := errors.Join(b.RecallAccount(id(entries[1]), row), b.RecallAccount(id(entries[1]), row)); err != nil {
			t.Fatal(err)
		}
	}
	if spend(b, "a", 75) || spend(b, "b", 75) || !spend(b, "a", 74) {
		t.Errorf("the account is %+v", b.Account("a"))
	}
}

func TestEarningsAreSpentOnceByAFewKeysAndRevokedCreditNotAtAll(t *testing.T) {
	b, earnings := openEntry("entry", State{}), Credit{Share: Share{Pool: "holder", Allowance: Unlimited}}
	if err := b.Give("early", earnings); !errors.Is(err, ErrNoCredit) || len(b.accounts) > 0 {
		t.Errorf("a holder that has earned nothing got %v", err)
	}
	b.config.Earnings = func(peer.ID) uint64 { return 5 }
	for i := range MaxSpenders + 1 {
		key := peer.ID(rune('a' + i))
		if err := b.Give(key, earnings); (err == nil) != (i < MaxSpenders) || spend(b, key, 1) != (i < 5) {
			t.Errorf("key %d: %v, with a limit of %d", i, err, b.Limit(key))
		}
	}
	b.config.Revoked = func(id peer.ID) bool { return id == "leaked" }
	if err := b.Give("client", Credit{Invites: []Invite{{ID: "leaked", Credit: 1000}, {ID: "sound", Credit: 7}}}); err != nil || b.Limit("client") != 7 {
		t.Errorf("the limit is %d: %v", b.Limit("client"), err)
	}
}

func TestRevokingAnInviteTakesOnlyWhatIsLeftOfIt(t *testing.T) {
	// A letter redeems that invite, of 100, and its capital revokes it. s is a shared one, + a top-up of 100, and each dot spends 10.
	for story, want := range map[string]uint64{
		"b..........aB":             100,
		"b...aB":                    100,
		"ba...B":                    100,
		"ba...A":                    70,
		"ba...B.....":               50,
		"ba...B.....A+":             100,
		"b..........+B":             100,
		"b+....................aA":  0,
		"b.....sB":                  100,
		"s.....aS":                  100,
		"s.....a...A":               50,
		"cba............CB........": 20,
	} {
		revoked := map[peer.ID]bool{}
		b, other := openEntry("0", State{}), openEntry("1", State{})
		b.config.Revoked = func(id peer.ID) bool { return revoked[id] }
		other.config.Revoked = b.config.Revoked
		for _, step := range story {
			var err error
			switch {
			case step == '.' && !spend(b, "client", 10):
				err = ErrNoCredit
			case step == '+':
				err = b.Give("client", topUp(AsClient, 100))
			case step == 's':
				err = b.Give("client", Credit{Share: Share{Pool: "s", Allowance: 100, Cap: 100}})
			case unicode.IsLower(step):
				err = b.Give("client", Credit{Invites: []Invite{{ID: peer.ID(step), Credit: 100}}})
			case unicode.IsUpper(step):
				revoked[peer.ID(unicode.ToLower(step))] = true
			}
			if err := errors.Join(err, other.RecallAccount(id(b), b.Account("client"))); err != nil {
				t.Fatalf("%s: %v", story, err)
			}
		}
		for at, b := range []*Book{b, other} {
			if left := minus(b.Limit("client"), b.Account("client").Spent().Amount); left != want {
				t.Errorf("%s leaves %d at entry %d, want %d", story, left, at, want)
			}
		}
	}
}
