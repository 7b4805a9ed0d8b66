package portstore

import (
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A limit on file size cuts a write short as a full disk does. It binds the whole process, so the test runs in its own.
func TestAFullDiskLeavesTheFolderAsItWas(t *testing.T) {
	const variable = "GIMBAL_TEST_FULL_DISK"
	if os.Getenv(variable) == "" {
		child := exec.Command(must(os.Executable()), "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	dir := t.TempDir()
	s, _ := open(dir)
	r, _ := newRecords()
	check(t, s.Save(r))
	want := files(dir)
	next, _, err := transform.NewLink(transform.Secret{}, 2, 0, 1, rand.Reader) // its port is smaller than its link file
	check(t, err)
	r.End.Current = next.Current

	var usual syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	for file, room := range map[string]uint64{".port": 50, ".link": 150} {
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: usual.Max}))
		err := s.Save(r)
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
		if !errors.Is(err, syscall.EFBIG) || !strings.Contains(err.Error(), file) {
			t.Fatalf("with no room for the %s file, got %v", file, err)
		}
		if !reflect.DeepEqual(files(dir), want) {
			t.Errorf("a failed write of the %s file changed the folder", file)
		}
	}
	check(t, s.Save(r))
	if got := must(Read(dir)); !reflect.DeepEqual(got.Records, []mesh.Record{r}) {
		t.Errorf("read %+v", got)
	}
}
