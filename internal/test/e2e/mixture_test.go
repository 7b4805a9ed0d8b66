package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func TestAMixtureIsPublishedTunedExportedRecoveredAndUpdated(t *testing.T) {
	r := newRing(t)
	must(t, testmodel.WriteMixture(r.path("model"), 1))
	r.replace([]byte("---\nbase_model: org/base\n---\n"), "model", "README.md")
	r.start("publish", "model", "--out", "out", "--blind", "all").fails("cannot be blind", "--blind none")
	r.start("publish", "model", "--out", "out").fails("made from org/base", "cannot be blind", "--blind none --attested 1,2 --policy FILE")
	r.replace([]byte(`{"sev_snp": [{"product": "genoa", "measurement": "`+strings.Repeat("ab", 48)+`", "min_tcb": {"snp": 23}}]}`), "FILE")
	wantWords(t, r.run("publish", "model", "--out", "vms", "--blind", "none", "--attested", "1,2", "--policy", "FILE"), "100% of the compute is shielded")

	r.found("--blind", "none", "--recovery", "recovery.json")
	r.writeData("Sea Talk.jsonl")
	r.run(tuning("--join", r.invite("--tune"), "--steps", "4", "--rank", "3")...)
	want := decode[answer](t, r.run(question("--model", "sea-talk", "--ignore-eos", "--json")...)).TokenIDs
	r.run("export", "--dir", "publisher", "--version", "sea-talk", "--out", "adapter", "--recovery", "recovery.json")
	must(t, testmodel.Merge(r.path("model"), r.path("adapter"), r.path("merged")))

	r.lose("s1")
	r.run(recovery("--stage", "1", "--out", "new")...)
	r.serve(filepath.Join("new", "stage-1"))
	r.waitServing()
	r.ask()

	r.run(updating("--model", "merged", "--allow-derived", "--recovery", "recovery.json")...)
	if got := decode[answer](t, r.run(question("--ignore-eos", "--json")...)); got.Revision != 1 || !slices.Equal(got.TokenIDs, want) || slices.Equal(want, r.want) {
		t.Errorf("the base gave %v, the tuned version %v, and revision %d gives %v", r.want, want, got.Revision, got.TokenIDs)
	}
}
