package folder

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t testing.TB, d Dir, name Name) []byte {
	data, err := os.ReadFile(d.Path(name))
	must(t, err)
	return data
}

func member(t testing.TB) Dir {
	d := Dir(filepath.Join(t.TempDir(), "a folder"))
	unlock, err := d.Create(t.Context(), 0)
	must(t, err)
	_, id, err := d.Key()
	must(t, err)
	m := manifesttest.Publish(t, manifesttest.Description())
	publisher, _ := manifesttest.Key("publisher")
	grant, err := custody.Found(m, publisher, id, custody.Invite{Role: custody.Holder, Stage: 1}, rand.Reader)
	must(t, errors.Join(err, d.Write(Manifest, m.Signed), d.Write(Grant, grant), unlock()))
	return d
}

func TestOneProcessAtATimeHasAFolderAndItsKeyStays(t *testing.T) {
	d := member(t)
	key := read(t, d, identityFile)
	unlock, err := d.Create(t.Context(), 0)
	must(t, err)
	if _, err := d.Lock(t.Context(), 0); !errors.Is(err, ErrInUse) {
		t.Errorf("a second lock gave %v", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := d.Lock(cancelled, time.Hour); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled wait gave %v", err)
	}
	time.AfterFunc(50*time.Millisecond, func() { _ = unlock() })
	again, err := d.Lock(t.Context(), time.Minute)
	must(t, err)
	must(t, again())
	if !bytes.Equal(key, read(t, d, identityFile)) {
		t.Error("the key was replaced")
	}
	for _, path := range []string{string(d), d.Path(identityFile)} {
		if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("others may read %s: %v", path, err)
		}
	}
}

func TestFilesSavedByWindowsEditorsAreRead(t *testing.T) {
	for _, e := range []encoding.Encoding{unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM)} {
		d := member(t)
		for _, name := range []Name{identityFile, Manifest, Grant} {
			saved, err := e.NewEncoder().Bytes(bytes.ReplaceAll(read(t, d, name), []byte("\n"), []byte("\r\n")))
			must(t, errors.Join(err, os.WriteFile(d.Path(name), saved, 0o600)))
		}
		if self, err := d.Membership(); err != nil || self.Stage != 1 {
			t.Errorf("%v: %v", e, err)
		}
	}
}

func TestAWrongFolderOrFileIsNamedWithWhatToDo(t *testing.T) {
	for _, c := range []struct {
		name          Name
		content, want string
	}{
		{identityFile, "", "identity.json is damaged"},
		{identityFile, "{}", "restore it from a backup"},
		{identityFile, `{"version":2}`, "format 2 and this peernode reads format 1; upgrade"},
		{Manifest, "{}", "copy it from any other folder"},
		{Grant, "null", "--join"},
		{Grant, string(read(t, member(t), Grant)), "another key's"},
		{Book, "{}", "is the publisher's folder"},
	} {
		d := member(t)
		must(t, os.WriteFile(d.Path(c.name), []byte(c.content), 0o600))
		if _, err := d.Membership(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s as %.20q: got %v, want %q", c.name, c.content, err, c.want)
		}
	}
	out := t.TempDir()
	inner := Dir(filepath.Join(out, "publisher"))
	must(t, errors.Join(os.Mkdir(string(inner), 0o700), inner.Write(Book, nil)))
	for path, want := range map[string]string{out: "holds several data folders", filepath.Join(out, "typo"): "does not exist", t.TempDir(): "has not joined"} {
		if _, err := Dir(path).Lock(t.Context(), 0); err == nil || !strings.Contains(err.Error(), want) || Dir(path).Has(lockFile) {
			t.Errorf("got %v, want %q and no file made", err, want)
		}
	}
}

func FuzzIdentity(f *testing.F) {
	d := member(f)
	f.Add(read(f, d, identityFile))
	f.Fuzz(func(t *testing.T, data []byte) {
		must(t, os.WriteFile(d.Path(identityFile), data, 0o600))
		if _, id, err := d.Key(); err == nil && id == "" || err != nil && !strings.Contains(err.Error(), string(d)) {
			t.Fatalf("got no ID, or an error that does not say where: %v", err)
		}
	})
}
