package ledger_test

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
)

const layers = 4

func must(t testing.TB, err error) {
	t.Helper()
	ledgertest.Must(t, err)
}

func serve(t testing.TB, payer, payee *ledgertest.Peer, tokens int) {
	t.Helper()
	must(t, payee.Earn(payer.ID, tokens, layers))
	payer.Owe(payee.ID, tokens, layers)
}

func TestContributionsSpreadAndClientsStayPrivate(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry := swarm.Add(ledger.Entry).Start()
	holder := swarm.Add(ledger.Holder).Start(entry)
	far := swarm.Add(ledger.Holder).Start(holder)
	client := swarm.Add(ledger.Client).Start(entry)

	serve(t, client, entry, 100)
	serve(t, entry, holder, 100)
	entry.OwnWork(100, 2)
	must(t, entry.Flag(far.ID, "returned noise"))
	ledgertest.Eventually(t, "the snapshot of a peer two hops away has it all", func() bool {
		snapshot, err := ledger.ReadSnapshot(far.Config.Dir)
		must(t, err)
		c := snapshot.Report().Contributions
		return len(c) == 3 && c[0].Peer == holder.ID && c[0].Tokens == 100 && c[0].Amount == 100*layers*ledgertest.LayerTokenPrice &&
			c[1].Peer == entry.ID && c[1].SelfReported && c[2].Peer == far.ID && c[2].Flags[0].Reason == "returned noise"
	})
	must(t, client.Flush(t.Context()))
	const spent = 100 * ledgertest.TokenPrice
	if b := client.Report().Balance; b.Spent != spent || *b.Payees[0].CreditLeft != ledgertest.Credit-spent || entry.Report().Balance.Earned != spent {
		t.Errorf("the client has %+v, and the entry %+v", b, entry.Report().Balance)
	}

	must(t, entry.Flag(far.ID, ""))
	ledgertest.Eventually(t, "the flag is lifted", func() bool { return len(holder.Report().Contributions) == 2 })
	holder.Stop()
	data, err := os.ReadFile(filepath.Join(holder.Config.Dir, "ledger", "snapshot.json"))
	if must(t, err); strings.Contains(string(data), client.ID.String()) {
		t.Error("a holder has heard of the client")
	}
}

func TestAPeerThatWasAwayCatchesUpWithoutTheEntry(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry := swarm.Add(ledger.Entry).Start()
	holder := swarm.Add(ledger.Holder).Start(entry)
	serve(t, entry, holder, 70)
	must(t, entry.Flush(t.Context()))
	entry.Stop()
	holder.Stop()

	away := swarm.Add(ledger.Holder).Start(holder.Start())
	ledgertest.Eventually(t, "it has caught up", func() bool { return away.Tokens(holder) == 70 })
}

func TestAClientThatNeverSignsIsStoppedAcrossRestarts(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry, client := swarm.Add(ledger.Entry), swarm.Add(ledger.Client)
	served := 0
	for range 3 {
		entry.Start()
		for entry.Earn(client.ID, 64, 0) == nil {
			served += 64
		}
		if err := entry.Admit(client.ID, 1); !errors.Is(err, ledger.ErrUnpaid) {
			t.Errorf("got %v", err)
		}
		entry.Stop()
	}
	if want := int(ledger.DefaultTerms(swarm.Manifest).Window); served != want {
		t.Errorf("served %d tokens, want %d", served, want)
	}
}

func TestEachClientHasARateLimit(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry, eager, other := swarm.Add(ledger.Entry), swarm.Add(ledger.Client), swarm.Add(ledger.Client)
	entry.Config.Sessions = wire.Rate{PerSecond: 0.001, Burst: 1}
	must(t, entry.Start().Admit(eager.ID, 1))
	if err := entry.Admit(eager.ID, 1); wire.CodeOf(err) != wire.Busy {
		t.Errorf("got %v", err)
	}
	must(t, entry.Admit(other.ID, 1))
}

func TestConcurrentSessionsArePaidExactlyInTheBackground(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	holder := swarm.Add(ledger.Holder).Start()
	entry := swarm.Add(ledger.Entry).Start(holder)
	var sessions sync.WaitGroup
	for range 4 {
		sessions.Go(func() {
			for i := range 101 {
				tokens := 1
				if i == 0 {
					tokens = 8000
				}
				if err := holder.Earn(entry.ID, tokens, layers); err != nil {
					t.Error(err)
				}
				entry.Owe(holder.ID, tokens, layers)
				time.Sleep(time.Millisecond)
			}
		})
	}
	sessions.Wait()
	ledgertest.Eventually(t, "all is paid", func() bool { return holder.Tokens(holder) == 4*8100 })
}

func TestADebtToADeadEntryIsPaidWhenItReturns(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry, client := swarm.Add(ledger.Entry).Start(), swarm.Add(ledger.Client).Start()
	serve(t, client, entry, 3000)
	must(t, entry.Earn(client.ID, 40, 0)) // lost in flight
	entry.Stop()
	client.Doubt(entry.ID, 500)
	must(t, client.Flush(t.Context()))
	client.Stop()

	if err := entry.Start().Admit(client.ID, 1); !errors.Is(err, ledger.ErrUnpaid) {
		t.Fatalf("got %v", err)
	}
	must(t, client.Start(entry).Greet(t.Context(), entry.ID))
	must(t, entry.Admit(client.ID, 1))
	if got := entry.Report().Balance.Payers[0]; got.Tokens != 3040 || got.Unsigned != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestThePayoutAddressIsRemembered(t *testing.T) {
	t.Parallel()
	holder, payout := ledgertest.New(t, nil).Add(ledger.Holder), common.Address{7}
	holder.Config.Payout = payout
	holder.Start().Stop()
	holder.Config.Payout = common.Address{}
	holder.Start().Stop()
	if snapshot, err := ledger.ReadSnapshot(holder.Config.Dir); err != nil || snapshot.Self.Payout != payout {
		t.Errorf("got %s, %v", snapshot.Self.Payout, err)
	}
}

func TestOnlyAPayeeNeedsAnRPC(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, &manifest.Chain{ID: 5, Contract: common.Address{1}.Hex()})
	swarm.Add(ledger.Client).Start()
	if _, err := ledger.Open(t.Context(), swarm.Add(ledger.Holder).Listen().Config); err == nil || !strings.Contains(err.Error(), "--rpc") {
		t.Errorf("got %v", err)
	}
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestASnapshotThatCouldNotBeWrittenIsWrittenLater(t *testing.T) {
	t.Parallel()
	entry, warnings := ledgertest.New(t, nil).Add(ledger.Entry), make(logLines, 1)
	entry.Config.Logger = slog.New(slog.NewTextHandler(warnings, nil))
	entry.Start()
	obstacle := filepath.Join(entry.Config.Dir, "ledger", "snapshot.json.tmp")
	ledgertest.Eventually(t, "writes are blocked", func() bool { return os.MkdirAll(filepath.Join(obstacle, "full"), 0o700) == nil })
	entry.OwnWork(5, layers)
	must(t, errors.Join(entry.Flush(t.Context()), entry.Flush(t.Context()))) // The second saves the record that the first made.
	ledgertest.Eventually(t, "a write fails", func() bool { return len(warnings) > 0 })
	must(t, os.RemoveAll(obstacle))
	ledgertest.Eventually(t, "the snapshot has the work", func() bool {
		snapshot, err := ledger.ReadSnapshot(entry.Config.Dir)
		return err == nil && len(snapshot.Records) == 1
	})
}
