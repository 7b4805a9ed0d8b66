package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/node"
)

// A publication with a blind stage has other folders, so it has archives of its own.
var freezeBlind = flag.String("freeze-blind", "", "write a blind publication that has been in use to testdata/blind/`NAME`.zip")

var seatFolders = []string{"seat-a1", "seat-a2", "seat-a3"}

func (r *ring) waitRefresh() {
	r.t.Helper()
	r.waitServing()
	before := r.status("s0").Refreshes[0].Refreshes
	r.until("s0", "refreshes", func(s node.Status) bool { return s.Serving && s.Refreshes[0].Refreshes > before })
}

func TestFreezeBlind(t *testing.T) {
	if *freezeBlind == "" {
		t.Skip("needs -freeze-blind")
	}
	r := newRing(t)
	r.foundBlind("--quant", "q8_0", "--entry-layers", "4") // Shares do not compress, so they are kept small.
	facts := frozenFacts{Answer: r.want[:4]}
	facts.Invite = r.invite("--seat", "a2", "--operator", "ada", "--expires", "2000000h")
	r.writeData("Sea Talk.jsonl")
	r.run(tuning("--join", r.invite("--tune"), "--rank", "1")...)
	facts.Tuned = r.askTuned()
	r.waitRefresh()
	r.stop(append([]string{"s0"}, seatFolders...)...)
	must(t, os.RemoveAll(r.path("tuner")))
	must(t, os.MkdirAll(filepath.Join("testdata", "blind"), 0o755))
	r.archive(filepath.Join("testdata", "blind", *freezeBlind+".zip"), facts)
}

func TestBlindPublicationsOfEarlierReleasesStillRun(t *testing.T) {
	t.Parallel()
	frozen, err := filepath.Glob(filepath.Join("testdata", "blind", "*.zip"))
	if err != nil || len(frozen) == 0 {
		t.Fatalf("no frozen publication: %v", err)
	}
	for _, path := range frozen {
		t.Run(filepath.Base(path), func(t *testing.T) { thawBlind(newRing(t), path) })
	}
}

func thawBlind(r *ring, frozen string) {
	facts := r.unpack(frozen, append([]string{"publisher", "s0", "client"}, seatFolders...)...)
	r.rotate = "2s"
	r.serve("s0")
	entry := r.addr("s0")
	for _, name := range seatFolders {
		r.serve(name, "--peer", entry)
	}
	r.waitRefresh()
	r.ask("--peer", entry, "--private")
	r.serve("joiner", "--join", facts.Invite, "--peer", entry)
	r.waitServing()

	// The seed must still give the same entry, to the byte, and the seats must still have the version's sealed copy.
	r.lose("s0")
	wantWords(r.t, r.run(recovery("--stage", "0", "--out", "new", "--peer", r.addr("seat-a1"))...), "sea-talk is restored at stage 0")
	r.serve(filepath.Join("new", "stage-0"))
	r.waitServing()
	r.ask("--peer", r.addr(filepath.Join("new", "stage-0")))
	if got := r.askTuned(); !slices.Equal(got, facts.Tuned) || slices.Equal(got, facts.Answer) {
		r.t.Errorf("the version's answer is %v, and was %v", got, facts.Tuned)
	}
}
