package entry

import (
	"log/slog"
	"os"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/audit"
)

func TestAnIsolationOutlastsDamageToItsFileAndEndsWithItsDeletion(t *testing.T) {
	swarm := ledgertest.New(t, nil)
	entry, cheat := swarm.Add(ledger.Entry).Start(), swarm.Add(ledger.Holder).ID
	c := Config{Dir: folder.Dir(entry.Config.Dir), Ledger: entry.Service, Log: slog.New(slog.DiscardHandler)}
	c.Self.ID = entry.ID
	open := func(want bool) *isolation {
		t.Helper()
		i, err := openIsolation(c, func() {})
		ledgertest.Must(t, err)
		i.expire()
		if flagged := len(c.Ledger.Report().Contributions) > 0; i.hasHolder(cheat) != want || flagged != want {
			t.Fatalf("isolated: %t, flagged: %t, want %t", i.hasHolder(cheat), flagged, want)
		}
		return i
	}
	open(false).act(audit.Finding{Holder: cheat})
	ledgertest.Must(t, os.Truncate(c.Dir.Path(folder.Isolated), 10))
	open(true)
	open(true)
	ledgertest.Must(t, os.Remove(c.Dir.Path(folder.Isolated)))
	open(false)
}
