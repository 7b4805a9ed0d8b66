package attack

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
)

const (
	smallPrefix = "small:"
	smallRate   = 0.02
	smallWindow = 512
)

// parseSmallModel reads a model's name of the form small:TOKENS. It returns 0 for a name of any other form.
func parseSmallModel(name string) (tokens int, err error) {
	count, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(name)), smallPrefix)
	if !ok {
		return 0, nil
	}
	if tokens, err = strconv.Atoi(count); err != nil || tokens < 1 || tokens > backprop.MaxTokens {
		return 0, fmt.Errorf("%q does not say how long to train: write %sTOKENS, with a whole number from 1 to %d", name, smallPrefix, backprop.MaxTokens)
	}
	return tokens, nil
}

// prepareSmallModel makes dir an untrained model in Hugging Face's layout, which is enough to tokenize text.
func prepareSmallModel(dir string) error { return testmodel.Write(dir, 0) }

// trainSmallModel replaces the weights in a prepared folder by ones that it trains from scratch, on so many tokens of a text.
func trainSmallModel(ctx context.Context, dir string, text []int32, tokens int, seed uint64, progress func(step string, done, total int64)) error {
	c, pool, random := testmodel.Config(), engine.NewPool(0), rand.New(rand.NewPCG(seed, 2))
	defer pool.Close()
	stage, err := backprop.NewStage(c, model.Range{End: c.Layers}, pool, backprop.Untrained(random))
	if err != nil {
		return err
	}
	defer stage.Engine.Close()
	ring := backprop.NewRing(backprop.Alone(stage))
	if err := ring.Unfreeze(0); err != nil {
		return err
	}
	err = backprop.Run{
		Name: "training the model to publish", Batches: backprop.NewBatches(text, smallWindow, random), Tokens: tokens, BatchTokens: smallWindow, Progress: progress,
		Step: func(b backprop.Batch, done float64) error { return ring.Step(b, smallRate*backprop.Decay(done)) },
	}.Do(ctx)
	if err != nil {
		return err
	}
	weights, err := stage.Engine.Tensors()
	if err != nil {
		return err
	}
	return testmodel.WriteSafetensors(filepath.Join(dir, "model.safetensors"), testmodel.Unfolded(c, func(name string) []float32 { return weights[name].Values }))
}
