package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

func TestSpentCreditOutlastsADamagedLedgerAndALostEntry(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2", "--recovery", "recovery.json")
	cost := decode[struct{ Balance struct{ Spent uint64 } }](t, r.run("ledger", "--dir", "client", "--json")).Balance.Spent
	refused := func(flags ...string) {
		t.Helper()
		r.start(question(append(flags, "--dir", "poor")...)...).fails("out of credit")
	}
	r.ask("--dir", "poor", "--join", r.invite("--client", "--credit", strconv.FormatUint(cost, 10)))
	refused()

	r.stop("s0")
	tables, err := filepath.Glob(r.path("s0", "ledger", "db", "*.sst"))
	must(t, err)
	must(t, os.Truncate(tables[0], 100))
	doctor := r.start("doctor", "--dir", "s0")
	if doctor.wait() == 0 {
		t.Error("doctor found no problem")
	}
	wantWords(t, doctor.stdout.String(), ".sst is damaged", "start or restart")
	r.serve("s0")
	r.waitServing()
	r.run("doctor", "--dir", "s0")
	refused("--peer", r.addr("s0"))

	holder := r.addr("s1")
	r.lose("s0")
	r.run(recovery("--stage", "0", "--out", "new", "--peer", holder)...)
	entry := filepath.Join("new", "stage-0")
	r.serve(entry)
	r.waitServing()
	// The client cannot own up, since it has forgotten too.
	must(t, os.RemoveAll(r.path("poor", "ledger")))
	refused("--peer", r.addr(entry))
	r.ask("--peer", r.addr(entry))
}
