package ledger_test

import (
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
)

// share opens a client's ledger as another process would: on a host of its own, with the same key.
func share(t *testing.T, swarm *ledgertest.Swarm, client, entry *ledgertest.Peer) *ledger.Shared {
	dir := folder.Dir(client.Config.Dir)
	unlock, err := dir.TakeTurn(t.Context(), dir.Lock)
	ledgertest.Must(t, err)
	shared, err := ledger.OpenShared(t.Context(), swarm.Load(client.Config.Dir).Listen(entry).Config, unlock)
	ledgertest.Must(t, err)
	return shared
}

func TestProcessesThatShareALedgerPayForEachTokenOnce(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry, client := swarm.Add(ledger.Entry).Start(), swarm.Add(ledger.Client)
	var served [3]int
	var processes sync.WaitGroup
	for i := range served {
		shared, random := share(t, swarm, client, entry), rand.New(rand.NewPCG(uint64(i), 0))
		processes.Go(func() {
			for range 5 + 5*i {
				if err := shared.Greet(t.Context(), entry.ID); err != nil {
					t.Log(err) // A session goes on without.
				}
				tokens := 1 + random.IntN(100)
				if err := entry.Earn(client.ID, tokens, 0); err != nil {
					t.Error(err)
				}
				shared.Owe(entry.ID, tokens, swarm.Manifest.Prices)
				served[i] += tokens
			}
			if err := shared.Close(); err != nil {
				t.Error(err)
			}
		})
	}
	processes.Wait()
	last := share(t, swarm, client, entry) // It pays whatever a slow machine has left.
	ledgertest.Must(t, last.Greet(t.Context(), entry.ID))
	ledgertest.Must(t, last.Close())
	want := uint64(served[0] + served[1] + served[2])
	if paid, got := last.Report().Balance.Payees[0], entry.Report().Balance.Payers[0]; paid.Tokens != want || got.Tokens != want || got.Unsigned != 0 {
		t.Errorf("for %d tokens, the client has signed %+v, and the entry holds %+v", want, paid, got)
	}
}

func TestTheCountsOfAProcessThatDiesBetweenTurnsArePaidByAnother(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry, client := swarm.Add(ledger.Entry).Start(), swarm.Add(ledger.Client)
	dying, err := folder.Dir(client.Config.Dir).Arrive()
	ledgertest.Must(t, err)
	survivor := share(t, swarm, client, entry)
	ledgertest.Must(t, entry.Earn(client.ID, 1000, 0))
	ledgertest.Must(t, survivor.Greet(t.Context(), entry.ID))
	if got := entry.Report().Balance.Payers[0]; got.Tokens != 0 {
		t.Errorf("while the other process lives, its tokens are its own to count, but the entry holds %+v", got)
	}
	ledgertest.Must(t, dying.Abandon())
	ledgertest.Eventually(t, "the bill is paid", func() bool {
		return survivor.Report().Balance.Spent > 0 && entry.Report().Balance.Payers[0].Tokens == 1000
	})
	ledgertest.Must(t, survivor.Close())
	if crashed := folder.Dir(client.Config.Dir).Crashed(); len(crashed) > 0 {
		t.Error("the crash would be allowed for again")
	}
}
