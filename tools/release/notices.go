package main

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const preamble = `Gimbal %[1]s is under the Apache License, version 2.0: see LICENSE.
Its binaries contain the Go modules below, unchanged. "go mod download MODULE@VERSION" fetches the source of each.

They contain go-ethereum's library, which is under the GNU Lesser General Public License, version 3. That licence
(COPYING.LESSER) and the General Public License on which it builds (COPYING) are below. You may change go-ethereum
and link Gimbal with your copy. Get Gimbal's source at this version (github.com/gimbal/gimbal), and in it run:

    go mod edit -replace github.com/ethereum/go-ethereum=PATH-OF-YOUR-COPY
    go build ./cmd/peernode
`

var licenceName = regexp.MustCompile(`(?i)^(un)?(licen[cs]e|copying|copyright|notice|patents)`)

// notices covers both binaries, since the tag only adds packages.
func (t target) notices(version string) ([]byte, error) {
	toolchain, err := t.goTool("env", "GOVERSION", "GOROOT")
	if err != nil {
		return nil, err
	}
	goVersion, goRoot, _ := strings.Cut(strings.TrimSpace(string(toolchain)), "\n")
	packages, err := t.list(gpuTag, mainPackage)
	if err != nil {
		return nil, err
	}
	text, err := licences(append(packages, listed{Dir: goRoot, Module: &module{Path: "std", Version: goVersion, Dir: goRoot}}))
	return append(fmt.Appendf(nil, preamble, version), text...), err
}

// licences joins the notices in the packages' folders and in those above them, as far as each one's module goes.
func licences(packages []listed) (text []byte, err error) {
	folders := map[module]map[string]bool{}
	for _, p := range packages {
		if p.Module == nil || p.Module.Main {
			continue
		}
		if folders[*p.Module] == nil {
			folders[*p.Module] = map[string]bool{}
		}
		for dir := p.Dir; len(dir) >= len(p.Module.Dir); dir = filepath.Dir(dir) {
			folders[*p.Module][filepath.ToSlash(strings.TrimPrefix(dir, p.Module.Dir))] = true
		}
	}
	for _, m := range slices.SortedFunc(maps.Keys(folders), func(a, b module) int { return strings.Compare(a.Path, b.Path) }) {
		before := len(text)
		for _, folder := range slices.Sorted(maps.Keys(folders[m])) {
			if text, err = appendLicences(text, m, folder); err != nil {
				return nil, err
			}
		}
		if len(text) == before {
			return nil, fmt.Errorf("%s@%s has no licence file; find out whether it may be distributed, or do without it", m.Path, m.Version)
		}
	}
	return text, nil
}

func appendLicences(text []byte, m module, folder string) ([]byte, error) {
	entries, err := os.ReadDir(filepath.Join(m.Dir, folder))
	for _, entry := range entries {
		if entry.IsDir() || !licenceName.MatchString(entry.Name()) || filepath.Ext(entry.Name()) == ".go" {
			continue
		}
		data, err := os.ReadFile(filepath.Join(m.Dir, folder, entry.Name()))
		if err != nil {
			return nil, err
		}
		text = fmt.Appendf(text, "\n======== %s@%s%s/%s\n\n%s\n", m.Path, m.Version, folder, entry.Name(), bytes.TrimSpace(data))
	}
	return text, err
}
