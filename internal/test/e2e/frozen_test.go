package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/transform"
)

// Each archive in testdata was written by a release, and is never changed: every later release must run it.
// A release that changes a format adds one, with: go test ./internal/test/e2e -run TestFreeze -freeze NAME
var freeze = flag.String("freeze", "", "write a publication that has been in use to testdata/`NAME`.zip")

type frozenFacts struct {
	Invite string  `json:"invite"` // unused, for stage 1
	Answer []int32 `json:"answer"`
	// Payout is s1's. It is empty in v1, which lacks all that follows.
	Payout string `json:"payout"`
	// Absent is a holder of the operator bob, which s0 has links with and has isolated.
	Absent string `json:"absent"`
	// Unused are other publications, of which only the publisher's folder and the recovery file are kept.
	Unused []string `json:"unused"`
	// Tuned is a version's answer. It is empty before v3, which also has an unfinished run.
	Tuned []int32 `json:"tuned"`
}

const (
	factsFile  = "facts.json"
	exportFile = "export.json"
	anAddress  = "0x1111111111111111111111111111111111111111"
)

func TestFreeze(t *testing.T) {
	if *freeze == "" {
		t.Skip("needs -freeze")
	}
	r := newRing(t)
	r.publish("--stages", "2", "--quant", "q4_0", "--recovery", "recovery.json")
	facts := frozenFacts{Payout: anAddress, Unused: r.publishUnused()}
	facts.Invite = r.invite("--stage", "1", "--operator", "ada", "--expires", "2000000h") // No address is known yet.
	r.serve("s0")
	r.serve("s1", "--peer", r.addr("s0"), "--payout", facts.Payout)
	r.serve("bob", "--join", r.invite("--stage", "1", "--operator", "bob", "--peer", r.addr("s0")))
	r.waitServing()
	facts.Absent = r.status("bob").Peer
	r.stop("bob", "s0")

	// An isolation that has ended makes the entry sign a flag, and write the file itself.
	never, ended := time.Now().AddDate(200, 0, 0), r.status("s1").Links[0].Peer
	must(t, r.folder("s0").Write(folder.Isolated, map[string]map[string]time.Time{
		"holders": {facts.Absent: never, ended: time.Now()}, "links": {transform.LinkID{1}.String(): never},
	}))
	r.serve("s0")
	r.waitServing()
	// Rounding differs between processors and epochs, and could tip a longer answer, or a close one.
	facts.Answer = r.ask("--join", r.invite("--client"), "--max-tokens", "4").TokenIDs
	for range 30 {
		r.ask("--max-tokens", "4")
	}
	facts.Tuned = r.tuneTwice()
	r.run("models", "--dir", "publisher", "--keep", "sea-talk")
	r.run(recovery("--versions")...)
	revoked := r.invite("--client")
	r.ask("--dir", "revoked", "--join", revoked)
	r.run("revoke", "--dir", "publisher", revoked)
	r.waitRotations("s1", 2)
	r.stop("s0", "s1")
	r.run("ledger", "export", "--dir", "s0", exportFile)

	for _, name := range []string{"s0", "s1"} { // A run is kept for a week.
		runs := r.read(name, string(folder.Runs))
		r.replace(regexp.MustCompile(`"touched": "\d{4}`).ReplaceAll(runs, []byte(`"touched": "2200`)), name, string(folder.Runs))
	}
	must(t, os.RemoveAll(r.path("bob")))
	r.archive(filepath.Join("testdata", *freeze+".zip"), facts)
}

// archive saves the ring's folder without the model, which the tests write again.
func (r *ring) archive(path string, facts frozenFacts) {
	t := r.t
	for _, name := range append([]string{"."}, facts.Unused...) {
		book := r.read(name, "publisher", "book.json")
		r.replace(regexp.MustCompile(`"source": ".*"`).ReplaceAll(book, []byte(`"source": "model"`)), name, "publisher", "book.json")
	}
	must(t, errors.Join(folder.Dir(r.dir).Write(factsFile, facts), os.RemoveAll(r.path("model"))))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(r.dir)), archive.Close(), file.Close()))
}

func unfinishedRun(flags ...string) []string {
	return tuning(append([]string{"--name", "unfinished", "--rank", "1", "--steps", "48"}, flags...)...)
}

