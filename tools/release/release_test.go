package main

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var sample = []file{{name: "peernode", data: []byte("binary"), executable: true}, {name: "docs/a.md", data: []byte("text")}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheSystemsToolsReadTheArchiveAndItsChecksum(t *testing.T) {
	if _, err := exec.LookPath("sha256sum"); err != nil {
		t.Skip(err)
	}
	archive, err := tarOf("gimbal-v1", sample)
	must(t, err)
	dir := t.TempDir()
	must(t, save(dir, []file{archive}))
	cmd := exec.Command("sh", "-ec", "sha256sum -c SHA256SUMS; tar -xzf gimbal-v1.tar.gz; cd gimbal-v1; test -x peernode; test ! -x docs/a.md; cat peernode docs/a.md")
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "binarytext") {
		t.Errorf("%v: %s", err, out)
	}
}

func TestAZipHasOneFolderAndNoRealTime(t *testing.T) {
	archive, err := zipOf("gimbal-v1", sample)
	must(t, err)
	r, err := zip.NewReader(bytes.NewReader(archive.data), int64(len(archive.data)))
	must(t, err)
	files, err := readFiles(r, []string{"gimbal-v1"})
	must(t, err)
	if len(files) != 2 || files[0].name != "gimbal-v1/docs/a.md" || string(files[1].data) != "binary" || r.File[0].Modified.Year() != 2000 {
		t.Errorf("got %v, dated %s", files, r.File[0].Modified)
	}
}

func TestNoticesCoverWhatIsLinkedAndNothingElse(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{"LICENSE", "a/COPYING.LESSER", "a/license.go", "a/sub/License.txt", "a/sub/pkg/x.go", "a/unused/LICENSE", "b/README"} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(root, name), []byte("text of "+name), 0o600))
	}
	a := module{Path: "example.org/a", Version: "v1.0.0", Dir: filepath.Join(root, "a")}
	packages := []listed{{Dir: filepath.Join(a.Dir, "sub", "pkg"), Module: &a}, {Dir: a.Dir, Module: new(a)}, {Dir: root}, {Dir: root, Module: &module{Dir: root, Main: true}}}
	text, err := licences(packages)
	must(t, err)
	want := "\n======== example.org/a@v1.0.0/COPYING.LESSER\n\ntext of a/COPYING.LESSER\n\n======== example.org/a@v1.0.0/sub/License.txt\n\ntext of a/sub/License.txt\n"
	if string(text) != want {
		t.Errorf("got %q", text)
	}
	b := module{Path: "example.org/b", Dir: filepath.Join(root, "b")}
	if _, err := licences(append(packages, listed{Dir: b.Dir, Module: &b})); err == nil || !strings.Contains(err.Error(), "example.org/b") {
		t.Errorf("a module with no licence gave %v", err)
	}
}

func TestTypeCheckFindsAMistakeThatOnlyAnotherSystemHas(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"go.mod":       "module example.org/m\n",
		"a/a.go":       "package a\nconst Text = \"\"\n",
		"m.go":         "package m\n",
		"m_windows.go": "package m\nimport \"example.org/m/a\"\nfunc f() int { return a.Text }\n",
	} {
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	must(t, target{"darwin", "arm64"}.typeCheck())
	if err := (target{"windows", "arm64"}).typeCheck(); err == nil || !strings.Contains(err.Error(), "m_windows.go:3") {
		t.Errorf("got %v", err)
	}
}
