package backup

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOnlyTheShardOpensAPageAndOnlyAsItsAuthors(t *testing.T) {
	entry, other, client := test.RandPeerIDFatal(t), test.RandPeerIDFatal(t), test.RandPeerIDFatal(t)
	pages := must(NewPages(entry, []byte("stage 0")))
	pages.Put(book.Account{Payer: client, Earned: record.Priced(5, 1)})
	sealed := must(pages.Sealed())[0].Sealed
	recovered := must(NewPages(other, []byte("stage 0")))
	if got := must(recovered.Open(entry, sealed)); len(got) != 1 || got[0].Payer != client || got[0].Earned.Tokens != 5 {
		t.Errorf("got %+v", got)
	}
	_, asAnothers := recovered.Open(other, sealed)
	_, byAHolder := must(NewPages(other, []byte("stage 1"))).Open(entry, sealed)
	_, cut := recovered.Open(entry, sealed[:5])
	if asAnothers == nil || byAHolder == nil || cut == nil || bytes.Contains(sealed, []byte(client.String())) {
		t.Errorf("got %v, %v and %v", asAnothers, byAHolder, cut)
	}
}

func TestAHolderLacksNoAccountWhileThePagesDouble(t *testing.T) {
	entry := test.RandPeerIDFatal(t)
	pages, held := must(NewPages(entry, []byte("stage 0"))), map[int][]book.Account{}
	for written := 0; written < 5*accountsPerPage; written += 50 {
		for range 50 {
			pages.Put(book.Account{Payer: test.RandPeerIDFatal(t)})
		}
		var found map[peer.ID]bool
		for _, page := range must(pages.Sealed()) {
			held[page.Number], found = must(pages.Open(entry, page.Sealed)), map[peer.ID]bool{}
			for _, accounts := range held {
				for _, a := range accounts {
					found[a.Payer] = true
				}
			}
			if len(found) < written {
				t.Fatalf("%d accounts of %d, after page %d", len(found), written, page.Number)
			}
		}
		if len(found) != written+50 {
			t.Fatalf("%d accounts of %d", len(found), written+50)
		}
	}
	if len(held) != 8 {
		t.Errorf("%d pages", len(held))
	}
}

func TestAStoreListsWhatIsNewAndOutlastsARestart(t *testing.T) {
	dir, entry, now := t.TempDir(), test.RandPeerIDFatal(t), time.Now()
	pages := OpenStore(dir, now)
	first := pages.Write(Name{entry, 0}, []byte("a"))
	since := pages.List(0).Until
	if err := errors.Join(first, pages.Write(Name{entry, 1}, []byte("b"))); err != nil {
		t.Fatal(err)
	}
	if got := pages.List(since).Pages; len(got) != 1 || got[0] != (Listed{Name{entry, 1}, Digest([]byte("b"))}) {
		t.Errorf("got %v", got)
	}
	for _, clock := range []time.Duration{time.Second, -time.Hour} {
		if pages = OpenStore(dir, now.Add(clock)); len(pages.List(since).Pages) != 2 || string(pages.Read(Name{entry, 0})) != "a" {
			t.Errorf("got %v", pages.List(since))
		}
	}
	for number, size := range map[int]int{-1: 1, MaxPages: 1, 0: MaxPageBytes + 1} {
		if err := pages.Write(Name{entry, number}, make([]byte, size)); !errors.Is(err, ErrLimit) {
			t.Errorf("page %d of %d bytes: %v", number, size, err)
		}
	}
}
