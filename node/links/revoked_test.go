package links

import (
	"log/slog"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

func TestInvitesThatCouldNotBeSavedAreWrittenLater(t *testing.T) {
	var log strings.Builder
	dir := folder.Dir(t.TempDir())
	saved := savedInvites{dir: dir, log: slog.New(slog.NewTextHandler(&log, nil))}
	_, invite := manifesttest.Key("invite")
	invites, began := map[string]peer.ID{"neighbour": invite}, time.Now()
	after := func(retries float64) {
		saved.set(maps.Clone(invites), began.Add(time.Duration(retries*float64(inviteRetry))))
	}

	if err := os.Mkdir(dir.Path(folder.Neighbours), 0o700); err != nil { // No file can replace it.
		t.Fatal(err)
	}
	after(0)
	after(1)
	if !maps.Equal(saved.byNeighbour, invites) || strings.Count(log.String(), "not saved") != 1 {
		t.Fatalf("while writes fail, it holds %v and logs %q", saved.byNeighbour, log.String())
	}
	if err := os.Remove(dir.Path(folder.Neighbours)); err != nil {
		t.Fatal(err)
	}
	if after(1.5); dir.Has(folder.Neighbours) {
		t.Error("it tried again without a pause")
	}
	after(2)
	var got map[string]peer.ID
	if err := dir.Read(folder.Neighbours, &got); err != nil || !maps.Equal(got, invites) {
		t.Fatalf("the folder has %v (%v), want %v", got, err, invites)
	}
	if err := os.Remove(dir.Path(folder.Neighbours)); err != nil {
		t.Fatal(err)
	}
	if after(4); dir.Has(folder.Neighbours) {
		t.Error("it wrote again what was saved")
	}
}