func (r *ring) askTuned() []int32 {
	return decode[answer](r.t, r.run(question("--model", "sea-talk", "--max-tokens", "4", "--json")...)).TokenIDs
}

// tuneTwice leaves a version and an unfinished run, and returns the version's answer.
func (r *ring) tuneTwice() []int32 {
	r.writeData("Sea Talk.jsonl")
	r.run(tuning("--join", r.invite("--tune"), "--rank", "1")...)
	run := r.start(unfinishedRun()...)
	eventually(r.t, "there is a checkpoint", func() bool { return strings.Contains(run.stderr.String(), "checkpoint at step") })
	must(r.t, run.cmd.Process.Signal(os.Interrupt))
	run.fails("goes on from step")
	return r.askTuned()
}

// wantTuned checks the pieces, the list of versions and the tuner's bookmark.
func (r *ring) wantTuned(facts frozenFacts, entry string) {
	r.until("s1", "has the version", func(s node.Status) bool { return len(s.Versions) == 1 })
	if got := r.askTuned(); !slices.Equal(got, facts.Tuned) || slices.Equal(got, facts.Answer) {
		r.t.Errorf("the version's answer is %v, and was %v", got, facts.Tuned)
	}
	r.start(tuning("--dir", "other tuner", "--join", r.invite("--tune", "--peer", entry), "--replace")...).fails("belongs to")
	// Before v4, a ring had no recovery key until this gave it one.
	if checked := r.run(recovery("--versions", "--peer", entry)...); !strings.HasPrefix(checked, "Version sea-talk is whole") {
		r.t.Errorf("the sealed copies gave %s", checked)
	}
	eventually(r.t, "the entry has both stages' sealed copies", func() bool { return len(r.files("s0/sealed")) >= 2 })
	if losses := decode[struct{ Losses []float64 }](r.t, r.run(unfinishedRun("--peer", entry, "--json")...)).Losses; len(losses) == 0 || len(losses) >= 48 {
		r.t.Errorf("the unfinished run took %d more steps", len(losses))
	}
}

// publishUnused covers the other shard formats, and every optional part of a manifest.
func (r *ring) publishUnused() []string {
	digits := strings.Repeat("ab", 48)
	r.replace(fmt.Appendf(nil, `{
		"sev_snp": [{"product": "Genoa", "measurement": %[1]q, "min_tcb": {"bootloader": 9, "tee": 1, "snp": 23, "microcode": 72}}],
		"tdx": [{"mrtd": %[1]q, "rtmrs": [%[1]q, %[1]q, %[1]q], "min_tee_tcb_svn": %.32[1]q}]}`, digits), "policy.json")
	flags := map[string][]string{
		"f32": {"--open", "1", "--unshielded", "--allow-logprobs", "--chain-id", "1337", "--contract", anAddress},
		"f16": {"--attested", "1", "--policy", "policy.json"},
	}
	for quant, more := range flags {
		r.run(append([]string{"publish", "model", "--stages", "2", "--quant", quant, "--out", quant, "--recovery", quant + ".json"}, more...)...)
		must(r.t, errors.Join(os.RemoveAll(r.path(quant, "stage-0")), os.RemoveAll(r.path(quant, "stage-1"))))
	}
	return slices.Sorted(maps.Keys(flags))
}

func (r *ring) stop(names ...string) {
	for _, name := range names {
		must(r.t, r.peers[name].cmd.Process.Signal(os.Interrupt))
		r.peers[name].succeeds()
		delete(r.peers, name)
	}
}

func TestWhatEarlierReleasesWroteStillRuns(t *testing.T) {
	t.Parallel()
	frozen, err := filepath.Glob(filepath.Join("testdata", "*.zip"))
	if err != nil || len(frozen) == 0 {
		t.Fatalf("no frozen publication: %v", err)
	}
	for _, path := range frozen {
		t.Run(filepath.Base(path), func(t *testing.T) { thaw(newRing(t), path) })
	}
}

