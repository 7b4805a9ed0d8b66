package node_test

import (
	"os"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/ledger"
	"github.com/gimbal/gimbal/internal/ledger/ledgertest"
	"github.com/gimbal/gimbal/node"
)

func TestAnEmptyStatusFileMeansThatThePeerIsNotRunning(t *testing.T) {
	holder := ledgertest.New(t, nil).Add(ledger.Holder)
	dir := holder.Config.Dir
	must(t, os.WriteFile(folder.Dir(dir).Path(folder.Status), nil, 0o600))
	status, err := node.ReadStatus(t.Context(), dir)
	if err != nil || status.Running || status.Peer != holder.ID.String() || !strings.Contains(status.Why, "not running") {
		t.Errorf("an empty file gave %+v, %v", status, err)
	}
	must(t, os.WriteFile(folder.Dir(dir).Path(folder.Status), []byte(`{"peer":`), 0o600))
	if _, err := node.ReadStatus(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("half a file gave %v", err)
	}
}
