package corpus

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// numbered writes a folder of 11 files of 20 numbered texts, and some files that are not data.
func numbered(t *testing.T, lastLine string) string {
	dir := t.TempDir()
	must(t, errors.Join(os.Mkdir(filepath.Join(dir, "more"), 0o700), os.Mkdir(filepath.Join(dir, ".git"), 0o700)))
	files := map[string][]byte{"README.md": []byte("About"), "logo.png": {0}, ".git/a.txt": []byte("Hidden")}
	for file := range 11 {
		var lines bytes.Buffer
		packer := gzip.NewWriter(&lines)
		for line := range 20 {
			_, _ = fmt.Fprintf(packer, `{"text": "%02d-%02d"}`+"\n", file, line)
		}
		_, _ = packer.Write([]byte(lastLine))
		must(t, packer.Close())
		files[fmt.Sprintf("more/%d.jsonl.gz", file)] = lines.Bytes()
	}
	for name, data := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func stream(t *testing.T, dir string, seed uint64) *Stream {
	s, err := openStream(dir, chatML(t), 16, seed, 700)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func take(t *testing.T, s *Stream, n int) (texts []string) {
	for range n {
		e, err := s.Next()
		must(t, err)
		texts = append(texts, e.Marked(s.reader.codec))
	}
	return texts
}

func TestAnEpochHasAllThatIsNotHeldOut(t *testing.T) {
	dir := numbered(t, "not JSON")
	s := stream(t, dir, 1)
	held := strings.Split(show(s.reader.codec, s.HeldOut(0)), "¶")
	first, second := take(t, s, 220-len(held)), take(t, s, 220-len(held))
	sorted := func(texts ...[]string) []string { return slices.Sorted(slices.Values(slices.Concat(texts...))) }
	if all := slices.Compact(sorted(first, held)); len(held) != 4 || len(all) != 220 || !slices.Equal(sorted(first), sorted(second)) || slices.Equal(first, second) {
		t.Errorf("it held out %d, gave %d in all, and two epochs began %v and %v", len(held), len(all), first[:3], second[:3])
	}
	if other := take(t, stream(t, dir, 2), 20); slices.Equal(other, first[:20]) {
		t.Error("the seed does not change the order")
	}
	if n := len(s.HeldOut(12)); n != 2 {
		t.Errorf("12 tokens are %d examples of 6", n)
	}
	for _, want := range []string{"(220 records)", "Left out 11 examples that could not be read", "Passed over 2 files"} {
		if got := s.Summary().String(); !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}

func TestAResumedStreamRepeatsItsOrder(t *testing.T) {
	dir := numbered(t, "")
	s, resumed := stream(t, dir, 1), stream(t, dir, 1)
	var positions []Position
	var want [][]string
	for range 40 {
		positions, want = append(positions, s.Position()), append(want, take(t, s, 13))
	}
	for i, position := range slices.Backward(positions) {
		if must(t, resumed.Seek(position)); !reflect.DeepEqual(take(t, resumed, 13), want[i]) {
			t.Fatalf("it differs after %+v", position)
		}
	}
	must(t, os.WriteFile(filepath.Join(dir, "new.txt"), []byte("More words"), 0o600))
	if err := stream(t, dir, 1).Seek(positions[3]); !errors.Is(err, ErrOtherData) {
		t.Errorf("with another file: got %v", err)
	}
}

func TestAStreamChecksItsStart(t *testing.T) {
	for path, want := range map[string]string{numbered(t, "{"): "line 21: it is not JSON", t.TempDir(): "none of its files", os.DevNull: "not a file"} {
		if _, err := OpenStream(path, chatML(t), 16, 1); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAFoldersHeldOutSplitsAreNotTrainedOn(t *testing.T) {
	for names, want := range map[string]string{
		"data/test-00000-of-00001.parquet data/train-00000-of-00001.parquet data/validation-00000-of-00001.parquet": "data/train-00000-of-00001.parquet",
		"wiki.test.raw wiki.train.raw wiki.valid.raw":                                                               "wiki.train.raw",
		"Dev/a.txt Train/a.txt contest.txt latest.txt val2.txt":                                                     "Train/a.txt contest.txt latest.txt",
		"strain.txt test.txt": "strain.txt test.txt",
	} {
		dir := t.TempDir()
		for name := range strings.FieldsSeq(names) {
			must(t, errors.Join(os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o700), os.WriteFile(filepath.Join(dir, name), nil, 0o600)))
		}
		files, others, err := listFiles(dir)
		must(t, err)
		var got []string
		for _, f := range files {
			got = append(got, f.name)
		}
		if strings.Join(got, " ") != want || len(got)+len(others) != len(strings.Fields(names)) {
			t.Errorf("of %s, it reads %v and passes over %v", names, got, others)
		}
	}
}
