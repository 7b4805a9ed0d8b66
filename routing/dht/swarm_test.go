package dht_test

import (
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/routing/dht"
)

func TestOneHoldersAddressLeadsToEveryLiveRecord(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const life = 3 * time.Second
	ctx, model := t.Context(), t.TempDir()
	must(testmodel.Write(model, 1))
	s, err := swarm.Start(ctx, swarm.Options{Publish: publish.Options{Model: model, Out: t.TempDir()}, Peer: node.Config{Threads: 1, Hooks: node.Hooks{RecordLife: life}}})
	must(err)
	defer func() { must(s.Close()) }()
	// More peers than a record has copies, so that no one peer knows all.
	for replica := 2; replica <= 5; replica++ {
		for stage := 1; stage <= 2; stage++ {
			_, err := s.Join(ctx, swarm.Name(stage, replica), stage)
			must(err)
		}
	}

	book, err := p2p.OpenBook(folder.Dir(t.TempDir()))
	must(err)
	known, err := p2p.ParsePeers(s.Peer("stage-2").Status().Addrs, "")
	must(err)
	book.Give(known...)
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	must(err)
	h, err := p2p.New(p2p.Config{Key: key, Book: book})
	must(err)
	defer func() { must(h.Close()) }()
	d, err := dht.Open(dht.Config{Host: h, Manifest: s.Manifest, RecordLife: life})
	must(err)
	defer func() { must(d.Close()) }()

	listsTheLiving := func() {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
			listed, err := d.Everyone(ctx)
			must(err)
			untrue := func(holder dht.Holder) bool {
				p := s.Peer(holder.ID.String())
				return p == nil || p.Stage != holder.Stage || holder.Capacity.Speed <= 0 || !slices.Equal(holder.Contact.Dialable(), p.Status().Addrs)
			}
			if len(listed) == len(s.Peers()) && !slices.ContainsFunc(listed, untrue) {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("%d peers run, and the DHT lists %+v", len(s.Peers()), listed)
			}
		}
	}
	listsTheLiving()
	must(h.Dial(ctx, s.Manifest.Entry))
	must(s.Stop("stage-1-2"))
	listsTheLiving()
}
