package corpus

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	maxFiles = 1 << 20
	// So many files are read side by side, so that a folder's sources are mixed.
	openFiles = 8
)

// A dataFile is one of a stream's.
type dataFile struct {
	path string
	// name is its path within the folder.
	name string
	size int64
}

var (
	dataExtensions = []string{".txt", ".text", ".md", ".raw", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet"}
	// These come with a data set, and are not its data.
	noteStems = []string{"readme", "license", "licence", "dataset_info", "dataset_infos", "dataset_dict"}
	// Data sets name their splits so, in a file's name or its folder's.
	trainingSplit = regexp.MustCompile(`(?i)(^|\PL)train(ing)?(\PL|$)`)
	heldOutSplit  = regexp.MustCompile(`(?i)(^|\PL)(test(ing)?|val|valid|validation|dev|eval|evaluation)(\PL|$)`)
)

// listFiles returns a file, or those in and under a folder, and the names of those that are not training data.
func listFiles(root string) (files []dataFile, others []string, _ error) {
	info, err := os.Stat(root)
	switch {
	case err != nil:
		return nil, nil, err
	case info.Mode().IsRegular():
		return []dataFile{{path: root, size: info.Size()}}, nil, nil
	case !info.IsDir():
		return nil, nil, fmt.Errorf("%s is not a file or a folder, and a run must be able to read its data again: save it to a file", root)
	}
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); err != nil || hidden || entry.IsDir() {
			if err == nil && hidden && entry.IsDir() {
				return fs.SkipDir
			}
			return err
		}
		path := filepath.Join(root, name)
		info, err := os.Stat(path) // The hub's cache is made of links.
		if err != nil {
			return err
		}
		kind, compression := extensions(name)
		isData := slices.Contains(dataExtensions, kind) || kind == "" && compression != ""
		if !info.Mode().IsRegular() || !isData || slices.Contains(noteStems, strings.ToLower(Stem(name))) || entry.Name() == "state.json" {
			others = append(others, name)
		} else {
			files = append(files, dataFile{path, name, info.Size()})
		}
		if len(files)+len(others) > maxFiles {
			return fmt.Errorf("it has over %d files: join them into fewer", maxFiles)
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		remedy := "rename them, or give one file"
		for _, name := range others {
			kind, _ := extensions(name)
			remedy = cmp.Or(otherFormats[kind], remedy)
		}
		err = fmt.Errorf("none of its files is named as data is (%s): %s", strings.Join(dataExtensions, " "), remedy)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", root, err)
	}
	files, heldOut := withoutHeldOutSplits(files)
	return files, append(heldOut, others...), nil
}

// withoutHeldOutSplits takes "test" and its like for a split only beside one for training, since otherwise they are just words.
func withoutHeldOutSplits(files []dataFile) (_ []dataFile, heldOut []string) {
	isHeldOut := func(f dataFile) bool { return heldOutSplit.MatchString(f.name) }
	if !slices.ContainsFunc(files, func(f dataFile) bool { return trainingSplit.MatchString(f.name) && !isHeldOut(f) }) {
		return files, nil
	}
	for _, f := range files {
		if isHeldOut(f) {
			heldOut = append(heldOut, f.name)
		}
	}
	return slices.DeleteFunc(files, isHeldOut), heldOut
}

// A mixer takes each row from the open file that has given the fewest bytes. After an error it goes on without that file.
type mixer struct {
	waiting []dataFile
	open    []*openFile
}

type openFile struct {
	*os.File
	next  source
	given int64
}

func (m *mixer) next() (row, error) {
	for {
		if err := m.fill(); err != nil {
			return row{}, err
		}
		if len(m.open) == 0 {
			return row{}, io.EOF
		}
		at := m.behind()
		r, err := m.open[at].next()
		if m.open[at].given += int64(len(r.text)); err == nil {
			return r, nil
		}
		_ = m.open[at].Close() // It was only read.
		if m.open = slices.Delete(m.open, at, at+1); !errors.Is(err, io.EOF) {
			return r, err
		}
	}
}

func (m *mixer) behind() (at int) {
	for i, f := range m.open {
		if f.given < m.open[at].given {
			at = i
		}
	}
	return at
}

func (m *mixer) fill() (err error) {
	for len(m.open) < openFiles && len(m.waiting) > 0 {
		f, file := &openFile{}, m.waiting[0]
		if m.waiting = m.waiting[1:]; len(m.open) > 0 {
			f.given = m.open[m.behind()].given
		}
		if f.File, err = os.Open(file.path); err != nil {
			return err
		}
		if f.next, err = openSource(f.Name(), f, file.size); err != nil {
			return errors.Join(err, f.Close())
		}
		m.open = append(m.open, f)
	}
	return nil
}

func (m *mixer) close() {
	for _, f := range m.open {
		_ = f.Close() // It was only read.
	}
	*m = mixer{}
}
