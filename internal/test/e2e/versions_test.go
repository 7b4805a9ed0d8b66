package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// tuneAs has a tuner publish sea-talk, from a folder that joins for an operator.
func (r *ring) tuneAs(dir, operator string, flags ...string) *process {
	r.writeData("Sea Talk.jsonl")
	if !r.folder(dir).Has(folder.Grant) {
		flags = append(flags, "--join", r.invite("--tune", "--operator", operator))
	}
	return r.start(tuning(append([]string{"--dir", dir, "--steps", "8", "--rank", "1"}, flags...)...)...)
}

// waitUnserved waits until the client's list says why sea-talk is not served, or that it is if words is empty.
func (r *ring) waitUnserved(words string) {
	r.t.Helper()
	eventually(r.t, "the list says "+words, func() bool {
		models := decode[[]struct{ Unserved string }](r.t, r.run("models", "--dir", "client", "--json"))
		return len(models) == 2 && strings.Contains(models[1].Unserved, words) && (words != "" || models[1].Unserved == "")
	})
}

func (r *ring) wantTunedAnswer(want []int32) {
	r.t.Helper()
	r.waitServing()
	r.waitUnserved("")
	if got := r.askTuned(); !slices.Equal(got, want) || slices.Equal(got, r.want[:len(got)]) {
		r.t.Fatalf("the version's answer is %v, and was %v", got, want)
	}
}

func TestRecoveryRestoresAVersionWhateverIsLost(t *testing.T) {
	r := newRing(t)
	r.found()
	r.tuneAs("ada", "ada").succeeds()
	want := r.askTuned()
	piece := func(name string) []byte {
		pieces := r.files(filepath.Join(name, "pieces"))
		for _, data := range pieces {
			if len(pieces) == 1 {
				return data
			}
		}
		return nil
	}
	eventually(t, "the checkpoints have gone", func() bool { return piece("s1") != nil })
	for path, data := range r.files("s0") {
		if strings.Contains(string(data), string(piece("s1")[24:88])) {
			t.Errorf("the entry can read stage 1's piece in %s", path)
		}
	}

	r.lose("s1")
	r.waitUnserved("no holder of stage 1")
	r.start("recover", "--dir", "publisher", "--stage", "1,2", "--operator", "bob", "--out", "a").fails("one name for each")
	r.start("recover", "--dir", "publisher", "--stage", "2", "--operator", "Ada", "--out", "a").fails("invited to tune")
	wantWords(t, r.run("recover", "--dir", "publisher", "--stage", "1", "--operator", "Bob", "--out", "a"), "sea-talk is restored at stage 1")
	r.start("invite", "--dir", "publisher", "--stage", "2", "--operator", "bob").fails("keeps it for good")
	r.serve("a/stage-1")
	r.wantTunedAnswer(want)

	// The only entry goes together with another stage.
	r.lose("s0")
	r.lose("a/stage-1")
	wantWords(t, r.run("recover", "--dir", "publisher", "--stage", "0,1", "--out", "b", "--peer", r.addr("s2")), "restored at stages 0 and 1")
	r.serve("b/stage-0")
	r.serve("b/stage-1", "--peer", r.addr("b/stage-0"))
	r.waitServing()
	r.ask("--peer", r.addr("b/stage-0"))
	r.wantTunedAnswer(want)

	// A stage lives on without its piece.
	eventually(t, "the new entry has a copy of each piece again", func() bool {
		var copies []versions.SealedCopy
		return r.folder("b/stage-0").Read(folder.Copies, &copies) == nil && slices.ContainsFunc(copies, func(c versions.SealedCopy) bool { return c.Sealer.Stage == 2 })
	})
	r.kill("s2")
	must(t, os.RemoveAll(r.path("s2", "pieces")))
	r.serve("s2")
	r.waitServing()
	r.waitUnserved("recover --versions")
	r.start(question("--model", "sea-talk")...).fails("stage 2", "recover --versions")
	var checked *process
	eventually(t, "recover finds the holder, which has only just started", func() bool {
		checked = r.start("recover", "--dir", "publisher", "--versions")
		return checked.wait() == 0 || !strings.Contains(checked.stdout.String(), "where no holder took it")
	})
	wantWords(t, checked.succeeds(), "restored at stage 2")
	r.wantTunedAnswer(want)

	// That check left copies in the publisher's folder.
	for _, name := range []string{"b/stage-0", "b/stage-1", "s2"} {
		r.lose(name)
	}
	wantWords(t, r.run("recover", "--dir", "publisher", "--stage", "0,1,2", "--out", "c"), "restored at stages 0, 1 and 2")
}

func TestOnlyItsTunerAndThePublisherChangeAVersion(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2", "--no-recovery")
	wantWords(t, r.tuneAs("ada", "ada").succeeds(), "no sealed copies")
	r.tuneAs("bob", "bob", "--replace").fails("belongs to ada")
	r.start("models", "--dir", "bob", "--remove", "sea-talk").fails("belongs to ada")
	r.start("models", "--dir", "bob", "--keep", "sea-talk").fails("only the publisher")
	r.tuneAs("ada's laptop", "Ada", "--replace").succeeds()
	want := r.askTuned()

	// The entry is away for each decision, and the holder restarts before the entry hears of it.
	offline := func(words string, args ...string) {
		t.Helper()
		r.kill("s0")
		wantWords(t, r.run(append(args, "--dir", "publisher", "--peer", r.addr("s1"))...), words)
		r.kill("s1")
		r.serve("s0")
		r.serve("s1")
		r.waitServing()
	}
	offline("Versions stopped: sea-talk", "revoke", "--operator", "ada")
	r.waitUnserved("revoked")
	r.start(question("--model", "sea-talk")...).fails("revoked", "--keep sea-talk")
	r.tuneAs("bob", "bob", "--replace").fails("belongs to ada")
	offline("sea-talk", "models", "--keep", "Sea-Talk")
	r.wantTunedAnswer(want)

	r.start("models", "--dir", "publisher", "--remove", "sea-tlak").fails("no tuned version")
	r.run("models", "--dir", "publisher", "--remove", "sea-talk")
	r.start(question("--model", "sea-talk")...).fails("removed")
	r.tuneAs("bob", "bob").succeeds()
	wantWords(t, r.run("revoke", "--dir", "publisher", "--operator", "bob", "--keep-versions"), "Versions kept: sea-talk")
	r.wantTunedAnswer(want)
	wantWords(t, r.run("models", "--dir", "publisher"), "by bob, kept")
}
