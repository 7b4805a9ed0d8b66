package entry

import (
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/transform"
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

func TestIsolationsThatComeTogetherAreAllSaved(t *testing.T) {
	var begun atomic.Bool
	var second sync.WaitGroup
	i := &isolation{dir: folder.Dir(t.TempDir()), log: slog.New(slog.DiscardHandler), until: isolated{Links: map[transform.LinkID]time.Time{}}}
	i.changed = func() {
		if !begun.Swap(true) { // The second has time to overtake it.
			second.Go(func() { i.act(audit.Finding{Link: transform.LinkID{2}}) })
			time.Sleep(200 * time.Millisecond)
		}
	}
	i.act(audit.Finding{Link: transform.LinkID{1}})
	second.Wait()
	var saved isolated
	if err := i.dir.Read(folder.Isolated, &saved); err != nil || len(saved.Links) != 2 {
		t.Errorf("saved %v: %v", saved.Links, err)
	}
}
