package modelfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRead(t *testing.T) {
	const limit = 1 << 20
	dir := t.TempDir()
	path, full := filepath.Join(dir, "config.json"), strings.Repeat("a", limit)
	if _, err := Read(path, limit); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if _, err := Read(dir, limit); !strings.Contains(fmt.Sprint(err), dir+": it is not a regular file") {
		t.Errorf("a folder gave %v", err)
	}
	for _, c := range []struct{ saved, want, refusal string }{
		{saved: ""},
		{saved: "\ufeff{}\r\n", want: "{}\r\n"},
		{saved: full, want: full},
		{saved: full + "a", refusal: " is over the limit of 1 MiB"},
		{saved: lfsPrefix + ".github.com/spec/v1\n", refusal: ": it is a git-lfs pointer"},
	} {
		if err := os.WriteFile(path, []byte(c.saved), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Read(path, limit)
		if string(got) != c.want || (err != nil) != (c.refusal != "") || err != nil && !strings.HasPrefix(err.Error(), path+c.refusal) {
			t.Errorf("%.40q gave %.40q, %v", c.saved, got, err)
		}
	}
}
