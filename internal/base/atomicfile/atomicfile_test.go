package atomicfile

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestAReaderSeesTheOldContentOrTheNew(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not replace a file that is open")
	}
	path, done := filepath.Join(t.TempDir(), "file"), make(chan error, 1)
	version := func(b byte) []byte { return bytes.Repeat([]byte{b}, 1000*int(b)) }
	if err := Write(path, version(1), 0o600); err != nil {
		t.Fatal(err)
	}
	go func() {
		var err error
		for b := byte(2); b < 200 && err == nil; b++ {
			err = WriteUnsynced(path, version(b), 0o600)
		}
		done <- err
	}()
	for len(done) == 0 {
		if data, err := os.ReadFile(path); err != nil || len(data) == 0 || !bytes.Equal(data, version(data[0])) {
			t.Fatalf("read a mix of %d bytes: %v", len(data), err)
		}
	}
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func TestALeftoverDoesNotLendItsPermissions(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path+".tmp", []byte("from a crash"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := WriteJSON(path, 7); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(path)
	info, err := os.Stat(path)
	if err != nil || string(data) != "7\n" || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("got %q, %v, %v", data, info, err)
	}
}

func TestAFailureNamesTheFileAndLeavesNothing(t *testing.T) {
	path := t.TempDir()
	if err := Write(path, []byte("x"), 0o600); err == nil || !strings.Contains(err.Error(), "saving "+path) {
		t.Errorf("replacing a folder gave %v", err)
	}
	if _, err := os.Stat(path + ".tmp"); err == nil {
		t.Error("the temporary file is left")
	}
}
