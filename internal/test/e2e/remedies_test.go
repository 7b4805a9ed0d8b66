package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// A mistake is a command that fails, the words of its remedy, and the flags that follow them. A later flag replaces an earlier one.
type mistake struct {
	command []string
	remedy  string
	mended  []string
}

func words(line string, more ...string) []string { return append(strings.Fields(line), more...) }

func (r *ring) follow(mistakes []mistake) {
	r.t.Helper()
	for _, m := range mistakes {
		r.start(m.command...).fails(m.remedy)
		r.run(append(m.command, m.mended...)...)
	}
}

func TestTheRemediesOfPublishWork(t *testing.T) {
	r := newRing(t)
	r.follow([]mistake{
		{words("publish model --out a --stages 9"), "between 2 and 6", words("--stages 6")},
		{words("publish model --out a"), "choose another --out", words("--out b")},
		{words("publish model --out c --entry-layers 6"), "between 1 and 4", words("--entry-layers 4")},
		{words("publish model --out d --quant q5"), "choose f32, f16", words("--quant f16")},
		{words("publish model --out e --recovery a/recovery.json"), "choose another --recovery", words("--recovery e.json")},
		{words("publish model --out f --operators ada"), "write publisher for one", words("--operators publisher")}, // A list grows.
	})
}

func TestTheRemediesOfInvitesAndChatWork(t *testing.T) {
	r := newRing(t)
	r.found()
	used := r.invite("--client")
	r.ask("--dir", "first", "--join", used)
	fresh := func(dir string) []string { return []string{"--dir", dir, "--join", r.invite("--client")} }
	r.run("publish", "model", "--out", "other")
	r.follow([]mistake{
		{words("invite --dir publisher --stage 1"), "--operator NAME", words("--operator ada")},
		{words("invite --dir publisher --stage 2 --operator ada"), "use --stage 1", words("--stage 1")},
		{words("invite --dir publisher --credit 5"), "add --client", words("--client")},
		{words("invite --dir s1 --client"), "OUT/publisher", words("--dir publisher")},
		{question("--dir", "a"), "pass --join", fresh("a")},
		{question("--dir", "typo"), "the folder that has joined", words("--dir client")},
		{question("--dir", "other"), "for a client a new one with --join", fresh("b")},
		{question("--dir", "publisher"), "a client's folder", words("--dir client")},
		{question("--dir", "c", "--join", used), "ask the publisher for a new one", fresh("c")},
		{question("--dir", "d", "--join", r.invite("--stage", "1")), "invite --client", fresh("d")},
		{question("--dir", "first", "--join", used[:100]), "paste the whole line", []string{"--join", used}},
		{question("--routes", "2"), "fewer --routes", words("--routes 1")},
		{question("--model", "modle"), "the ring serves model", words("--model model")},
	})
	r.ask()
}

func TestTheRemediesOfTuneAndRecoverWork(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	r.writeData("Sea Talk.jsonl")
	const chat = `"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "arr"}]`
	r.writeData("quoted.jsonl", `{"chat_template_kwargs": "{'a': 1}", `+chat+`}`)
	r.writeData("unquoted.jsonl", `{"chat_template_kwargs": "{\"a\": 1}", `+chat+`}`)
	tune := func(line string) []string { return tuning(words("--dir client --steps 1 --rank 1 " + line)...) }
	r.follow([]mistake{
		{tune(""), "invite --tune", []string{"--join", r.invite("--tune")}},
		{tune(""), "add --replace", words("--replace")},
		{tune("--name any"), "another --name", words("--name a")},
		{tune("--name b --window 16"), "raise --window", words("--window 64")},
		{tune("--name c --data quoted.jsonl"), "write JSON there", words("--data unquoted.jsonl")},
		{words("models --dir client --remove model"), "the name of a tuned version", words("--remove a")},
	})

	r.harm(cut, "client", "tuning.json")
	r.start(tune("--replace")...).fails("tuning.json", "delete it: unfinished runs then begin again")
	wantWords(t, r.doctor("client"), "PROBLEM folder", "tuning.json")
	r.harm(deleted, "client", "tuning.json")
	r.run(tune("--replace")...)

	r.lose("s1")
	must(t, os.Rename(r.path("model"), r.path("moved")))
	must(t, testmodel.Write(r.path("wrong"), 2))
	r.follow([]mistake{
		{words("recover --dir publisher --stage 1 --out x"), "pass --model", words("--model moved")},
		{words("recover --dir publisher --stage 1 --out y --model wrong"), "the same files", words("--model moved")},
		{words("recover --dir publisher --stage 1 --out y --model moved"), "choose another --out", words("--out z")},
	})
	r.serve("z/stage-1")
	r.waitServing()
	r.ask()
}

// With stage 1 lost, the entry has the last copy of that stage's piece.
func TestTheLastSealedCopyOutlastsHarmToItsList(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	r.tuneAs("ada", "ada").succeeds()
	want := r.askTuned()
	r.lose("s1")
	for _, file := range []string{"sealed.json", "sealed.spare.json"} {
		for _, how := range everyHarm {
			r.kill("s0")
			r.harm(how, "s0", file)
			r.serve("s0")
			eventually(t, "the list and its spare agree", func() bool {
				files := r.files("s0")
				return bytes.Equal(files["sealed.json"], files["sealed.spare.json"])
			})
		}
	}
	var recovery *process
	eventually(t, "the publisher has found the entry", func() bool {
		recovery = r.start("recover", "--dir", "publisher", "--stage", "1", "--out", "new")
		return recovery.wait() == 0
	})
	wantWords(t, recovery.stdout.String(), "sea-talk is restored at stage 1")
	r.serve("new/stage-1")
	r.wantTunedAnswer(want)
}

func TestAUsedInviteStaysUsedWhenOneFileOfItsBindingIsDeleted(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2")
	used := r.invite("--client")
	r.ask("--dir", "first", "--join", used)
	for _, pattern := range []string{"*.json", "*.spare", "*.json"} {
		r.kill("s0")
		files, err := filepath.Glob(r.path("s0", "bindings", pattern))
		if must(t, err); len(files) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		for _, file := range files {
			must(t, os.Remove(file))
		}
		r.serve("s0")
		r.waitServing()
		r.start(question("--dir", "second", "--join", used)...).fails("already been used")
	}
}
