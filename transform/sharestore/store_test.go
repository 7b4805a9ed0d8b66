package sharestore

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gimbal/gimbal/transform/refresh"
)

const seat = 2

var dealt = []byte("the dealt share")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func deal(t testing.TB) (dir string, record refresh.Record) {
	dir = filepath.Join(t.TempDir(), "shares")
	record, err := refresh.NewDeal(nil, time.Now(), rand.Reader)
	must(t, err)
	w, err := Create(dir, seat, record)
	must(t, err)
	_, err = w.Write(dealt)
	must(t, errors.Join(err, w.Finish()))
	return dir, record
}

func open(t *testing.T, dir string) (*Store, []string) {
	s, damaged, err := Open(dir, seat, int64(len(dealt)))
	must(t, err)
	t.Cleanup(s.Close)
	return s, damaged
}

func after(from refresh.Record) refresh.Step {
	return refresh.NewStep(refresh.Record{Deal: from.Deal, From: from.Epoch(), Time: from.Time + 1}, refresh.Seed([]byte("thirty-two bytes that are a seed")), nil)
}

func upper(w io.Writer, from []byte) error {
	_, err := w.Write(bytes.ToUpper(from))
	return err
}

func lent(s *Store, record refresh.Record) string {
	share, release, ok := s.Lend(record.Epoch())
	if ok {
		defer release()
	}
	return string(share)
}

func files(t testing.TB, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	return paths
}

func TestARefreshSurvivesARestartAndItsCommitLeavesOneFile(t *testing.T) {
	dir, first := deal(t)
	s, _ := open(t, dir)
	step := after(first)
	must(t, s.SaveStep(step))
	must(t, s.Derive(step.Record, upper))
	before := s.Holdings()
	s.Close()

	s, damaged := open(t, dir)
	if now := s.Holdings(); len(damaged) > 0 || !reflect.DeepEqual(now, before) || len(now.Shares) != 2 || now.Steps[0].Seed != step.Seed {
		t.Fatalf("%+v became %+v", before, now)
	}
	if lent(s, first) != string(dealt) || lent(s, step.Record) != "THE DEALT SHARE" {
		t.Error("the shares are not those that were saved")
	}
	must(t, errors.Join(s.RemoveStep(step.Record.Epoch()), s.RemoveShare(first.Epoch())))
	paths := files(t, dir)
	data, err := os.ReadFile(paths[0])
	must(t, err)
	if len(paths) != 1 || lent(s, first) != "" || bytes.Contains(data, step.Seed[:]) {
		t.Errorf("the commit left %v", paths)
	}
}

func TestAShareOnTrialIsLentAndLastsOnlyIfItIsKept(t *testing.T) {
	for _, keep := range []bool{false, true} {
		dir, first := deal(t)
		s, _ := open(t, dir)
		record := after(first).Record
		must(t, s.SaveTrial(record, func(w io.Writer) error { return upper(w, dealt) }))
		if held := s.Holdings(); lent(s, record) == "" || held.Trial == nil || len(held.Shares) != 1 {
			t.Fatalf("on trial: %+v", held)
		}
		if keep {
			must(t, s.KeepTrial())
		}
		s.Close()
		if s, _ = open(t, dir); (lent(s, record) != "") != keep || (len(files(t, dir)) == 2) != keep {
			t.Errorf("with keep %v, a restart left %v", keep, files(t, dir))
		}
	}
}

func TestAFailedOrShortWriteLeavesNothing(t *testing.T) {
	dir, first := deal(t)
	s, _ := open(t, dir)
	for _, cause := range []error{io.ErrUnexpectedEOF, nil} {
		err := s.Derive(after(first).Record, func(w io.Writer, from []byte) error { return errors.Join(upper(w, from[1:]), cause) })
		if err == nil || len(files(t, dir)) != 1 || len(s.Holdings().Shares) != 1 {
			t.Errorf("%v left %v", err, files(t, dir))
		}
	}
}

func TestEveryDamageIsFoundAtTheStart(t *testing.T) {
	dir, record := deal(t)
	path := files(t, dir)[0]
	whole, err := os.ReadFile(path)
	must(t, err)
	damages := [][]byte{nil, whole[1:], whole[:len(whole)-1], append(slices.Clone(whole), 0)}
	for at := 0; at < len(whole); at += 3 {
		damages = append(damages, slices.Clone(whole))
		damages[len(damages)-1][at] ^= 1
	}
	for _, data := range damages {
		must(t, os.WriteFile(path, data, 0o600))
		if s, damaged := open(t, dir); len(damaged) != 1 || lent(s, record) != "" || len(files(t, dir)) > 0 {
			t.Fatalf("%q passed", data)
		}
	}
	must(t, os.WriteFile(path, whole, 0o600))
	other, damaged, err := Open(dir, seat+1, int64(len(dealt)))
	must(t, err)
	defer other.Close()
	if len(damaged) != 1 {
		t.Error("another seat's share passed")
	}
}

func TestAShareThatDecaysIsNotRefreshed(t *testing.T) {
	dir, first := deal(t)
	s, _ := open(t, dir)
	file, err := os.OpenFile(files(t, dir)[0], os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteString("T")
	must(t, errors.Join(err, file.Close()))
	if err := s.Derive(after(first).Record, upper); !errors.Is(err, errDamaged) || len(s.Holdings().Shares) > 0 {
		t.Errorf("%v left %+v", err, s.Holdings())
	}
}

func TestErasingWaitsForABorrower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, record := deal(t)
		s, _ := open(t, dir)
		share, release, _ := s.Lend(record.Epoch())
		removed := make(chan error, 1)
		go func() { removed <- s.RemoveShare(record.Epoch()) }()
		synctest.Wait()
		if len(removed) > 0 || !bytes.Equal(share, dealt) || lent(s, record) != "" {
			t.Error("it did not wait, or lent the share again")
		}
		release()
		must(t, <-removed)
	})
}

func FuzzParse(f *testing.F) {
	dir, _ := deal(f)
	whole, err := os.ReadFile(files(f, dir)[0])
	must(f, err)
	f.Add(whole)
	f.Add([]byte("\xff\xff\xff\xff0000" + magic))
	f.Fuzz(func(t *testing.T, data []byte) {
		if l, body, err := parse(data); err == nil && (!bytes.HasPrefix(data, body) || l.Record.Check() != nil) {
			t.Errorf("%q gave %+v", data, l)
		}
	})
}
