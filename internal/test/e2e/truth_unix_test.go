//go:build unix

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/gimbal/gimbal/node"
)

// Each status is asked for once, straight after the loss. A suspended process closes nothing, like one whose machine has lost power.
func TestStatusNamesALostStageAtOnceAndInItsReadersTerms(t *testing.T) {
	r := newRing(t)
	r.rotate = "1h"
	r.publish("--stages", "4", "--operators", "ada,bob,cy")
	r.serve("s0")
	for _, name := range []string{"s1", "s2", "s3"} {
		r.serve(name, "--peer", r.addr("s0"))
	}
	r.waitServing()
	invite := r.invite("--stage", "1", "--peer", r.addr("s0"))
	fresh := func(name string) node.Status { return decode[node.Status](t, r.run("status", "--dir", name, "--json")) }
	if warnings := fresh("s2").Warnings; len(warnings) > 0 {
		t.Errorf("a volunteer is warned: %q", warnings)
	}
	wantWords(t, strings.Join(fresh("s0").Warnings, "\n"), "only one live link to stage 1", "peernode invite --stage 1")

	lost := r.status("s1").Peer
	check := func(names ...string) {
		t.Helper()
		for _, name := range names {
			s := fresh(name)
			wantWords(t, s.Why, "no holder of stage 1")
			if own := name == "s0"; s.Serving || strings.Contains(s.Why, "peernode recover") != own || strings.Contains(s.Why, "tell the publisher") == own {
				t.Errorf("%s says %q", name, s.Why)
			}
			for _, link := range s.Links {
				if link.Peer == lost && link.State == "live" {
					t.Errorf("%s shows a live link to the lost holder", name)
				}
			}
			if warnings := strings.Join(s.Warnings, "\n"); strings.Contains(warnings, "one live link to stage 1") {
				t.Errorf("%s warns: %s", name, warnings)
			}
			for _, h := range s.Holders {
				if h.Stage > 1 {
					wantWords(t, h.Unused, "waits for a holder of stage 1")
				}
			}
		}
	}
	must(t, r.peers["s1"].cmd.Process.Signal(syscall.SIGSTOP))
	check("s3", "s2", "s0")
	must(t, r.peers["s1"].cmd.Process.Signal(syscall.SIGCONT))
	r.waitServing()

	fresh("s0")
	r.kill("s1")
	check("s0", "s3")
	joiner := r.serve("joiner", "--join", invite)
	r.waitWhy("joiner", "tell the publisher")
	r.until("s0", "says why the joiner waits", func(s node.Status) bool {
		return len(s.Holders) == 3 && strings.Contains(s.Holders[0].Unused, "no other holder of its stage")
	})
	if log := joiner.stderr.String(); strings.Contains(log, "downloading") {
		t.Errorf("the joiner has no source, and says:\n%s", log)
	}
}
