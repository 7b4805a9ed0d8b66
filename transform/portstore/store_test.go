package portstore

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

const neighbour = peer.ID("\x00\x01n")

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRecords() (out, in mesh.Record) {
	a, b, err := transform.NewLink(transform.Secret{1}, 8, 0, 1, rand.Reader)
	if err != nil {
		panic(err)
	}
	return mesh.Record{End: a, Neighbour: neighbour}, mesh.Record{End: b, Neighbour: neighbour}
}

func open(dir string) (*Store, Contents) {
	s, contents, err := Open(dir)
	if err != nil {
		panic(err)
	}
	return s, contents
}

// files returns a folder's contents by name.
func files(dir string) map[string]string {
	all := map[string]string{}
	for _, entry := range must(os.ReadDir(dir)) {
		all[entry.Name()] = string(must(os.ReadFile(filepath.Join(dir, entry.Name()))))
	}
	return all
}

// resume opens the only link in a folder.
func resume(dir string) *transform.Link {
	s, contents := open(dir)
	if len(contents.Records) != 1 {
		panic(fmt.Sprint(contents))
	}
	return transform.Resume(contents.Records[0].End, rand.Reader, func(e transform.End) error {
		return s.Save(mesh.Record{End: e, Neighbour: neighbour})
	})
}

func rotate(from, to *transform.Link) {
	offer := must(from.Start())
	for next := &offer; next != nil; from, to = to, from {
		next = must(to.Receive(*next)).Reply
		if w := to.Work(); w != nil {
			w.Run()
			if reply := must(to.Finish(w)).Reply; reply != nil {
				next = reply
			}
		}
	}
}

func foundPair(t *testing.T) (outDir, inDir string) {
	out, in := newRecords()
	outDir, inDir = filepath.Join(t.TempDir(), "links"), t.TempDir()
	check(t, errors.Join(Write(outDir, out), Write(inDir, in)))
	return outDir, inDir
}

func TestRecordsSurviveAndArePrivate(t *testing.T) {
	dir := t.TempDir()
	other, _ := newRecords()
	_, r := newRecords()
	r.End.Next, r.End.Rotations, r.Verified = &other.End.Current, 1<<60+1, true
	r.Rotated, r.Steady = time.Unix(1_800_000_000, 5).UTC(), time.Unix(1_700_000_000, 0).UTC()
	erased := r
	erased.End.Current.Port, erased.End.Next, erased.Shown = nil, &transform.Epoch{ID: transform.EpochID{1}}, true

	s, _ := open(dir)
	for _, c := range []struct {
		record mesh.Record
		files  int
	}{{r, 3}, {erased, 1}} {
		check(t, s.Save(c.record))
		if got := must(Read(dir)); !reflect.DeepEqual(got, Contents{Records: []mesh.Record{c.record}}) || len(files(dir)) != c.files {
			t.Errorf("saved %+v, and read %+v from %d files", c.record, got, len(files(dir)))
		}
		for name := range files(dir) {
			if mode := must(os.Stat(filepath.Join(dir, name))).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
				t.Errorf("%s has mode %v", name, mode)
			}
		}
	}
	check(t, errors.Join(s.Save(r), s.Remove(r.End.Link), s.Remove(r.End.Link)))
	if left := files(dir); len(left) != 0 {
		t.Errorf("%d files are left", len(left))
	}
}

func TestAnOldPortIsGoneAfterARotation(t *testing.T) {
	outDir, inDir := foundPair(t)
	out, in := resume(outDir), resume(inDir)
	holds := func(dir string, row []byte) bool {
		for _, content := range files(dir) {
			if strings.Contains(content, string(row)) {
				return true
			}
		}
		return false
	}
	for range 3 {
		rows := map[string][]byte{
			outDir: must(out.End().Current.Port.AppendBinary(nil))[:32],
			inDir:  must(in.End().Current.Port.AppendBinary(nil))[:32],
		}
		if !holds(outDir, rows[outDir]) || !holds(inDir, rows[inDir]) {
			t.Fatal("the search does not find a current port")
		}
		rotate(out, in)
		for dir, row := range rows {
			if holds(dir, row) || len(files(dir)) != 2 {
				t.Errorf("the old port is still among the %d files", len(files(dir)))
			}
		}
	}
}

