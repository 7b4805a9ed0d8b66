package e2e

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/node"
)

func TestAModelIsBornTrainedAndServedThoughEveryPeerIsKilled(t *testing.T) {
	r := newRing(t)
	r.rotate = "2s"
	r.publish("--untrained", "--stages", "2")
	r.replace([]byte(strings.Repeat("abcdefg ", 2000)), "text.txt")
	train := words("train --dir publisher --data text.txt")
	first := append(train, words("--tokens 200k --window 16 --batch 128 --release-every 4k")...)
	early := r.start(train...)
	eventually(t, "train waits to hear of a run to resume", func() bool { return strings.Contains(early.stderr.String(), "Waiting: no entry answers") })
	early.kill()
	r.start(append(first, "--optimiser", "sgd")...).fails("adamw or muon")
	wantWords(t, r.run(append(first, "--dry-run")...), "200,000 tokens", "credits", "Nothing was spent")

	r.serve("s0")
	entry := r.addr("s0")
	r.start(append(train, "--peer", entry)...).fails("--tokens")
	run := r.start(append(first, "--peer", entry)...)
	says := func(words string) {
		t.Helper()
		eventually(t, "train says "+words, func() bool { return strings.Contains(run.stderr.String(), words) })
	}
	says("stage 1 has no holder")
	r.start(first...).fails("is training the model")
	r.serve("ada", "--join", r.invite("--stage", "1", "--operator", "ada"))
	r.until("ada", "serves", func(s node.Status) bool { return s.Serving })
	says("Released revision")
	must(t, run.cmd.Process.Signal(os.Interrupt))
	if status := run.wait(); status != 130 {
		t.Fatalf("the exit status is %d: %s", status, run.stderr.String())
	}
	says("tokens saved")

	r.serve("bob", "--join", r.invite("--stage", "1", "--operator", "bob"))
	r.run("approve", "--dir", "ada", r.status("bob").Peer)
	r.waitServing()
	run = r.start(train...)
	says("Released revision")
	run.kill()
	r.kill("s0", "ada", "bob")

	r.serve("s0")
	entry = r.addr("s0")
	r.serve("ada", "--peer", entry)
	r.serve("bob", "--peer", entry)
	r.waitServing()
	plan := r.run(append(train, "--peer", entry, "--dry-run")...)
	left, err := strconv.Atoi(strings.ReplaceAll(regexp.MustCompile(`the last ([\d,]+) of|$`).FindStringSubmatch(plan)[1], ",", ""))
	must(t, err)
	saved := 200_000 - left
	result := decode[struct {
		Tokens, Revision int
		Trained          int     `json:"trained_tokens"`
		HeldOut          float64 `json:"held_out_loss"`
	}](t, r.run(append(train, "--tokens", strconv.Itoa(saved+2000), "--json")...))
	if saved < 8000 || result.Tokens != saved+result.Trained || result.Trained/100 != 20 || result.HeldOut > 0.5 {
		t.Errorf("from %d tokens, got %+v", saved, result)
	}
	got := decode[answer](t, r.run(question("--join", r.invite("--client"), "--json")...))
	if got.Revision != result.Revision || !strings.Contains(got.Text, "cdefg") {
		t.Errorf("revision %d says %q", got.Revision, got.Text)
	}
	if shares := r.members().Training; len(shares) != 3 {
		t.Errorf("the shares of the training are %+v", shares)
	}
	wantWords(t, r.run("ledger", "--dir", "s0"), "SHARE OF TRAINING", "ada", "bob")
}
