package folder

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ipfs/go-cid"
)

// A folder is its first model's. Each further model has a whole folder of its own in this directory, named by its place in the order of joining and its ShortCID.
const modelsDir Name = "models"

// further also lists the folders that never finished joining, and any that the user has moved there.
func (d Dir) further() (dirs []Dir) {
	files, _ := os.ReadDir(d.Path(modelsDir)) // Most folders have none.
	for _, file := range files {
		dirs = append(dirs, Dir(filepath.Join(d.Path(modelsDir), file.Name())))
	}
	slices.SortStableFunc(dirs, func(a, b Dir) int {
		return cmp.Compare(cmp.Or(a.number(), math.MaxInt), cmp.Or(b.number(), math.MaxInt))
	})
	return dirs
}

func (d Dir) number() int {
	prefix, _, _ := strings.Cut(filepath.Base(string(d)), "-")
	number, _ := strconv.ParseUint(prefix, 10, 16) // Zero if it has none.
	return int(number)
}

// ShortCID is enough of a model's CID to tell it from the others that one user joins.
func ShortCID(model cid.Cid) string {
	text := model.String()
	return text[max(len(text)-8, 0):]
}

// IsFurther reports whether the folder is that of a further model, within another.
func (d Dir) IsFurther() bool { return filepath.Base(filepath.Dir(string(d))) == string(modelsDir) }

// Models returns the folder itself, and then the folder of each further model that it has joined.
func (d Dir) Models() []Dir {
	return append([]Dir{d}, slices.DeleteFunc(d.further(), func(sub Dir) bool { return !sub.Has(Grant) })...)
}

// For returns a model's folder, which may be yet to be made. d must have joined a model.
func (d Dir) For(model cid.Cid) Dir {
	last := 1
	for _, dir := range append([]Dir{d}, d.further()...) {
		if m, err := dir.Manifest(); err == nil && m.CID.Equals(model) || err != nil && strings.HasSuffix(string(dir), "-"+ShortCID(model)) {
			return dir
		}
		if dir != d {
			last = max(last, dir.number())
		}
	}
	return Dir(filepath.Join(d.Path(modelsDir), fmt.Sprintf("%d-%s", last+1, ShortCID(model))))
}
