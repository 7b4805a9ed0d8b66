package cheat

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// Otherwise audits would catch an altered shard for the wrong reason.
func TestACheatsOwnShardComputesRivalGuessesApart(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	must(testmodel.Write(dir, 1))
	checkpoint, err := model.Open(dir)
	must(err)
	defer func() { must(checkpoint.Close()) }()
	c, m := checkpoint.Config, &manifest.Manifest{}
	m.Quant, m.Stages = model.Q8_0, []manifest.Stage{{Layers: model.Range{End: c.Layers}}}
	w := &cheater{manifest: m, shard: filepath.Join(dir, "whole.gguf"), pool: engine.NewPool(1)}
	defer w.close()
	must(shard.WriteWhole(t.Context(), w.shard, checkpoint, m.Quant, nil))
	act, err := w.altered(c, func(gguf.Tensor) {})
	must(err)
	last := func(growth tree.Growth, tokens ...int32) []float32 {
		x := make([]float32, len(tokens)*c.Width)
		must(w.opened.Engine().Embed(tokens, x))
		must(act(frame{growth: growth, x: x, honest: func() error { return nil }}))
		return x[len(x)-c.Width:]
	}
	rivals := tree.Growth{Slots: []uint8{0, 1}, Parents: []uint8{tree.Trunk, tree.Trunk}}
	if !slices.Equal(last(rivals, 1, 2, 3), last(tree.Growth{}, 1, 3)) {
		t.Error("a guess read its rival")
	}
}
