package e2e

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/node/ratchet"
	"github.com/gimbal/gimbal/transform/mesh"
)

func TestAnOldCopyThatHidesItsLinksGetsNoLeaseAndNoPort(t *testing.T) {
	r := newRing(t)
	r.found()
	r.kill("s1")
	for path, data := range r.files("s1") {
		if !strings.HasPrefix(path, "links") && path != "status.json" {
			must(t, errors.Join(os.MkdirAll(filepath.Dir(r.path("thief", path)), 0o700), os.WriteFile(r.path("thief", path), data, 0o600)))
		}
	}
	entry, err := r.folder("s0").Membership()
	must(t, err)
	stolen := ratchet.New(r.folder("thief")).Codes(entry.ID)
	eventually(t, "the original has stepped past the stolen codes", func() bool {
		if r.peers["s1"] != nil {
			r.kill("s1")
		}
		r.serve("s1") // Each start brings a lease, and so a step.
		r.waitRotations("s1", 3)
		codes := ratchet.New(r.folder("s1")).Codes(entry.ID)
		return !bytes.Equal(codes.Current, stolen.Current) && !bytes.Equal(codes.Current, stolen.Next)
	})

	// Nor does a lease help that was given to another process with the same key.
	borrower := r.guest("borrower", custody.Holder, "--stage", "1")
	borrower.runKey = entry.ID
	borrower.lease(time.Now().Add(time.Hour))
	if reason := borrower.askForPort("s1"); reason != string(mesh.ReasonLease) {
		t.Errorf("a borrowed lease got %q", reason)
	}

	r.kill("s1")
	r.wantThiefRefused()
	// Nor does it help that the entry has lost its record of the code.
	must(t, os.RemoveAll(r.folder("s0").Path(folder.RollingCodes)))
	r.wantThiefRefused()
	must(t, os.RemoveAll(r.folder("thief").Path(folder.RollingCodes)))
	r.wantThiefRefused()
	r.serve("s1")
	r.waitRotations("s1", 2)
	r.ask()
}

func (r *ring) wantThiefRefused() {
	r.t.Helper()
	r.tryServe("thief", "--peer", r.addr("s0")).fails("stale copy")
	if ports := len(r.ports("thief")); ports > 0 {
		r.t.Errorf("the thief has %d ports", ports)
	}
	r.until("s0", "has no holder of stage 1", func(s node.Status) bool { return len(s.Holders) == 1 })
}
