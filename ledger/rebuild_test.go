package ledger_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
)

const creditTokens = ledgertest.Credit / ledgertest.TokenPrice

func spend(t *testing.T, client, entry *ledgertest.Peer, tokens int) {
	t.Helper()
	ledgertest.Eventually(t, "the entry has read its backups", func() bool { return !errors.Is(entry.Earn(client.ID, 0, 0), ledger.ErrRecalling) })
	for ; tokens > 0; tokens -= 25_000 {
		serve(t, client, entry, min(tokens, 25_000))
		must(t, client.Flush(t.Context()))
	}
}

// wantSpent checks the limit to the token. The client need not be connected, so it tells the entry nothing.
func wantSpent(t *testing.T, client, entry *ledgertest.Peer, tokens int) {
	t.Helper()
	var err error
	ledgertest.Eventually(t, "the entry has read its backups", func() bool {
		err = entry.Earn(client.ID, creditTokens-tokens+1, 0)
		return !errors.Is(err, ledger.ErrRecalling)
	})
	if !errors.Is(err, ledger.ErrNoCredit) || !strings.Contains(err.Error(), "ask the publisher") || errors.Is(entry.Admit(client.ID, creditTokens-tokens), ledger.ErrNoCredit) {
		t.Errorf("one token too many gave %v, and the entry has %+v", err, entry.Report().Balance.Payers)
	}
}

func ledgerPath(p *ledgertest.Peer, names ...string) string {
	return filepath.Join(p.Config.Dir, "ledger", filepath.Join(names...))
}

func TestEachNewEntryKnowsWhatWasSpentAtTheLostOnes(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	holder := swarm.Add(ledger.Holder).Start()
	first := swarm.Add(ledger.Entry).Start(holder).BackingUp()
	client := swarm.Add(ledger.Client).Start(first)
	spend(t, client, first, 700)
	must(t, first.Flush(t.Context()))
	first.Stop()
	holder.Stop()
	must(t, filepath.WalkDir(holder.Config.Dir, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); strings.Contains(path+string(data), client.ID.String()) {
			t.Errorf("%s names the client", path)
		}
		return err
	}))

	second := swarm.Add(ledger.Entry).Start().BackingUp()
	if err := second.Earn(client.ID, 1, 0); !errors.Is(err, ledger.ErrRecalling) {
		t.Fatalf("before it has met a holder: %v", err)
	}
	second.Connect(holder.Start())
	wantSpent(t, client, second, 700)

	// The last holder that had the first entry's own pages goes too.
	newcomer := swarm.Add(ledger.Holder).Start(second)
	client.Connect(second)
	spend(t, client, second, 50)
	must(t, second.Flush(t.Context()))
	second.Stop()
	holder.Stop()
	wantSpent(t, client, swarm.Add(ledger.Entry).Start(newcomer).BackingUp(), 750)
}

func TestRunningEntriesShareOneAllowance(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	holder := swarm.Add(ledger.Holder).Start()
	first, second := swarm.Add(ledger.Entry).Start(holder).BackingUp(), swarm.Add(ledger.Entry).Start(holder).BackingUp()
	client := swarm.Add(ledger.Client).Start(first, second)
	spend(t, client, first, 300)
	spend(t, client, second, 40)
	ledgertest.Eventually(t, "each has heard of the other's", func() bool {
		return line(first.Report().Balance.Payers, client.ID).Elsewhere > 0 && line(second.Report().Balance.Payers, client.ID).Elsewhere > 0
	})
	wantSpent(t, client, first, 340)
	wantSpent(t, client, second, 340)
}

func TestADamagedPageIsPassedOverAndWrittenAgain(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	holder := swarm.Add(ledger.Holder).Start()
	entry := swarm.Add(ledger.Entry).Start(holder).BackingUp()
	client := swarm.Add(ledger.Client).Start(entry)
	spend(t, client, entry, 90)
	must(t, entry.Flush(t.Context()))
	holder.Stop()
	page := ledgerPath(holder, "backups", entry.ID.String()+".0")
	must(t, os.Truncate(page, 40))
	holder.Start(entry)
	ledgertest.Eventually(t, "the page is whole", func() bool { info, err := os.Stat(page); return err == nil && info.Size() > 40 })
	entry.Stop()
	wantSpent(t, client, swarm.Add(ledger.Entry).Start(holder).BackingUp(), 90)
}

func TestAPageUnderANumberThatNoEntryWritesIsNotTaken(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	holder := swarm.Add(ledger.Holder).Start()
	entry := swarm.Add(ledger.Entry).Start(holder).BackingUp()
	client := swarm.Add(ledger.Client).Start(entry)
	spend(t, client, entry, 90)
	must(t, entry.Flush(t.Context()))
	entry.Stop()
	holder.Stop()
	page := ledgerPath(holder, "backups", entry.ID.String())
	must(t, os.Rename(page+".0", page+".5000"))
	wantSpent(t, client, swarm.Add(ledger.Entry).Start(holder.Start()).BackingUp(), 0)
}

// A ring in which a client has paid for 500 tokens.
type paidRing struct{ client, entry, holder *ledgertest.Peer }

var payout = common.Address{7}

func newPaidRing(t *testing.T) paidRing {
	swarm := ledgertest.New(t, nil)
	r := paidRing{holder: swarm.Add(ledger.Holder)}
	r.holder.Config.Payout = payout
	r.entry = swarm.Add(ledger.Entry).Start(r.holder.Start()).BackingUp()
	r.holder.Config.Payout = common.Address{}
	r.client = swarm.Add(ledger.Client).Start(r.entry)
	r.answer(t, 500)
	return r
}

