// Command release builds peernode's archives and their checksums. Run it in the root of a clone: go run ./tools/release
//
// The same commit and Go version give the same bytes, wherever the clone is.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
)

var allTargets = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64", "windows/arm64"}

func main() {
	log.SetFlags(0)
	debug.SetGCPercent(400) // Type checking is mostly allocation.
	out := flag.String("out", "dist", "the `FOLDER` for the archives")
	targets := flag.String("targets", strings.Join(allTargets, ","), "the `SYSTEMS` to build for")
	check := flag.String("check", "", "write nothing, and check this `DEPTH` only: types, or link (which compiles without optimising)")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatal("release takes only flags; see -help")
	}
	if err := run(*out, *targets, *check); err != nil {
		log.Fatalf("release: %v", err)
	}
}

func run(out, names, check string) error {
	if _, err := os.Stat(mainPackage); err != nil {
		return fmt.Errorf("%w; run this in the root of a clone", err)
	}
	if !slices.Contains([]string{"", "types", "link"}, check) {
		return errors.New("-check takes types or link")
	}
	targets, err := parseTargets(names)
	if err != nil {
		return err
	}
	// Nothing is written until all are built, since a new file in the clone would mark the later binaries as dirty.
	archives := make([]file, len(targets))
	for i, t := range targets {
		log.Printf("%s/%s", t.os, t.arch)
		switch check {
		case "types":
			err = t.typeCheck()
		case "link":
			_, err = t.build(false)
		default:
			archives[i], err = t.archive()
		}
		if err != nil {
			return err
		}
	}
	if check != "" {
		return nil
	}
	return save(out, archives)
}

func parseTargets(names string) (targets []target, err error) {
	for name := range strings.SplitSeq(names, ",") {
		if name = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(allTargets, name) {
			return nil, fmt.Errorf("%q is not a target; choose among %s", name, strings.Join(allTargets, ", "))
		}
		system, arch, _ := strings.Cut(name, "/")
		targets = append(targets, target{system, arch})
	}
	return targets, nil
}

// archive holds the binaries, and all that a user needs beside them.
func (t target) archive() (file, error) {
	binaries, err := t.build(true)
	if err != nil {
		return file{}, err
	}
	version, err := versionOf(binaries[0])
	if err != nil {
		return file{}, err
	}
	notices, err := t.notices(version)
	if err != nil {
		return file{}, err
	}
	paths := []string{"LICENSE", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs"}
	if t.os == "linux" {
		paths = append(paths, "deploy")
	}
	files, err := readFiles(os.DirFS("."), paths)
	if err != nil {
		return file{}, err
	}
	files = append(slices.Concat(binaries, files), file{name: "NOTICES.txt", data: notices})
	name := fmt.Sprintf("gimbal-%s-%s-%s", version, t.os, t.arch)
	if t.os == "windows" {
		return zipOf(name, files)
	}
	return tarOf(name, files)
}

func readFiles(root fs.FS, paths []string) (files []file, err error) {
	for _, path := range paths {
		err = errors.Join(err, fs.WalkDir(root, path, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
				return err
			}
			data, err := fs.ReadFile(root, name)
			files = append(files, file{name: name, data: data})
			return err
		}))
	}
	return files, err
}

// save writes the archives, and their checksums in the form that `sha256sum -c` reads.
func save(out string, archives []file) error {
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, archive := range archives {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive.data), archive.name)
	}
	for _, f := range append(archives, file{name: "SHA256SUMS", data: sums}) {
		path := filepath.Join(out, f.name)
		if err := os.WriteFile(path, f.data, 0o644); err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}
