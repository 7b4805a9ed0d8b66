package bench

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// The benchmark's peers are this test binary.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		os.Exit(console.Main(PeerCommand()))
	}
	os.Exit(m.Run())
}

func tinyOptions(t *testing.T, rows ...string) Options {
	if runtime.GOOS != "linux" {
		t.Skip("this needs a shell and /proc")
	}
	t.Parallel()
	o := Options{Peernode: os.Args[:1], Model: t.TempDir(), Rows: rows, Rounds: 2, Shrink: 16, Delay: 5 * time.Millisecond, Progress: func(string, int64, int64) {}}
	if err := testmodel.Write(o.Model, 1); err != nil {
		t.Fatal(err)
	}
	return o
}

// scriptedBuild has shell scripts for programs.
func scriptedBuild(t *testing.T, text string, programs map[string]string) Build {
	build, err := ParseBuild(strings.Replace(text, "FOLDER", t.TempDir(), 1))
	if err != nil {
		t.Fatal(err)
	}
	for name, script := range programs {
		if err := os.WriteFile(filepath.Join(build.Folder, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return build
}

func TestRowsAreComparedWithEachBuildOnTheWholeModel(t *testing.T) {
	o := tinyOptions(t, "prefill", " Sessions", "decode", "long-context")
	o.Rounds = 1
	const table = `printf '| B | T_TG s | S_TG t/s |\n|---|---|---|\n| 16 | 1.5 | %s |\n'`
	const list = `printf '[\nRepacked 3 tensors\n  {\n "samples_ts": [ %s ]\n  }\n]\n'`
	o.Builds = []Build{
		scriptedBuild(t, "llama.cpp=FOLDER", map[string]string{
			benchProgram:   `case "$*" in --help*) ;; *"-p 32"*) cp "$2" "$(dirname "$0")/seen.gguf"; ` + list + ` 200;; *"-d 250"*) ` + list + ` 20;; *) exit 1; esac`,
			batchedProgram: table + " 50.0",
		}),
		scriptedBuild(t, "a fork=FOLDER -rtr 1 -- -rtr", map[string]string{
			benchProgram:   `case "$*" in --help*) echo "  -gp <pp,tg>";; *"-rtr 1 "*"-p 32 -n 0 -r 2"*) ` + list + ` 1,400;; *"-gp 250,4 -p 0 -n 0"*) ` + list + ` 40;; esac`,
			batchedProgram: `case "$*" in *"-rtr -t"*) ` + table + " 100.0 >&2; esac",
		}),
		scriptedBuild(t, "bare=FOLDER", map[string]string{benchProgram: list + " 300"}),
	}
	r, err := Run(t.Context(), o)
	if err == nil || !strings.Contains(err.Error(), "row decode") || !strings.Contains(err.Error(), "llama.cpp's llama-bench gave no result") || len(r.Figures) != 8 {
		t.Fatalf("got %+v and %v, want decode to fail, and the other rows to go on", r, err)
	}
	for i, want := range []struct {
		build         int
		speed, target float64
	}{{0, 200, 1.25}, {1, 400, 1.25}, {2, 300, 1.25}, {0, 50, 3.2}, {1, 100, 0}, {0, 20, 0}, {1, 40, 0}, {2, 300, 0}} {
		f, target := r.Figures[i], Target{}
		if f.Target != nil {
			target = *f.Target
		}
		if f.Against != o.Builds[want.build].Name || f.Ratio <= 0 || f.Ratio != f.Gimbal.Median/want.speed || target.Bound != want.target || target.Met != (want.target > 0 && f.Ratio >= want.target) {
			t.Errorf("got %+v with %+v, want %+v", f, target, want)
		}
	}
	if note := r.Figures[3].Note; note != "there is no llama-batched-bench in bare" {
		t.Errorf("the note is %q", note)
	}
	data, _ := os.ReadFile(filepath.Join(o.Builds[0].Folder, "seen.gguf"))
	whole, err := gguf.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	layers := 0
	for name := range whole.Tensors {
		if strings.HasSuffix(name, ".ffn_down.weight") {
			layers++
		}
	}
	if want := testmodel.Config(); layers != want.Layers || whole.Tensors["token_embd.weight"].Rows != want.Vocab {
		t.Errorf("llama-bench was given %d layers, and an embedding of %d rows", layers, whole.Tensors["token_embd.weight"].Rows)
	}
}

func TestABuildIsReadAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]Build{
		`ik=C:\My builds - new\ik`:  {"ik", `C:\My builds - new\ik`, []string{}, []string{}},
		" ik = a=b/c-d  -ot x=CPU ": {"ik", "a=b/c-d", []string{"-ot", "x=CPU"}, []string{"-ot", "x=CPU"}},
		"ik=build -rtr 1 -- -rtr":   {"ik", "build", []string{"-rtr", "1"}, []string{"-rtr"}},
		"ik=build -- -rtr":          {"ik", "build", []string{}, []string{"-rtr"}},
		"ik/build -ot x=CPU":        {},
		"ik=":                       {},
	} {
		if got, err := ParseBuild(text); !reflect.DeepEqual(got, want) || (err == nil) != (want.Name != "") {
			t.Errorf("%q gave %+v and %v", text, got, err)
		}
	}
}

func TestPeersCannotAvoidTheLine(t *testing.T) {
	o := tinyOptions(t, "delay")
	o.Rounds = 3 // One whose first token is noticed late seems too fast. Without the line, all would be.
	r, err := Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	if len(r.Figures) != 3 || r.Figures[0].Gimbal.Min > 1/(3*0.005) || r.Figures[2].Gimbal.Min <= 0 {
		t.Errorf("got %+v", r.Figures)
	}
}

func TestChatWaitsForTheDrafterAndKeepsIt(t *testing.T) {
	o := tinyOptions(t, "chat")
	o.Keep, o.Rounds, o.Learn = t.TempDir(), 1, time.Second
	r, err := Run(t.Context(), o)
	kept, _ := filepath.Glob(filepath.Join(o.Keep, "*.drafter"))
	if err != nil || len(kept) != 1 || len(r.Figures) != 2 || !regexp.MustCompile(`learnt from ([1-9]|0 tokens in [1-9])`).MatchString(r.Figures[1].Note) {
		t.Errorf("got %+v and %v, and kept %v", r, err, kept)
	}
}

func TestEveryBlindRowIsMeasured(t *testing.T) {
	o := tinyOptions(t)
	o.Blind, o.Rounds = "all", 1
	r, err := Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	c, figures := testmodel.Config(), map[string]Figure{}
	for _, f := range r.Figures {
		figures[f.Name] = f
	}
	if r.Processes != 4 || r.BlindLayers != c.Layers || len(r.Figures) != 13 {
		t.Fatalf("got %+v", r)
	}
	// Each value of each site goes to three seats or comes from them, in three residues.
	var values int
	for _, site := range c.Layer(0).Sites() {
		values += c.Layers * (site.Inputs + site.Outputs())
	}
	if f := figures["a token on the wire"]; 1000*f.Gimbal.Median < float64(9*values) || f.Ratio <= 1 {
		t.Errorf("got %+v for %d values", f, values)
	}
	if f, most := figures["decode 2, 5ms apart"], 1/(float64(8*c.Layers)*0.005); f.Gimbal.Median <= 0 || f.Gimbal.Median > most {
		t.Errorf("got %+v, where the delay allows %.2f", f, most)
	}
	if f := figures["the entry's part of the resident memory"]; f.Gimbal.Median <= 0 || f.Gimbal.Median >= 100 {
		t.Errorf("got %+v", f)
	}
}

func TestAKeptPublicationServesOnlyItsOwnModel(t *testing.T) {
	b := &bench{Options: tinyOptions(t)}
	b.Keep = t.TempDir()
	_, first, err := b.publication(t.Context(), setup{quant: model.F32})
	if err != nil {
		t.Fatal(err)
	}
	b.Model += string(filepath.Separator)
	if _, again, err := b.publication(t.Context(), setup{quant: model.F32}); err != nil || again.Entry != first.Entry {
		t.Errorf("the same model was not kept: %v", err)
	}
	b.Model = filepath.Join(t.TempDir(), filepath.Base(b.Model))
	if _, _, err := b.publication(t.Context(), setup{quant: model.F32}); err == nil || !strings.Contains(err.Error(), "give --keep another folder") {
		t.Errorf("another model of the same name: got %v", err)
	}
}

func TestBadOptionsAreRefusedBeforeAnyWork(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"choose from decode":                          func(o *Options) { o.Rows = []string{"decod"} },
		"choose from decode, prefill, delay, refresh": func(o *Options) { o.Blind, o.Rows = "all", []string{"q4"} },
		"leave out --llama":                           func(o *Options) { o.Blind, o.Builds = "all", []Build{{}} },
		"--rounds":                                    func(o *Options) { o.Rounds = 0 },
		"--llama":                                     func(o *Options) { o.Builds = []Build{{Folder: t.TempDir()}} },
	} {
		o := Options{Model: t.TempDir(), Rounds: 1, Shrink: 1, Delay: time.Millisecond}
		change(&o)
		if _, err := Run(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
}
