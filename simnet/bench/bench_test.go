package bench

import (
	"os"
	"path/filepath"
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

func TestRowsAreComparedWithLlamaCppOnTheWholeModel(t *testing.T) {
	o := tinyOptions(t, "prefill", " Sessions", "decode")
	o.Llama = t.TempDir()
	for name, script := range map[string]string{
		"llama-bench":         `cp "$2" "$(dirname "$0")/seen.gguf"; echo '{"n_prompt": 32, "samples_ts": [ 200 ]}'`,
		"llama-batched-bench": `echo; echo '{"pl": 16, "speed_tg": 50.0}'`,
	} {
		if err := os.WriteFile(filepath.Join(o.Llama, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	r, err := Run(t.Context(), o)
	if err == nil || !strings.Contains(err.Error(), "row decode") || !strings.Contains(err.Error(), "GGML_RPC") || len(r.Figures) != 2 {
		t.Fatalf("got %+v and %v, want decode to fail for lack of a server, and the other rows to go on", r, err)
	}
	for i, theirs := range []float64{200, 50} {
		if f := r.Figures[i]; f.Ratio <= 0 || f.Ratio != f.Gimbal.Median/theirs || f.Target.Met != (f.Ratio >= f.Target.Bound) {
			t.Errorf("got %+v, want a ratio to %g", f, theirs)
		}
	}
	data, _ := os.ReadFile(filepath.Join(o.Llama, "seen.gguf"))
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

func TestPeersCannotAvoidTheLine(t *testing.T) {
	r, err := Run(t.Context(), tinyOptions(t, "delay"))
	if err != nil {
		t.Fatal(err)
	}
	if len(r.Figures) != 3 || r.Figures[0].Gimbal.Max > 1/(3*0.005) || r.Figures[2].Gimbal.Min <= 0 {
		t.Errorf("got %+v", r.Figures)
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
	_, first, err := b.publication(t.Context(), model.F32, false)
	if err != nil {
		t.Fatal(err)
	}
	b.Model += string(filepath.Separator)
	if _, again, err := b.publication(t.Context(), model.F32, false); err != nil || again.Entry != first.Entry {
		t.Errorf("the same model was not kept: %v", err)
	}
	b.Model = filepath.Join(t.TempDir(), filepath.Base(b.Model))
	if _, _, err := b.publication(t.Context(), model.F32, false); err == nil || !strings.Contains(err.Error(), "give --keep another folder") {
		t.Errorf("another model of the same name: got %v", err)
	}
}

func TestBadOptionsAreRefusedBeforeAnyWork(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"choose from decode":                          func(o *Options) { o.Rows = []string{"decod"} },
		"choose from decode, prefill, delay, refresh": func(o *Options) { o.Blind, o.Rows = "all", []string{"q4"} },
		"leave out --llama":                           func(o *Options) { o.Blind, o.Llama = "all", t.TempDir() },
		"--rounds":                                    func(o *Options) { o.Rounds = 0 },
		"--llama":                                     func(o *Options) { o.Llama = t.TempDir() },
	} {
		o := Options{Model: t.TempDir(), Rounds: 1, Shrink: 1, Delay: time.Millisecond}
		change(&o)
		if _, err := Run(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
}
