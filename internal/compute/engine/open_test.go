package engine

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func TestPartsInTurnEqualTheWholeStage(t *testing.T) {
	pool, layers, tokens := newPool(t, 1), model.Range{End: 3}, []int32{5, 99, 7}
	for _, name := range testmodel.Names() {
		checkpoint, err := model.Open(testmodel.Dir(name))
		must(t, err)
		c, path := checkpoint.Config, filepath.Join(t.TempDir(), "shard")
		var file bytes.Buffer
		must(t, shard.Write(t.Context(), &file, checkpoint, layers, haar.New([32]byte{}, c.Width), model.Q4_0, nil))
		must(t, checkpoint.Close())
		must(t, os.WriteFile(path, file.Bytes(), 0o600))
		opened := func(s *Stage, err error) *Stage {
			must(t, err)
			t.Cleanup(s.Close)
			return s
		}
		logits := func(ends *Stage, stages ...*Stage) []float32 {
			x, logits := make([]float32, len(tokens)*c.Width), make([]float32, len(tokens)*c.Vocab)
			must(t, ends.Embed(tokens, x))
			for _, s := range stages {
				must(t, s.Forward([]Span{{Cache: s.NewCache(), Count: len(tokens)}}, x))
			}
			must(t, ends.Logits(x, logits))
			return logits
		}
		var parts []*Stage
		for index := range layers.Len() {
			parts = append(parts, opened(Shard{Path: path, ShardSpec: model.ShardSpec{Config: c, Layers: layers, Quant: model.Q4_0}}.OpenLayer(index, pool)))
		}
		whole, ends := opened(Open(path, c, layers, model.Q4_0, pool)), opened(Shard{Path: path, ShardSpec: model.ShardSpec{Config: c, Layers: layers, Quant: model.Q4_0}}.OpenEnds(pool))
		if !slices.Equal(logits(ends, parts...), logits(whole, whole)) {
			t.Errorf("%s: the logits differ", name)
		}
		if held := len(ends.weights.memory) + len(parts)*len(parts[0].weights.memory); held > len(whole.weights.memory) {
			t.Errorf("%s: the parts hold %d bytes, and the whole %d", name, held, len(whole.weights.memory))
		}
	}
}
