package p2p

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/member/folder"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openBook(t *testing.T, dir string) *Book {
	book, err := OpenBook(folder.Dir(dir))
	must(t, err)
	return book
}

func listenOn(t *testing.T, dir, addr string) (*Host, error) {
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	must(t, err)
	return New(Config{Key: key, Book: openBook(t, dir), Listen: []ma.Multiaddr{ma.StringCast(addr)}})
}

func start(t *testing.T, dir string) *Host {
	h, err := listenOn(t, dir, "/ip4/127.0.0.1/tcp/0")
	must(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func TestAPortIsKeptAcrossRestartsAndNeverShared(t *testing.T) {
	dir := t.TempDir()
	first := start(t, dir)
	addr := first.Addrs()[0].String()
	if _, err := listenOn(t, t.TempDir(), addr); err == nil || !strings.Contains(err.Error(), "choose another --listen") {
		t.Errorf("a second host on the port gives %v", err)
	}
	must(t, first.Close())
	if again := start(t, dir).Addrs()[0].String(); again != addr {
		t.Errorf("it was at %s, and is now at %s", addr, again)
	}
}

func TestDialSearchesForAPeerThatHasMoved(t *testing.T) {
	h, moved, gone := start(t, t.TempDir()), start(t, t.TempDir()), start(t, t.TempDir())
	h.Book.Give(NewContact(moved.ID(), gone.Addrs()))
	must(t, gone.Close())
	if err := h.Dial(t.Context(), moved.ID()); err == nil || !strings.Contains(err.Error(), "does not answer at") {
		t.Errorf("with no finder: %v", err)
	}
	h.SetFinder(func(context.Context, peer.ID) ([]ma.Multiaddr, error) { return moved.Addrs(), nil })
	must(t, h.Dial(t.Context(), moved.ID()))
}

func TestSearchesThinOutWhileAPeerIsAbsent(t *testing.T) {
	var s retries
	began, count := time.Unix(0, 0), 0
	for at := time.Duration(0); at < 24*time.Hour; at += 15 * time.Second {
		if s.due("gone", began.Add(at)) {
			count++
		}
	}
	if count < 48 || count > 64 {
		t.Errorf("a day of redialling makes %d searches", count)
	}
	for i := range 2 {
		s.due("gone", began.Add(25*time.Hour))
		s.found("other", i == 1)
		if due := s.due("gone", began.Add(25*time.Hour+time.Second)); due != (i == 1) {
			t.Errorf("after meeting another peer, having been alone = %t, a search is due = %t", i == 1, due)
		}
	}
}

func TestAFullBookKeepsTheEntryInUse(t *testing.T) {
	book := openBook(t, t.TempDir())
	book.setInUse(func(id peer.ID) bool { return id == "0" })
	for i := range 3 * MaxEntries {
		book.AddEntry(peer.ID(strconv.Itoa(i)))
	}
	if got := book.Entries(); len(got) != MaxEntries || !slices.Contains(got, "0") || got[0] != peer.ID(strconv.Itoa(3*MaxEntries-1)) {
		t.Errorf("got %q", got)
	}
}

func TestAPeerGivenOnlyLoopbackListensOnlyThere(t *testing.T) {
	book := openBook(t, t.TempDir())
	book.Give(Contact{ID: "entry", Addrs: []string{"/ip4/127.0.0.1/tcp/4001"}})
	if got := DefaultListen("entry", book); !AllLoopback(got) || got[0].String() != "/ip4/127.0.0.1/tcp/4001" {
		t.Errorf("the entry listens on %v", got)
	}
	if got := DefaultListen("holder", book); !AllLoopback(got) || got[0].String() != "/ip4/127.0.0.1/tcp/0" {
		t.Errorf("a holder listens on %v", got)
	}
}
