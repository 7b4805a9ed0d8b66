package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

const rival = "another copy of this folder is running"

func (r *ring) copyFolder(from, to string) {
	r.t.Helper()
	for path, data := range r.files(from) {
		must(r.t, errors.Join(os.MkdirAll(filepath.Dir(r.path(to, path)), 0o700), os.WriteFile(r.path(to, path), data, 0o600)))
	}
}

func TestACopyOfARunningFolderExitsAndItsOriginalServesOn(t *testing.T) {
	r := newRing(t)
	r.rotate = "1h" // The copies stay current.
	r.found()
	r.serve("joiner", "--join", r.invite("--stage", "1", "--operator", "ada"))
	r.waitServing()
	for _, name := range []string{"s0", "s1", "joiner"} {
		copied := name + "-copy"
		eventually(t, "a copy finds its original before it listens", func() bool { // A loaded machine may miss it once.
			r.copyFolder(name, copied)
			p := r.tryServe(copied)
			p.fails(rival)
			return strings.Contains(p.stderr.String(), "peernode: at /ip4/127.0.0.1/")
		})
		// Without the status file, it does not know where its original listens, and only its neighbours can tell it.
		must(t, os.Remove(r.folder(copied).Path(folder.Status)))
		r.tryServe(copied).fails(rival)
		// A holder that loses its core for half a second is left for the spare, with or without a copy.
		moves := func() int { return strings.Count(r.peers["s0"].stderr.String(), "the holder is quiet") }
		if before, got := moves(), r.ask(); got.Failovers > moves()-before {
			t.Errorf("a copy of %s cost %d failovers", name, got.Failovers)
		}
	}
	// A copy from before a joiner had any link has only the entry to tell it.
	must(t, errors.Join(os.RemoveAll(r.path("joiner-copy", "links")), os.Remove(r.path("joiner-copy", "status.json"))))
	r.tryServe("joiner-copy").fails("copy")
	for name, p := range r.peers {
		if log := p.stderr.String(); strings.Contains(log, "lost contact") || strings.Contains(log, "a holder left") || !r.status(name).Serving {
			t.Errorf("%s was disturbed", name)
		}
	}
}

func TestOfTwoCopiesOfAFounderStartedTogetherOneKeepsBothLinks(t *testing.T) {
	r := newRing(t)
	r.publish()
	r.copyFolder("s1", "twin")
	r.serve("s0")
	entry := r.addr("s0")
	for _, name := range []string{"s2", "s1", "twin"} {
		r.serve(name, "--peer", entry)
	}
	loser, winner := "s1", "twin"
	eventually(t, "one of the two exits", func() bool {
		loser, winner = winner, loser
		select {
		case <-r.peers[loser].done:
			return true
		default:
			return false
		}
	})
	r.peers[loser].fails("copy")
	delete(r.peers, loser)
	r.waitRotations(winner, 2)
	r.waitServing()
	r.ask("--join", r.invite("--client", "--peer", entry))
}

// codeFiles waits until a peer has so many.
func (r *ring) codeFiles(name string, count int) (paths []string) {
	r.t.Helper()
	eventually(r.t, name+" has its rolling codes", func() bool {
		paths, _ = filepath.Glob(r.path(name, "tokens", "*.json"))
		return len(paths) == count
	})
	return paths
}

func TestDamagedAndDeletedRollingCodesMendThemselves(t *testing.T) {
	r := newRing(t)
	r.found()
	counts := map[string]int{"s0": 2, "s1": 1, "s2": 1}
	garble := func(path string) error { return os.WriteFile(path, []byte("{garbled"), 0o600) }
	for _, c := range []struct {
		names  []string
		damage func(path string) error
	}{{[]string{"s1"}, garble}, {[]string{"s1", "s2"}, os.Remove}, {[]string{"s0"}, garble}} {
		for _, name := range c.names {
			paths := r.codeFiles(name, counts[name])
			r.kill(name)
			for _, path := range paths {
				must(t, c.damage(path))
			}
		}
		for _, name := range c.names {
			r.serve(name)
		}
		r.until("s0", "has its ring back", func(s node.Status) bool { return s.Serving })
		r.waitServing()
		r.ask()
		for _, name := range c.names {
			eventually(t, name+" has new rolling codes", func() bool {
				return !slices.ContainsFunc(r.codeFiles(name, counts[name]), func(path string) bool {
					data, err := os.ReadFile(path)
					return err != nil || strings.Contains(string(data), "garbled")
				})
			})
		}
	}
}

// damageLink garbles the files of a stopped peer's link to the next stage that end so, and returns the pattern of all its files.
func (r *ring) damageLink(name, suffix string) (pattern string) {
	r.t.Helper()
	links := r.status(name).Links
	id := links[slices.IndexFunc(links, func(l node.LinkStatus) bool { return l.Side == "out" && l.State == "live" })].ID
	r.kill(name)
	paths, err := filepath.Glob(r.path(name, "links", id+"*"+suffix))
	must(r.t, err)
	for _, path := range paths {
		must(r.t, os.WriteFile(path, []byte("garbled"), 0o600))
	}
	return filepath.Join(name, "links", id+".*")
}

func (r *ring) waitWarning(name, words string) {
	r.t.Helper()
	r.until(name, "warns "+words, func(s node.Status) bool { return strings.Contains(strings.Join(s.Warnings, "\n"), words) })
}

func TestTheRemediesForADamagedLinkWork(t *testing.T) {
	r := newRing(t)
	r.found("--recovery", "recovery.json")
	pattern := r.damageLink("s1", ".link")
	r.serve("s1")
	r.waitWarning("s1", "peernode recover --boundary 1")
	r.waitWarning("s1", "delete "+pattern+" and restart")
	r.run(recovery("--boundary", "1")...)
	r.waitServing()
	r.ask()

	r.serve("joiner", "--join", r.invite("--stage", "1", "--operator", "ada"))
	r.waitServing()
	r.damageLink("s1", ".port")
	paths, err := filepath.Glob(r.path(pattern))
	must(t, err)
	for _, path := range paths {
		must(t, os.Remove(path))
	}
	r.serve("s1")
	r.waitWarning("s1", "replaces it unasked")
	r.waitServing()
	if warnings := strings.Join(r.status("s1").Warnings, "\n"); strings.Contains(warnings, pattern) {
		t.Errorf("the warning outlasts its files: %s", warnings)
	}
	r.kill("joiner")
	r.ask()
}
