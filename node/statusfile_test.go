package node_test

import (
	"os"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node"
)

func TestWithoutACurrentStatusFileTheLockSaysWhetherThePeerRuns(t *testing.T) {
	t.Parallel()
	holder := ledgertest.New(t, nil).Add(ledger.Holder)
	dir := folder.Dir(holder.Config.Dir)
	for content, whileLocked := range map[string]string{
		"": "starting", `{"peer":`: "starting",
		`{"peer":"` + holder.ID.String() + `","running":true,"serving":true,"updated":"2020-01-01T00:00:00Z"}`: "has written no status",
	} {
		must(t, os.WriteFile(dir.Path(folder.Status), []byte(content), 0o600))
		want := func(running bool, why string) {
			status, err := node.ReadStatus(t.Context(), string(dir))
			if err != nil || status.Running != running || status.Serving || status.Peer != holder.ID.String() || !strings.Contains(status.Why, why) {
				t.Errorf("%q gave %+v, %v, want %q", content, status, err, why)
			}
		}
		want(false, "not running")
		unlock, err := dir.Lock(t.Context(), 0)
		must(t, err)
		want(true, whileLocked)
		must(t, unlock())
	}
}