// unpack restores an archive, in which the named folders may remember ports.
func (r *ring) unpack(frozen string, names ...string) frozenFacts {
	t := r.t
	archive, err := zip.OpenReader(frozen)
	must(t, err)
	must(t, errors.Join(os.CopyFS(r.dir, archive), archive.Close()))
	// The remembered ports may be somebody else's by now, even those of another run of this test, which has the same keys.
	nobody := occupy(t).Addr().(*net.TCPAddr).Port
	for _, name := range names {
		for _, file := range []folder.Name{folder.Peers, folder.Status} {
			if r.folder(name).Has(file) {
				r.replace(regexp.MustCompile(`(/tcp/|tcp": ")\d+`).ReplaceAll(r.read(name, string(file)), fmt.Append(nil, "${1}", nobody)), name, string(file))
			}
		}
	}
	facts := decode[frozenFacts](t, string(r.read(factsFile)))
	r.want = facts.Answer
	return facts
}

func thaw(r *ring, frozen string) {
	t, facts := r.t, r.unpack(frozen, "publisher", "s0", "s1", "client", "revoked", "tuner")
	r.serve("s0")
	entry := r.addr("s0")
	record := decode[ledgerReport](t, r.run("ledger", "--dir", "s0", "--json"))
	r.serve("s1", "--peer", entry)
	r.waitRotations("s1", 1)
	if !record.credits(r.status("s1").Peer) {
		t.Errorf("the holder's earlier work is forgotten: %v", record)
	}
	if facts.Payout != "" {
		r.wantRemembered(facts, entry)
	}
	r.ask("--peer", entry)
	if holder := r.member(r.members("--peer", entry), "founder-1"); holder.Earned == 0 || *holder.Left != holder.Earned {
		t.Errorf("the holder cannot spend its earlier earnings: %+v", holder)
	}
	if facts.Tuned != nil {
		r.wantTuned(facts, entry)
	}
	r.start(question("--dir", "revoked", "--peer", entry)...).fails("revoked")
	r.serve("joiner", "--join", facts.Invite, "--peer", entry)
	r.waitServing()
	r.start("invite", "--dir", "publisher", "--operator", "ada", "--stage", "0").fails("keeps it for good")

	// The seed must still give the same shards, to the byte.
	recovered := r.run(recovery("--stage", "0,1", "--out", "new", "--peer", entry)...)
	if facts.Tuned != nil {
		wantWords(t, recovered, "sea-talk is restored at stages 0 and 1")
	}
	if facts.Tuned != nil { // Once is enough, and this set has the most in it.
		r.wantUpdatable(entry)
	}
}

type ledgerReport struct {
	Payout        string
	Contributions []struct {
		Peer   string
		Tokens int
	}
}

func (l ledgerReport) credits(peer string) bool {
	for _, c := range l.Contributions {
		if c.Peer == peer && c.Tokens > 0 {
			return true
		}
	}
	return false
}

// wantRemembered checks the files without which a ring would still run.
func (r *ring) wantRemembered(facts frozenFacts, entry string) {
	t := r.t
	if got := decode[ledgerReport](t, r.run("ledger", "--dir", "s1", "--json")).Payout; got != facts.Payout {
		t.Errorf("earnings go to %s", got)
	}
	if exported := decode[ledgerReport](t, r.run("ledger", "verify", exportFile, "--json")); !exported.credits(r.status("s1").Peer) {
		t.Errorf("the export has %v", exported)
	}
	linksAbsent := func(s node.Status) bool {
		return slices.ContainsFunc(s.Links, func(l node.LinkStatus) bool { return l.Peer == facts.Absent })
	}
	if s := r.status("s0"); s.Audits.IsolatedHolders != 1 || s.Audits.IsolatedLinks != 1 || !linksAbsent(s) {
		t.Errorf("the entry has forgotten the absent holder: %+v, %+v", s.Audits, s.Links)
	}
	// The revocation names only an invite, and only neighbours.json says whose that was.
	r.run("revoke", "--dir", "publisher", "--operator", "bob", "--peer", entry)
	r.until("s0", "erases the revoked links", func(s node.Status) bool { return !linksAbsent(s) })

	for _, name := range facts.Unused {
		publisher := filepath.Join(name, "publisher")
		m, err := r.folder(publisher).Manifest()
		must(t, err)
		strict := json.NewDecoder(bytes.NewReader(m.Signed.Payload))
		strict.DisallowUnknownFields()
		must(t, strict.Decode(new(manifest.Description)))
		r.run("recover", "--dir", publisher, "--recovery", name+".json", "--stage", "0,1", "--out", name)
	}
}
