package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
)

// typeCheck finds most of what would stop a cross-compile, in seconds, since it compiles nothing: `go vet` would compile every dependency.
// It reads no assembly and links nothing, and of other modules it checks only the declarations.
func (t target) typeCheck() error {
	positions, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
	if err := t.typeCheckWith("", positions, checked); err != nil {
		return err
	}
	return t.typeCheckWith(gpuTag, positions, checked)
}

// typeCheckWith skips other modules' packages that are checked already, since the tag changes only ours.
func (t target) typeCheckWith(tags string, positions *token.FileSet, checked map[string]*types.Package) error {
	packages, err := t.list(tags, "./...")
	if err != nil {
		return err
	}
	for _, p := range packages { // Each comes after what it imports.
		ours := p.Module != nil && p.Module.Main
		if !ours && checked[p.ImportPath] != nil {
			continue
		}
		var files []*ast.File
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			files = append(files, file)
		}
		var failures []error
		config := types.Config{
			Importer: importer{checked, p.ImportMap}, Sizes: types.SizesFor("gc", t.arch), IgnoreFuncBodies: !ours,
			Error: func(err error) { failures = append(failures, err) },
		}
		if checked[p.ImportPath], err = config.Check(p.ImportPath, positions, files, nil); err != nil {
			return fmt.Errorf("for %s/%s, with tags %q:\n%w", t.os, t.arch, tags, errors.Join(failures...))
		}
	}
	return nil
}

type importer struct {
	checked  map[string]*types.Package
	vendored map[string]string
}

func (i importer) Import(path string) (*types.Package, error) {
	if vendored, ok := i.vendored[path]; ok {
		path = vendored
	}
	return i.checked[path], nil
}
