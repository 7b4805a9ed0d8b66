package e2e

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/mesh"
	"github.com/gimbal/gimbal/internal/ratchet"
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
	stolen, err := ratchet.New(r.folder("thief")).Tokens(entry.ID)
	must(t, err)
	eventually(t, "the original has stepped past the stolen tokens", func() bool {
		if r.peers["s1"] != nil {
			r.kill("s1")
		}
		r.serve("s1") // Each start brings a lease, and so a step.
		r.waitRotations("s1", 3)
		tokens, err := ratchet.New(r.folder("s1")).Tokens(entry.ID)
		return err == nil && !bytes.Equal(tokens.Current, stolen.Current) && !bytes.Equal(tokens.Current, stolen.Next)
	})

	// Nor does a lease help that was given to another process with the same key.
	borrower := r.guest("borrower", custody.Holder, "--stage", "1")
	borrower.runKey = entry.ID
	borrower.lease(time.Now().Add(time.Hour))
	if reason := borrower.askForPort("s1"); reason != string(mesh.ReasonLease) {
		t.Errorf("a borrowed lease got %q", reason)
	}

	r.kill("s1")
	r.serve("thief", "--peer", r.status("s0").Addrs[0])
	r.waitWhy("thief", "stale copy")
	if status := r.status("thief"); !status.LeaseEnds.IsZero() || len(r.ports("thief")) > 0 {
		t.Errorf("the thief has a lease until %s, and %d ports", status.LeaseEnds, len(r.ports("thief")))
	}
	r.serve("s1")
	r.waitRotations("s1", 2)
	r.ask()
}
