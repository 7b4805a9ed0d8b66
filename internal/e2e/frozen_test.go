package e2e

import (
	"archive/zip"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/folder"
)

// Each archive in testdata was written by a release, and is never changed: every later release must run it.
// A release that changes a format adds one, with: go test ./internal/e2e -run TestFreeze -freeze NAME
var freeze = flag.String("freeze", "", "write a publication that has been in use to testdata/`NAME`.zip")

type frozenFacts struct {
	Invite string  `json:"invite"` // unused, for stage 1
	Answer []int32 `json:"answer"`
}

const factsFile = "facts.json"

func TestFreeze(t *testing.T) {
	if *freeze == "" {
		t.Skip("needs -freeze")
	}
	r := newRing(t)
	r.publish("--stages", "2", "--quant", "q8_0", "--recovery", "recovery.json")
	facts := frozenFacts{Invite: r.invite("--stage", "1", "--operator", "ada", "--expires", "2000000h")} // No address is known yet.
	r.serve("s0")
	r.serve("s1", "--peer", r.addr("s0"))
	r.waitServing()
	// Rounding differs between processors, and could tip a longer answer.
	facts.Answer = r.ask("--join", r.invite("--client", "--peer", r.addr("s0")), "--max-tokens", "4").TokenIDs
	revoked := r.invite("--client")
	r.ask("--dir", "revoked", "--join", revoked)
	r.run("revoke", "--dir", "publisher", revoked)
	r.waitRotations("s1", 2)
	for _, name := range []string{"s0", "s1"} {
		must(t, r.peers[name].cmd.Process.Signal(os.Interrupt))
		r.peers[name].succeeds()
	}
	book := r.read("publisher", "book.json")
	r.replace(regexp.MustCompile(`"source": ".*"`).ReplaceAll(book, []byte(`"source": "model"`)), "publisher", "book.json")
	must(t, errors.Join(folder.Dir(r.dir).Write(factsFile, facts), os.RemoveAll(r.path("model"))))
	file, err := os.OpenFile(filepath.Join("testdata", *freeze+".zip"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(r.dir)), archive.Close(), file.Close()))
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

func thaw(r *ring, frozen string) {
	t := r.t
	archive, err := zip.OpenReader(frozen)
	must(t, err)
	must(t, errors.Join(os.CopyFS(r.dir, archive), archive.Close()))
	// The remembered ports may be somebody else's by now.
	nobody := occupy(t).Addr().(*net.TCPAddr).Port
	for _, name := range []string{"publisher", "s0", "s1", "client", "revoked"} {
		r.replace(regexp.MustCompile(`/tcp/\d+`).ReplaceAll(r.read(name, "peers.json"), fmt.Append(nil, "/tcp/", nobody)), name, "peers.json")
	}
	facts := decode[frozenFacts](t, string(r.read(factsFile)))
	r.want = facts.Answer
	r.serve("s0")
	entry := r.addr("s0")
	type contribution struct {
		Peer   string
		Tokens int
	}
	record := decode[struct{ Contributions []contribution }](t, r.run("ledger", "--dir", "s0", "--json")).Contributions
	r.serve("s1", "--peer", entry)
	r.waitRotations("s1", 1)
	if holder := r.status("s1").Peer; !slices.ContainsFunc(record, func(c contribution) bool { return c.Peer == holder && c.Tokens > 0 }) {
		t.Errorf("the holder's earlier work is forgotten: %v", record)
	}
	r.ask("--peer", entry)
	r.start(question("--dir", "revoked", "--peer", entry)...).fails("revoked")
	r.serve("joiner", "--join", facts.Invite, "--peer", entry)
	r.waitServing()
	r.start("invite", "--dir", "publisher", "--operator", "ada", "--stage", "0").fails("keeps it for good")

	// The seed must still give the same shards, to the byte.
	r.run(recovery("--stage", "0,1", "--out", "new", "--peer", entry)...)
}
