package record

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	p2pcrypto "github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testNetwork() Network { return Network{Model: "model"} }

func signerOn(n Network, identity, key string) *Signer {
	return must(NewSigner(n,
		must(p2pcrypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(crypto.Keccak256([]byte(identity))))),
		must(crypto.ToECDSA(crypto.Keccak256([]byte(key)))), common.Address{}))
}

func signer(name string) *Signer { return signerOn(testNetwork(), name, name) }

// In these tests a proof is the entry's name.
func newBoard() *Board {
	return NewBoard(NewVerifier(testNetwork(), func(proof []byte) (peer.ID, error) {
		if !bytes.HasPrefix(proof, []byte("entry")) {
			return "", errors.New("not an entry")
		}
		return signer(string(proof)).Statement.Peer, nil
	}))
}

func paid(entry, holder string, tokens uint64) *Record {
	from, to := signer(entry), &signer(holder).Statement
	return &Record{Entry: from.Statement, Proof: []byte(entry), Holder: to, Receipt: must(from.Receipt(to, Priced(tokens, 3)))}
}

func flagged(entry, holder, reason string, time uint64) *Record {
	from := signer(entry)
	flag := must(from.Flag(Flag{Holder: signer(holder).Statement.Peer, Reason: reason, Time: time}))
	return &Record{Entry: from.Statement, Proof: []byte(entry), Flag: flag}
}

func TestSignatureIsEthAccounts(t *testing.T) {
	var pinned struct {
		Key     string
		Domain  Domain
		Receipt Receipt
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/receipt.json")), &pinned); err != nil {
		t.Fatal(err)
	}
	if err := pinned.Receipt.Verify(pinned.Domain); err != nil {
		t.Error(err)
	}
	ours := pinned.Receipt
	if err := ours.Sign(pinned.Domain, must(crypto.HexToECDSA(pinned.Key))); err != nil || !bytes.Equal(ours.Signature, pinned.Receipt.Signature) {
		t.Errorf("signed %s (%v), want %s", ours.Signature, err, pinned.Receipt.Signature)
	}
}