func (r paidRing) answer(t *testing.T, tokens int) {
	must(t, errors.Join(r.client.Greet(t.Context(), r.entry.ID), r.entry.Greet(t.Context(), r.holder.ID)))
	spend(t, r.client, r.entry, tokens)
	serve(t, r.entry, r.holder, tokens)
	must(t, r.entry.Flush(t.Context()))
}

func (r paidRing) wantPaid(t *testing.T, tokens uint64) {
	t.Helper()
	client, entry := r.client.Report().Balance, r.entry.Report().Balance
	for _, l := range []ledger.Line{client.Payees[0], entry.Payers[0], entry.Payees[0], r.holder.Report().Balance.Payers[0]} {
		if l.Tokens != tokens || l.Unsigned != 0 {
			t.Errorf("got %+v, want %d tokens", l, tokens)
		}
	}
	wantSpent(t, r.client, r.entry, int(tokens))
	if snapshot, err := ledger.ReadSnapshot(r.holder.Config.Dir); err != nil || snapshot.Self.Payout != payout {
		t.Errorf("earnings go to %s, %v", snapshot.Self.Payout, err)
	}
}

func flip(t *testing.T, pattern string) {
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no %s: %v", pattern, err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		data[len(data)/2] ^= 1
		must(t, os.WriteFile(path, data, 0o600))
	}
}

func TestEveryRoleMendsItsLedgerByStarting(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*testing.T, *ledgertest.Peer){
		"tables":   func(t *testing.T, p *ledgertest.Peer) { flip(t, ledgerPath(p, "db", "*.sst")) },
		"snapshot": func(t *testing.T, p *ledgertest.Peer) { flip(t, ledgerPath(p, "snapshot.json")) },
		"key":      func(t *testing.T, p *ledgertest.Peer) { flip(t, ledgerPath(p, "key")) },
		"all":      func(t *testing.T, p *ledgertest.Peer) { must(t, os.RemoveAll(ledgerPath(p))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newPaidRing(t)
			starts := []func(){
				func() { r.holder.Start(r.entry) }, func() { r.entry.Start(r.holder, r.client).BackingUp() }, func() { r.client.Start(r.entry) },
			}
			for i, p := range []*ledgertest.Peer{r.holder, r.entry, r.client} {
				must(t, ledger.Check(p.Config.Dir))
				p.Stop()
				harm(t, p)
				if err := ledger.Check(p.Config.Dir); err == nil || !strings.Contains(err.Error(), "start or restart") {
					t.Errorf("the check says %v", err)
				}
				starts[i]()
				must(t, ledger.Check(p.Config.Dir))
				r.answer(t, 10)
				r.wantPaid(t, uint64(510+10*i))
			}
		})
	}
}

func TestAnEntryThatLostItsLedgerNeedsNoWordFromTheClient(t *testing.T) {
	t.Parallel()
	r := newPaidRing(t)
	r.entry.OwnWork(500, 2)
	ledgertest.Eventually(t, "the holder lists the entry's own work", func() bool { return r.holder.Tokens(r.entry) == 500 })
	r.client.Stop()
	r.entry.Stop()
	must(t, os.RemoveAll(ledgerPath(r.entry)))
	wantSpent(t, r.client, r.entry.Start(r.holder).BackingUp(), 500)
	_, err := r.entry.CatchUp(t.Context(), r.holder.ID)
	must(t, err)
	r.entry.OwnWork(1, 2)
	must(t, r.entry.Flush(t.Context()))
	if got := r.entry.Tokens(r.entry); got != 501 {
		t.Errorf("its own work is %d tokens", got)
	}
}

func TestAHolderGetsItsReceiptBackWithoutTheEntry(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	holder := swarm.Add(ledger.Holder).Start()
	entry, other := swarm.Add(ledger.Entry).Start(holder), swarm.Add(ledger.Holder).Start()
	serve(t, entry, holder, 70)
	must(t, entry.Flush(t.Context()))
	other.Connect(holder)
	_, err := other.CatchUp(t.Context(), holder.ID)
	must(t, err)
	entry.Stop()
	holder.Stop()
	must(t, os.RemoveAll(ledgerPath(holder)))
	holder.Start(other)
	ledgertest.Eventually(t, "it has the receipt", func() bool { return line(holder.Report().Balance.Payers, entry.ID).Tokens == 70 })
}

func TestRunningPeersOutliveTheLossOfTheirDatabases(t *testing.T) {
	t.Parallel()
	r := newPaidRing(t)
	peers := []*ledgertest.Peer{r.client, r.entry, r.holder}
	for _, p := range peers {
		must(t, os.Rename(ledgerPath(p, "db"), filepath.Join(p.Config.Dir, "lost"))) // In one step, since a save may begin a rebuild at any moment.
	}
	r.answer(t, 10)
	r.wantPaid(t, 510)
	for _, p := range peers {
		must(t, ledger.Check(p.Config.Dir))
	}
}

func TestCommandsReadTheDatabaseWhenTheSnapshotIsDamaged(t *testing.T) {
	t.Parallel()
	r := newPaidRing(t)
	r.entry.Stop()
	flip(t, ledgerPath(r.entry, "snapshot.json"))
	snapshot, err := ledger.ReadSnapshot(r.entry.Config.Dir)
	if err != nil || snapshot.Report().Balance.Earned != 500*ledgertest.TokenPrice {
		t.Errorf("got %+v, %v", snapshot.Report(), err)
	}
}
