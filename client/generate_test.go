package client

import (
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/query"
)

func TestAnEntryThatIgnoresAnOptionIsRefused(t *testing.T) {
	for name, shaping := range map[string]query.Shaping{
		"penalties": {Penalties: model.Penalties{Presence: 1}}, "logit_bias": {Bias: map[int32]float32{1: 100}},
		"grammar": {Grammar: grammar.JSON([]byte("{}"))}, "logprobs": {Logprobs: true},
	} {
		g := generation{request: query.Request{Shaping: shaping}, onAccept: func() {}}
		if err := g.accept(query.Accepted{Routes: 1}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("an entry that does not know %s gave %v", name, err)
		}
	}
}