func TestForgeriesAreRefused(t *testing.T) {
	other := signer("other").Statement
	for name, forge := range map[string]func(r *Record){
		"amount raised":           func(r *Record) { r.Receipt.Amount++ },
		"tokens raised":           func(r *Record) { r.Receipt.Tokens++ },
		"payout diverted":         func(r *Record) { r.Receipt.Payout, r.Holder.Payout = other.Address, other.Address },
		"another holder":          func(r *Record) { r.Holder = &other },
		"holder renamed":          func(r *Record) { r.Holder.Peer = other.Peer },
		"holder's second peer ID": func(r *Record) { r.Holder = &signerOn(testNetwork(), "twin", "holder").Statement },
		"another entry's proof":   func(r *Record) { r.Proof = []byte("entry 2") },
		"proof too long":          func(r *Record) { r.Proof = bytes.Repeat([]byte("entry"), MaxProof) },
		"not an entry":            func(r *Record) { *r = *paid("client", "holder", 9) },
		"no receipt":              func(r *Record) { r.Receipt = nil },
		"receipt and flag":        func(r *Record) { r.Flag = flagged("entry", "holder", "noise", 1).Flag },
		"flag moved":              func(r *Record) { *r = *flagged("entry", "holder", "noise", 1); r.Flag.Holder = other.Peer },
		"flag lifted by others":   func(r *Record) { *r = *flagged("entry", "holder", "noise", 1); r.Flag.Reason = "" },
		"entry's key replaced": func(r *Record) {
			thief := signer("thief")
			thief.Statement.Peer = r.Entry.Peer
			thief.Statement.Signature = must(testNetwork().sign(thief.Statement.hash("model"), thief.key))
			r.Entry, r.Receipt = thief.Statement, must(thief.Receipt(r.Holder, Priced(9, 3)))
		},
		"payout chosen by the entry": func(r *Record) {
			diverted := *r.Holder
			diverted.Payout = other.Address
			r.Receipt = must(signer("entry").Receipt(&diverted, Priced(9, 3)))
		},
		"another model": func(r *Record) {
			r.Receipt = must(signerOn(Network{Model: "other"}, "entry", "entry").Receipt(r.Holder, Priced(9, 3)))
		},
		"another chain": func(r *Record) {
			r.Receipt = must(signerOn(Network{Model: "model", Domain: Domain{ChainID: 1}}, "entry", "entry").Receipt(r.Holder, Priced(9, 3)))
		},
	} {
		verifier, r := newBoard().verifier, paid("entry", "holder", 9)
		if err := verifier.Record(r); err != nil { // which also fills the verifier's memory
			t.Fatal(err)
		}
		if forge(r); verifier.Record(r) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestAFlagCannotActOnATerminal(t *testing.T) {
	for _, reason := range []string{"\x1b[2J", "two\nlines", "\u202e", "\xff", strings.Repeat("x", maxReason+1)} {
		r := flagged("entry", "holder", "noise", 1)
		r.Flag.Reason = reason
		r.Flag.Signature = must(testNetwork().sign(r.Flag.hash("model", r.Entry.Peer), signer("entry").key))
		if _, err := newBoard().Merge(r); err == nil {
			t.Errorf("accepted %q", reason)
		}
	}
}

func TestBoardsConvergeInAnyOrder(t *testing.T) {
	records := []*Record{
		paid("entry 1", "a", 1), paid("entry 1", "a", 5), paid("entry 1", "a", 30), paid("entry 2", "a", 12),
		paid("entry 1", "b", 7), paid("entry 1", "entry 1", 20),
		flagged("entry 1", "a", "noise", 1), flagged("entry 1", "a", "", 2),
		flagged("entry 2", "b", "one story", 5), flagged("entry 2", "b", "another story", 5),
	}
	var first []Contribution
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		boards, twice := []*Board{newBoard(), newBoard()}, slices.Concat(records, records)
		for _, i := range random.Perm(len(twice)) {
			must(boards[random.IntN(2)].Merge(twice[i]))
		}
		for i, to := range boards { // each has heard only some, and catches up a record at a time
			for news := true; news; {
				page := must(boards[1-i].Newer(to.Summary(), 1))
				news = len(page) > 0 && must(to.Merge(page[0]))
			}
			if first == nil {
				first = Tally(to.Records())
			}
			if got := Tally(to.Records()); !reflect.DeepEqual(got, first) {
				t.Fatalf("seed %d: %v, but first %v", seed, got, first)
			}
		}
	}
	id := func(name string) peer.ID { return signer(name).Statement.Peer }
	if len(first) != 3 || len(first[2].Flags) != 1 {
		t.Fatalf("got %v", first)
	}
	want := []Contribution{
		{Peer: id("a"), Tokens: 42, Amount: 126},
		{Peer: id("entry 1"), Tokens: 20, Amount: 60, SelfReported: true},
		{Peer: id("b"), Tokens: 7, Amount: 21, Flags: first[2].Flags},
	}
	if !reflect.DeepEqual(first, want) {
		t.Errorf("got %v, want %v", first, want)
	}
}

func TestOneEntryCannotFillTheBoard(t *testing.T) {
	board, template := newBoard(), paid("entry 1", "a", 1)
	must(board.Merge(template))
	var err error
	for i := range maxRecordsPerEntry {
		r := *template
		r.Holder = &Statement{Peer: peer.ID(strconv.Itoa(i))}
		_, err = board.Restore(&r)
	}
	if !errors.Is(err, ErrBoardFull) || board.Len() != maxRecordsPerEntry {
		t.Errorf("%d records, and the last gave %v", board.Len(), err)
	}
	if !must(board.Merge(paid("entry 1", "a", 2))) || !must(board.Merge(paid("entry 2", "a", 1))) {
		t.Error("an update, or another entry's record, was refused")
	}
}

func TestCountsSaturate(t *testing.T) {
	top := Count{math.MaxUint64, math.MaxUint64}
	if top.Plus(Count{1, 1}) != top || Priced(1<<40, 1<<40).Amount != math.MaxUint64 || (Count{1, 5}).Minus(Count{2, 2}) != (Count{0, 3}) {
		t.Error("a count wrapped round")
	}
}

func TestParseAddress(t *testing.T) {
	const good = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed" // from EIP-55
	for _, text := range []string{good, " " + good + "\r\n", strings.ToLower(good), strings.ToUpper(good), good[2:]} {
		if got, err := ParseAddress(text); err != nil || got.Hex() != good {
			t.Errorf("%q: %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", good[:41], good[:41] + "e", common.Address{}.Hex()} {
		if _, err := ParseAddress(text); err == nil {
			t.Errorf("accepted %q", text)
		}
	}
}

// FuzzMerge changes records as they travel: none may then claim anything that was not signed.
func FuzzMerge(f *testing.F) {
	genuine := []*Record{paid("entry", "holder", 9), flagged("entry", "holder", "noise", 1)}
	for _, r := range genuine {
		f.Add(must(json.Marshal(r)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		board := newBoard()
		_, _ = board.Newer(data, 1)
		var r *Record
		if json.Unmarshal(data, &r) != nil {
			return
		}
		signed := func(g *Record) bool { return reflect.DeepEqual(Tally([]*Record{g}), Tally([]*Record{r})) }
		if news, _ := board.Merge(r); news && !slices.ContainsFunc(genuine, signed) {
			t.Errorf("accepted %s", data)
		}
	})
}
