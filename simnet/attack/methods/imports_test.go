package methods

import (
	"go/build"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// TestAttacksCannotReachTheSecrets follows this package's imports.
func TestAttacksCannotReachTheSecrets(t *testing.T) {
	const module = "github.com/gimbal/gimbal/"
	forbidden := []string{"simnet/attack", "internal/app/swarm", "internal/publish", "node"}
	seen := map[string]bool{}
	var visit func(importer, imported string)
	visit = func(importer, imported string) {
		name, ours := strings.CutPrefix(imported, module)
		if slices.Contains(forbidden, name) {
			t.Errorf("%s imports %s, and so could read the true bridges", importer, name)
		}
		if !ours || seen[name] {
			return
		}
		seen[name] = true
		pkg, err := build.ImportDir(filepath.FromSlash(path.Join("../../..", name)), 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, next := range pkg.Imports {
			visit(name, next)
		}
	}
	visit("the test", module+"simnet/attack/methods")
	if !seen["simnet/attack/attacker"] || !seen["internal/compute/engine"] {
		t.Errorf("the walk missed the attacks: %v", seen)
	}
}
