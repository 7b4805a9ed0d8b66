package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger"
)

func runLedger(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	cmd := newLedgerCommand()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetOut(&out)
	cmd.SetArgs(args)
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestLedgerCommandsWorkWhileThePeerRuns(t *testing.T) {
	swarm := ledgertest.New(t, nil)
	holder := swarm.Add(ledger.Holder).Start()
	entry := swarm.Add(ledger.Entry).Start(holder)
	client := swarm.Add(ledger.Client).Start(entry)
	ledgertest.Must(t, entry.Flag(holder.ID, "skips a layer")) // First, so that any snapshot with the tokens has it.
	client.Owe(entry.ID, 77, 0)
	entry.Owe(holder.ID, 77, 4)
	ledgertest.Must(t, client.Flush(t.Context()))
	run := func(args ...string) string {
		out, err := runLedger(t, args...)
		ledgertest.Must(t, err)
		return out
	}

	ledgertest.Eventually(t, "the JSON shows the holder's work", func() bool {
		var view struct{ Contributions []map[string]any }
		ledgertest.Must(t, json.Unmarshal([]byte(run("--dir", entry.Config.Dir, "--json")), &view))
		return len(view.Contributions) == 1 && view.Contributions[0]["peer"] == holder.ID.String() && view.Contributions[0]["tokens"] == 77.0
	})
	file := filepath.Join(t.TempDir(), "ledger.json")
	run("export", "--dir", entry.Config.Dir, file)
	row := holder.ID.String() + " 77 616 isolated by " + entry.ID.String() + ": skips a layer"
	for _, table := range []string{run("--dir", entry.Config.Dir), run("verify", file, "--model", swarm.Manifest.CID.String())} {
		if !strings.Contains(strings.Join(strings.Fields(table), " "), row) {
			t.Errorf("no row %q in:\n%s", row, table)
		}
	}

	data, err := os.ReadFile(file)
	if ledgertest.Must(t, err); strings.Contains(string(data), client.ID.String()) {
		t.Error("the export names a client")
	}
	if _, err := runLedger(t, "verify", file, "--model", "bafyother"); err == nil {
		t.Error("verified as another model")
	}
	ledgertest.Must(t, os.WriteFile(file, []byte(strings.Replace(string(data), `"tokens": 77`, `"tokens": 7700`, 1)), 0o600))
	if _, err := runLedger(t, "verify", file); err == nil {
		t.Error("verified an edited export")
	}
}

func TestLedgerCommandsNameTheMistake(t *testing.T) {
	dir, key := ledgertest.New(t, nil).Add(ledger.Client).Config.Dir, strings.Repeat("ab", 32)
	if out, err := runLedger(t, "--dir", dir); err != nil || !strings.Contains(out, "No contributions yet") {
		t.Errorf("a peer that never ran: %q, %v", out, err)
	}
	for cause, args := range map[string][]string{
		"has not joined":       {"--dir", t.TempDir()},
		"has no chain":         {"withdraw", "--dir", dir, "--rpc", "unused", "--to", common.Address{1}.Hex()},
		"never the key itself": {"deploy", "--rpc", "unused", "--key", key},
	} {
		if _, err := runLedger(t, args...); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), key) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
