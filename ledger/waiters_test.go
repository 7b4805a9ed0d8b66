package ledger_test

import (
	"testing"

	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
)

func TestNextReceiptSignalsTheBackupsAndThenOnlyItsPayersPayment(t *testing.T) {
	t.Parallel()
	swarm := ledgertest.New(t, nil)
	entry := swarm.Add(ledger.Entry).Start().BackingUp()
	client, other := swarm.Add(ledger.Client).Start(entry), swarm.Add(ledger.Client)
	isClosed := func(c <-chan struct{}) bool {
		select {
		case <-c:
			return true
		default:
			return false
		}
	}
	backups := entry.NextReceipt(other.ID)
	if isClosed(backups) {
		t.Fatal("the signal came before any holder")
	}
	entry.Connect(swarm.Add(ledger.Holder).Start())
	ledgertest.Eventually(t, "the backups are signalled", func() bool { return isClosed(backups) })

	paid, unpaid := entry.NextReceipt(client.ID), entry.NextReceipt(other.ID)
	serve(t, client, entry, 10)
	must(t, client.Flush(t.Context()))
	if !isClosed(paid) || isClosed(unpaid) {
		t.Errorf("signalled for the payer: %t, and for another: %t", isClosed(paid), isClosed(unpaid))
	}
}
