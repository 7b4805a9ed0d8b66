package promises

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// sources returns the files under a folder that have this ending, by their paths in the repository.
func sources(t *testing.T, folder, ending string) map[string]string {
	t.Helper()
	tree, found := os.DirFS(root), map[string]string{}
	must(t, fs.WalkDir(tree, folder, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
		case entry.IsDir() && (entry.Name()[0] == '.' || slices.Contains([]string{"testdata", "node_modules", "shared"}, entry.Name())):
			err = fs.SkipDir
		case strings.HasSuffix(name, ending):
			var data []byte
			data, err = fs.ReadFile(tree, name)
			found[name] = string(data)
		}
		return err
	}))
	if len(found) == 0 {
		t.Fatalf("%s has no %s files", folder, ending)
	}
	return found
}

// goFiles parses all the code that is not a test, whatever its build tags.
func goFiles(t *testing.T) map[string]*ast.File {
	t.Helper()
	files := map[string]*ast.File{}
	for name, source := range sources(t, ".", ".go") {
		if !strings.HasSuffix(name, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
			must(t, err)
			files[name] = file
		}
	}
	return files
}
