package revision

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

// CheckShape names what keeps a model from replacing the published one. Only the norm's epsilon, RoPE and a tied head may differ,
// since no port, cache, limit or adapter depends on them.
func CheckShape(published, newer model.Config) error {
	newer.NormEps, newer.RopeTheta, newer.RopeScaling, newer.TiedHead = published.NormEps, published.RopeTheta, published.RopeScaling, published.TiedHead
	return difference(published, newer)
}

// difference goes by the configs' JSON, so that it covers any setting that is added.
func difference(published, newer model.Config) error {
	was, wasErr := settingsOf(published)
	next, nextErr := settingsOf(newer)
	if err := cmp.Or(wasErr, nextErr); err != nil {
		return err
	}
	// The most telling come first.
	for _, name := range slices.Concat([]string{"architecture", "width", "layers"}, slices.Sorted(maps.Keys(was)), slices.Sorted(maps.Keys(next))) {
		if !slices.Equal(was[name], next[name]) {
			return fmt.Errorf("its %s is %s, and the published model's is %s", cmp.Or(settingNames[name], name), describe(next[name]), describe(was[name]))
		}
	}
	return nil
}

func settingsOf(c model.Config) (settings map[string]json.RawMessage, _ error) {
	data, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &settings)
	return settings, err
}

// settingNames is for the settings whose names in JSON do not explain themselves.
var settingNames = map[string]string{
	"layers": "number of layers", "heads": "number of heads", "kv_heads": "number of key-value heads", "head_dim": "head size",
	"ffn": "feed-forward size", "vocab": "vocabulary size", "context": "context length", "qkv_bias": "use of biases on q, k and v",
	"out_bias": "use of a bias on attention's output", "mlp_bias": "use of feed-forward biases", "qk_norm": "use of norms on q and k",
}

func describe(setting json.RawMessage) string {
	return cmp.Or(strings.Trim(string(setting), `"`), "none")
}
