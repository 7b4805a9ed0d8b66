package simnet_test

import (
	"go/build"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// TestAttacksCannotReachTheSecrets follows the imports of every package in the table of attacks.
func TestAttacksCannotReachTheSecrets(t *testing.T) {
	const module = "github.com/gimbal/gimbal/"
	forbidden := []string{"simnet/internal/scenario", "internal/app/swarm", "internal/publish", "node"}
	table, err := parser.ParseFile(token.NewFileSet(), "attack_table.go", nil, parser.ImportsOnly)
	if err != nil {
		t.Fatal(err)
	}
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
		pkg, err := build.ImportDir(filepath.FromSlash(path.Join("..", name)), 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, next := range pkg.Imports {
			visit(name, next)
		}
	}
	for _, spec := range table.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		visit("the table", imported)
	}
	if !seen["simnet/internal/theft"] || !seen["internal/compute/engine"] {
		t.Errorf("the walk missed the attacks: %v", seen)
	}
}
