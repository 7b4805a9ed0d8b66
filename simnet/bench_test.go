package simnet_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/cli"
	"github.com/gimbal/gimbal/internal/console"
	"github.com/gimbal/gimbal/internal/gguf"
	"github.com/gimbal/gimbal/internal/testmodel"
	"github.com/gimbal/gimbal/simnet"
)

// The benchmark's peers are this test binary.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		os.Exit(console.Main(cli.NewCommand()))
	}
	os.Exit(m.Run())
}

func writeTinyModel(t *testing.T) string {
	dir := t.TempDir()
	if err := testmodel.Write(dir, 1); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestBenchComparesTheRingWithLlamaBenchOnTheWholeModel(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the stand-in for llama-bench is a shell script")
	}
	t.Parallel()
	build := t.TempDir()
	script := `#!/bin/sh
cp "$2" "$(dirname "$0")/seen.gguf"
echo '[{"n_prompt": 40, "avg_ts": 200}, {"n_prompt": 0, "avg_ts": 50}]'`
	if err := os.WriteFile(filepath.Join(build, "llama-bench"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	r, err := simnet.Bench(t.Context(), simnet.BenchOptions{Peernode: os.Args[:1], Model: writeTinyModel(t), LlamaBench: build, Rounds: 2, Prefill: 40, Decode: 8})
	if err != nil {
		t.Fatal(err)
	}
	if r.Prefill.Ratio <= 0 || r.Prefill.Ratio != r.Prefill.Gimbal.Median/200 || r.Decode.Ratio <= 0 || r.Decode.Ratio != r.Decode.Gimbal.Median/50 {
		t.Errorf("got %+v", r)
	}
	data, _ := os.ReadFile(filepath.Join(build, "seen.gguf"))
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