func TestADamagedFileCostsOnlyItsLink(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"empty":     func([]byte) []byte { return []byte{} },
		"cut short": func(b []byte) []byte { return b[:len(b)-1] },
		"one bit":   func(b []byte) []byte { b[len(b)/2] ^= 1; return b },
		"newer":     func(b []byte) []byte { return seal(bytes.Replace(b[:len(b)-32], []byte(" 1\n"), []byte(" 2\n"), 1)) },
		"another's": func([]byte) []byte { r, _ := newRecords(); return must(encodeLink(r)) },
	} {
		bad, _ := newRecords()
		good, _ := newRecords()
		for _, file := range []string{linkName(bad.End.Link), portName(bad.End.Link, bad.End.Current.ID)} {
			dir := t.TempDir()
			check(t, Write(dir, bad, good))
			path := filepath.Join(dir, file)
			check(t, os.WriteFile(path, damage(must(os.ReadFile(path))), 0o600))
			before := files(dir)
			_, got := open(dir)
			if !reflect.DeepEqual(got.Records, []mesh.Record{good}) || len(got.Damaged) != 1 || !strings.Contains(got.Damaged[0].Error(), path) {
				t.Errorf("%s %s: got %+v", name, filepath.Ext(file), got)
			}
			if !reflect.DeepEqual(files(dir), before) {
				t.Errorf("%s %s: the folder was changed", name, filepath.Ext(file))
			}
		}
	}
}

func TestOpenRemovesLeftoversAndReadDoesNot(t *testing.T) {
	dir := t.TempDir()
	r, _ := newRecords()
	check(t, Write(dir, r))
	check(t, os.WriteFile(filepath.Join(dir, "notes.tmp"), nil, 0o600))
	want := files(dir)
	for _, name := range []string{
		linkName(r.End.Link) + ".tmp", portName(r.End.Link, transform.EpochID{1}),
		portName(r.End.Link, transform.EpochID{2}) + ".tmp", portName(transform.LinkID{3}, transform.EpochID{}),
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte("half"), 0o600))
	}
	if got := must(Read(dir)); len(got.Records) != 1 || len(got.Damaged) != 0 || len(files(dir)) != len(want)+4 {
		t.Errorf("read %+v, leaving %d files", got, len(files(dir)))
	}
	if open(dir); !reflect.DeepEqual(files(dir), want) {
		t.Errorf("%d files, want %d", len(files(dir)), len(want))
	}
}

func TestAKillInMidRotationLosesNothing(t *testing.T) {
	const variable = "GIMBAL_TEST_ROTATE_FOLDERS"
	if dirs := filepath.SplitList(os.Getenv(variable)); len(dirs) == 2 {
		out, in := resume(dirs[0]), resume(dirs[1])
		fmt.Println("rotating")
		for range 10_000 {
			rotate(out, in)
		}
		return
	}
	outDir, inDir := foundPair(t)
	for round := range 20 {
		child := exec.Command(must(os.Executable()), "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+outDir+string(os.PathListSeparator)+inDir)
		started := bufio.NewReader(must(child.StdoutPipe()))
		check(t, child.Start())
		must(started.ReadString('\n'))
		time.Sleep(time.Duration(round) * 700 * time.Microsecond)
		check(t, child.Process.Kill())
		_ = child.Wait() // it was killed

		out, in := resume(outDir), resume(inDir)
		before := out.End().Rotations
		if rotate(out, in); in.End().Rotations != before+1 || len(files(outDir)) != 2 || len(files(inDir)) != 2 {
			t.Fatalf("round %d: ends %+v and %+v", round, out.End(), in.End())
		}
	}
}

// FuzzDecode seals its input, so that it gets past the checksum.
func FuzzDecode(f *testing.F) {
	r, _ := newRecords()
	for _, data := range [][]byte{must(encodeLink(r)), encodePort(transform.LinkID{}, transform.Epoch{Port: r.End.Current.Port})} {
		f.Add(data[:len(data)-32])
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		data := seal(bytes.Clone(content))
		if r, _, err := decodeLink(data); err == nil {
			if again, _, err := decodeLink(must(encodeLink(r))); err != nil || !reflect.DeepEqual(again.End, r.End) {
				t.Errorf("%+v became %+v: %v", r, again, err)
			}
		}
		if port, err := decodePort(data, transform.LinkID{}, transform.EpochID{}); err == nil {
			if !bytes.Equal(encodePort(transform.LinkID{}, transform.Epoch{Port: port}), data) {
				t.Error("a port does not encode to its own file")
			}
		}
	})
}

// The folders in internal/test/e2e/testdata have only plain links.
func TestAReleasedLinkFileWithEveryFieldIsRead(t *testing.T) {
	at := time.Unix(1_800_000_000, 5).UTC()
	want := mesh.Record{
		End: transform.End{
			Link: transform.LinkID{1}, Side: transform.In, Rotations: 7,
			Current: transform.Epoch{ID: transform.EpochID{2}, Key: transform.Secret{3}},
			Next:    &transform.Epoch{ID: transform.EpochID{4}, Key: transform.Secret{5}},
		},
		Neighbour: neighbour, Verified: true, Shown: true, Rotated: at, Steady: at.Add(-time.Hour),
	}
	if got := must(Read("testdata")); !reflect.DeepEqual(got, Contents{Records: []mesh.Record{want}}) {
		t.Errorf("read %+v", got)
	}
}
