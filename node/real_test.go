package node_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

func TestTheRealModelsGreedyTokensAreTransformersWhileLinksRotate(t *testing.T) {
	if os.Getenv("GIMBAL_TEST_REAL") != "1" {
		t.Skip("set GIMBAL_TEST_REAL=1 to download the model")
	}
	t.Parallel()
	reference, err := testmodel.LoadReal()
	must(t, err)
	checkGreedyTokens(t, reference, t.TempDir(), 100*time.Millisecond)
}

func TestTheRealMixturesGreedyTokensAreTransformersWhileLinksRotate(t *testing.T) {
	reference, err := testmodel.LoadRealMixture()
	must(t, err)
	checkGreedyTokens(t, reference, filepath.Join(testmodel.MixtureFolder(t), string(model.F32)), 5*time.Second)
}

func checkGreedyTokens(t *testing.T, reference testmodel.Real, out string, rotate time.Duration) {
	s, err := swarm.Start(t.Context(), swarm.Options{
		Publish: publish.Options{Model: reference.Model, Out: out, Quant: model.F32, Recovery: filepath.Join(out, "recovery.json")},
		Peer:    node.Config{Rotate: rotate},
	})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	c, err := s.Client(t.Context(), "client")
	must(t, err)
	defer func() { must(t, c.Close()) }()
	for _, prompt := range reference.Prompts {
		ids, err := c.Codec.EncodeChat([]text.Message{{Role: "user", Content: prompt.Text}})
		if prompt.Raw {
			ids, err = c.Codec.Encode(prompt.Text)
		}
		must(t, err)
		answer, err := c.Generate(t.Context(), query.Request{Prompt: ids, MaxTokens: len(prompt.Greedy)}, func(int32) {})
		must(t, err)
		if !slices.Equal(ids, prompt.IDs) || !slices.Equal(answer.Tokens, prompt.Greedy) || answer.Rotations == 0 || answer.Failovers != 0 {
			t.Errorf("%s: after %d rotations and %d failovers\n got %v\nwant %v", prompt.Name, answer.Rotations, answer.Failovers, answer.Tokens, prompt.Greedy)
		}
		t.Logf("%s: %d prompt tokens, %d rotations", prompt.Name, len(ids), answer.Rotations)
	}
}
