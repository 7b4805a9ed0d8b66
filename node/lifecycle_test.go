package node_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

// writeTimes returns when each file and folder of the ring's peers was last written.
func (r *ring) writeTimes() map[string]time.Time {
	times := map[string]time.Time{}
	for _, p := range r.Peers() {
		_ = filepath.WalkDir(r.Dir(p.Name), func(path string, _ fs.DirEntry, _ error) error {
			if info, err := os.Stat(path); err == nil { // It may just have been renamed.
				times[path] = info.ModTime()
			}
			return nil
		})
	}
	return times
}

func TestAnIdleRingWritesNothingBetweenRotationsAndItsStatusIsStillFresh(t *testing.T) {
	r := startRing(t, 1, func(o *swarm.Options) { o.Peer.Rotate = time.Hour })
	r.ask(r.request(4))
	const quiet = 5 * time.Second // over twice the period at which the ledger saves
	last, since := r.writeTimes(), time.Now()
	r.eventually("the last receipts are saved, and then nothing is written", func() bool {
		if now := r.writeTimes(); !maps.EqualFunc(now, last, time.Time.Equal) {
			last, since = now, time.Now()
		}
		return time.Since(since) > quiet
	})
	for _, p := range r.Peers() {
		if _, seen := last[folder.Dir(r.Dir(p.Name)).Path(folder.Status)]; !seen {
			t.Errorf("the status file of %s was not watched", p.Name)
		}
		asked := time.Now()
		s, err := node.ReadStatus(t.Context(), r.Dir(p.Name))
		if err != nil || !s.Serving || s.Updated.Before(asked) || s.Tokens != p.Status().Tokens {
			t.Errorf("%s, asked at %s, says %+v, %v", p.Name, asked, s, err)
		}
	}
}
