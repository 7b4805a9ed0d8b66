package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/clock"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestARealRingInHealthAndInTrouble(t *testing.T) {
	model := t.TempDir()
	must(t, testmodel.Write(model, 1))
	s, err := swarm.Start(t.Context(), swarm.Options{Publish: publish.Options{Model: model, Out: filepath.Join(t.TempDir(), "ring"), Stages: 2}})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	want := func(name, check string, level Level, words string) {
		t.Helper()
		var report Report
		// The folder's files follow the peer by half a second.
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(300 * time.Millisecond) {
			report = Judge(Gather(t.Context(), s.Dir(name)))
			for _, f := range report.Findings {
				if f.Check == check && f.Level == level && strings.Contains(f.Detail, words) {
					return
				}
			}
		}
		t.Fatalf("%s: no %s for %s with %q in %+v", name, level, check, words, report)
	}
	want("stage-1", "peer", OK, "serving")
	want("stage-1", "clock", OK, "1 asked")
	want("stage-1", "memory", OK, "the stage needs")
	want("publisher", "folder", OK, "publisher's")
	want("new/folder", "disk", OK, "free")
	want("", "folder", Warning, "several data folders")
	if _, err := os.Stat(s.Dir("new")); err == nil {
		t.Error("doctor made a folder")
	}

	must(t, s.Stop("stage-0"))
	must(t, s.Stop("stage-1"))
	want("stage-1", "network", Problem, "no entry answers")

	// In the entry's place comes a host with its key, and a clock that is an hour fast.
	entry := folder.Dir(s.Dir("stage-0"))
	key, _, err := entry.Key()
	must(t, err)
	book, err := p2p.OpenBook(entry)
	must(t, err)
	listen, err := p2p.ParseAddrs([]string{"127.0.0.1:0"})
	must(t, err)
	h, err := p2p.New(p2p.Config{Key: key, Book: book, Listen: listen})
	must(t, err)
	defer func() { must(t, h.Close()) }()
	clock.Serve(h, func() time.Time { return time.Now().Add(time.Hour) })
	holder, err := p2p.OpenBook(folder.Dir(s.Dir("stage-1")))
	must(t, err)
	holder.Give(h.Contact())
	must(t, holder.Save())
	want("stage-1", "clock", Problem, "behind")

	must(t, os.Truncate(entry.Path(folder.Shard), 100))
	want("stage-0", "folder", Problem, "truncated")
	must(t, os.Remove(entry.Path(folder.Shard)))
	if f := Gather(t.Context(), string(entry)); f.Folder.Damage != nil || f.Disk.Download != s.Manifest.Stages[0].Shard.Bytes {
		t.Errorf("with no shard: %+v, %+v", f.Folder, f.Disk)
	}
}
