package join

import (
	"crypto/rand"
	"strings"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, name string) *p2p.Host {
	key, _ := manifesttest.Key(name)
	book, err := p2p.OpenBook(folder.Dir(t.TempDir()))
	must(t, err)
	h, err := p2p.New(p2p.Config{Key: key, Book: book, Listen: []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/0")}})
	must(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func TestAnyKnownPeerGivesTheManifestOfAnEntryThatHasMoved(t *testing.T) {
	m := manifesttest.Publish(t, manifesttest.Description())
	publisher, _ := manifesttest.Key("publisher")
	ticket, err := custody.NewTicket(publisher, custody.Invite{Model: m.CID, Entry: m.Entry, Role: custody.Client}, nil, rand.Reader)
	must(t, err)
	joiner, holder, starting := start(t, "joiner"), start(t, "holder"), start(t, "starting")
	joiner.Book.Give(holder.Contact(), starting.Contact()) // The last given is the book's first.
	if _, err := fetchManifest(t.Context(), joiner, ticket); err == nil || !strings.Contains(err.Error(), "cannot reach the invite's entry") {
		t.Errorf("when nobody has it: %v", err)
	}
	ServeManifest(holder, m)
	if got, err := fetchManifest(t.Context(), joiner, ticket); err != nil || !got.CID.Equals(m.CID) {
		t.Errorf("when only the second peer has it: %v", err)
	}
}
