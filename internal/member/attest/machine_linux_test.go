package attest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSecretsAreKeptOffDisks(t *testing.T) {
	const header = "Filename\tType\tSize\tUsed\tPriority\n"
	table := filepath.Join(t.TempDir(), "swaps")
	for content, on := range map[string]bool{header: false, header + "/swapfile\tfile\t1024\t0\t-2\n": true} {
		if err := os.WriteFile(table, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := refuseSwap(table); (err != nil) != on {
			t.Errorf("%q: got %v", content, err)
		}
	}
	if _, err := MemoryFolder("/proc"); err == nil || !strings.Contains(err.Error(), "not in memory") {
		t.Errorf("got %v for a file system that is no tmpfs", err)
	}
}
