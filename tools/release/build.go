package main

import (
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	mainPackage = "./cmd/peernode"
	// gpuTag makes the binary load llama.cpp at run time, and so link dynamically.
	gpuTag = "llamacpp"
)

type target struct{ os, arch string }

// goTool runs the go command for the target, with the user's own settings overridden where they would change a binary.
func (t target) goTool(args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "GOOS="+t.os, "GOARCH="+t.arch, "GOAMD64=v1", "GOARM64=v8.0",
		"CGO_ENABLED=0", "GOFLAGS=-mod=readonly", "GOWORK=off", "GOFIPS140=off",
		"GOGC=off", "GOMEMLIMIT=1GiB") // A compiler ends before it has much to collect.
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s, for %s/%s: %w", args[0], t.os, t.arch, err)
	}
	return out, nil
}

// A listed package is one object from `go list -json`.
type listed struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	Module          *module // nil in the standard library
}

type module struct {
	Path, Version, Dir string
	Main               bool
}

// list returns the packages that match, and all that they import.
func (t target) list(tags, pattern string) (packages []listed, err error) {
	out, err := t.goTool("list", "-deps", "-tags="+tags, "-json=ImportPath,Dir,GoFiles,ImportMap,Module", pattern)
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		var p listed
		err = decoder.Decode(&p)
		packages = append(packages, p)
	}
	return packages, err
}

// build returns the static binary, and then the one for GPUs.
func (t target) build(optimise bool) (binaries []file, err error) {
	work, err := os.MkdirTemp("", "gimbal-release")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(work) }()
	compiler := "-dwarf=false"
	if !optimise {
		compiler += " -N -l -c=1"
	}
	flags := []string{"build", "-trimpath", "-buildvcs=auto", "-ldflags=-s -w", "-gcflags=all=" + compiler}
	for _, binary := range []struct{ name, tags string }{{"peernode", ""}, {"peernode-gpu", gpuTag}} {
		if t.os == "windows" {
			binary.name += ".exe"
		}
		path := filepath.Join(work, binary.name)
		if _, err := t.goTool(append(flags, "-tags="+binary.tags, "-o", path, mainPackage)...); err != nil {
			return nil, err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		binaries = append(binaries, file{name: binary.name, data: data, executable: true})
	}
	return binaries, nil
}

// versionOf reads what `peernode version` will print, which the toolchain takes from git.
func versionOf(binary file) (string, error) {
	info, err := buildinfo.Read(bytes.NewReader(binary.data))
	if err != nil {
		return "", err
	}
	return strings.Trim(info.Main.Version, "()"), nil
}
