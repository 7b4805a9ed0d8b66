package wire

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestARefusalGivesADisksFaultAndNotItsPath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "alice", "revocations.json")
	for _, fault := range []error{os.WriteFile(path, nil, 0o600), os.Rename(path, path+".old")} {
		sent := refusalPacket(fmt.Errorf("saving %s: %w", path, fault)).refusal()
		if wantRefusal(t, sent, Failed, errors.Unwrap(fault).Error()); strings.Contains(sent.Error(), "alice") {
			t.Errorf("a peer is told %q", sent)
		}
	}
}
