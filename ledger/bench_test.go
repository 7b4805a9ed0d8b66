//go:build unix

package ledger_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
)

// BenchmarkToken is the cost on the token path: one Earn and one Owe.
func BenchmarkToken(b *testing.B) {
	swarm := ledgertest.New(b, nil)
	entry, holder := swarm.Add(ledger.Entry), swarm.Add(ledger.Holder)
	entry.Config.Terms = ledger.DefaultTerms(swarm.Manifest)
	entry.Config.Terms.Window = 1 << 40
	holder.Config.Terms = entry.Config.Terms
	entry.Start(holder.Start())
	for b.Loop() {
		if err := holder.Earn(entry.ID, 1, layers); err != nil {
			b.Fatal(err)
		}
		entry.Owe(holder.ID, 1, layers)
	}
}

// BenchmarkRing is all the CPU time of four busy ledgers (a client, an entry and two holders) for each second
// of service: receipts, disk, gossip and snapshots. It does not depend on the rate of tokens.
func BenchmarkRing(b *testing.B) {
	swarm := ledgertest.New(b, nil)
	entry := swarm.Add(ledger.Entry).Start()
	first := swarm.Add(ledger.Holder).Start(entry)
	second, client := swarm.Add(ledger.Holder).Start(entry, first), swarm.Add(ledger.Client).Start(entry)
	cpu := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := cpu()
	for b.Loop() {
		const tokens = 20
		serve(b, client, entry, tokens)
		serve(b, entry, first, tokens)
		serve(b, entry, second, tokens)
		entry.OwnWork(tokens, 2)
		time.Sleep(time.Second / 4)
	}
	b.ReportMetric(1000*(cpu()-before).Seconds()/b.Elapsed().Seconds(), "cpu-ms/s")
}
