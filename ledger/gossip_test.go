package ledger_test

import (
	"encoding/json"
	"slices"
	"testing"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/record"
)

func TestGossipAloneReachesMembersAndNoStranger(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry := swarm.Add(ledger.Entry).Start()
	near, far, stranger := swarm.Add(ledger.Holder).Start(), swarm.Add(ledger.Holder).Start(), swarm.Add(ledger.Holder).Start()
	swarm.Expel(stranger)
	entry.StopCatchUps()
	near.StopCatchUps()
	near.Connect(entry, far, stranger)
	stranger.Connect(entry)
	ledgertest.Eventually(t, "the stranger has subscribed", func() bool { return slices.Contains(entry.GossipPeers(), stranger.ID) })
	ledgertest.Eventually(t, "gossip has come two hops", func() bool {
		entry.OwnWork(1, 1)
		return far.Tokens(entry) > 0
	})
	if len(stranger.Records()) > 0 {
		t.Error("the stranger heard it")
	}
}

func TestStrangersAreRefused(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry := swarm.Add(ledger.Entry).Start()
	stranger, holder := swarm.Add(ledger.Client), swarm.Add(ledger.Holder).Start(entry)
	swarm.Expel(stranger)
	_, readErr := stranger.Start(entry).CatchUp(t.Context(), entry.ID)
	for _, err := range []error{readErr, stranger.Greet(t.Context(), entry.ID), entry.Admit(stranger.ID, 1), holder.Greet(t.Context(), entry.ID)} {
		if wire.CodeOf(err) != wire.Denied {
			t.Errorf("got %v", err)
		}
	}
}

func TestGossipIsValidated(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry, holder, relay := swarm.Add(ledger.Entry).Start(), swarm.Add(ledger.Holder).Start(), swarm.Add(ledger.Holder)
	work := func() *record.Record {
		entry.OwnWork(5, 1)
		must(t, entry.Flush(t.Context()))
		return entry.Records()[0]
	}
	old, good := work(), work()
	inflated := *good
	inflated.Receipt = new(*good.Receipt)
	inflated.Receipt.Tokens++
	validate := func(from, author peer.ID, batch ...*record.Record) pubsub.ValidationResult {
		data, err := json.Marshal(batch)
		must(t, err)
		return holder.Validate(t.Context(), from, &pubsub.Message{Message: &pb.Message{From: []byte(author), Data: data}})
	}
	for i, c := range []struct{ got, want pubsub.ValidationResult }{
		{validate(test.RandPeerIDFatal(t), entry.ID, good), pubsub.ValidationIgnore},
		{validate(relay.ID, relay.ID, good), pubsub.ValidationReject},
		{validate(relay.ID, entry.ID, &inflated), pubsub.ValidationReject},
		{validate(relay.ID, entry.ID, nil), pubsub.ValidationReject},
		{validate(relay.ID, entry.ID, slices.Repeat([]*record.Record{good}, ledger.GossipBatch+1)...), pubsub.ValidationReject},
		{validate(relay.ID, entry.ID, good), pubsub.ValidationAccept},
		{validate(relay.ID, entry.ID, old), pubsub.ValidationIgnore},
	} {
		if c.got != c.want {
			t.Errorf("case %d: got %d, want %d", i, c.got, c.want)
		}
	}
	forwarded := 0
	for range 100 {
		if validate(relay.ID, entry.ID, good) == pubsub.ValidationAccept {
			forwarded++
		}
	}
	if forwarded > 50 || holder.Tokens(entry) != 10 {
		t.Errorf("forwarded %d of a flood of 100, and counted %d tokens", forwarded, holder.Tokens(entry))
	}
}

func TestAThousandRecordsAreGossipedInBatchesAndCaughtUpInPages(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry := swarm.Add(ledger.Entry).Start()
	for range 1000 {
		must(t, entry.Flag(test.RandPeerIDFatal(t), "noise"))
	}
	if got := len(entry.NextBatch()); got != ledger.GossipBatch {
		t.Errorf("a batch of %d", got)
	}
	client := swarm.Add(ledger.Client).Start(entry)
	ledgertest.Eventually(t, "the client has every record", func() bool { return len(client.Records()) == 1000 })
	client.Stop()
	if got := len(client.Start().Records()); got != 1000 {
		t.Errorf("%d records after a restart", got)
	}
}
