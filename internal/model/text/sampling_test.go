package text

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model"
)

func TestDefaultsDrawAsTransformersDoes(t *testing.T) {
	var golden struct {
		Logits []float32
		Prompt []int32
		Cases  []struct {
			Config json.RawMessage
			Odds   []float64
		}
	}
	data, err := os.ReadFile("testdata/sampling.json")
	check(t, err)
	if check(t, json.Unmarshal(data, &golden)); len(golden.Cases) == 0 {
		t.Fatal("the golden file lacks cases")
	}
	const draws = 20_000
	for _, c := range golden.Cases {
		defaults := load(t, folder(t, map[string]string{"generation_config.json": string(c.Config)})).Sampling()
		params := sample.Defaults(defaults, 0.3)
		check(t, json.Unmarshal(c.Config, &struct { // Only a request sets this one.
			TypicalP *float64 `json:"typical_p"`
		}{&params.TypicalP}))
		logits, sampler := slices.Clone(golden.Logits), sample.New(params)
		defaults.Penalties.Apply(logits, golden.Prompt, nil)
		counts := make([]float64, len(logits))
		for position := range draws {
			id, err := sampler.Pick(logits, position)
			check(t, err)
			counts[id]++
		}
		for id, p := range c.Odds {
			if math.Abs(counts[id]-p*draws) > 5*math.Sqrt(draws*p*(1-p)) {
				t.Errorf("%s: token %d was drawn %v times, not about %v", c.Config, id, counts[id], p*draws)
			}
		}
	}
}

func TestDefaultsAreTakenOrNamed(t *testing.T) {
	const generation = "generation_config.json"
	for _, c := range []struct {
		name, content string
		want          model.Sampling
		unapplied     string
	}{
		{generation, `{"eos_token_id": 2, "temperature": null, "typical_p": 1, "suppress_tokens": []}`, model.Sampling{}, ""},
		{"config.json", `{"do_sample": true, "top_k": -1, "repetition_penalty": 1}`, model.Sampling{Temperature: new(1.0)}, ""},
		{generation, `{"do_sample": true, "temperature": 0, "top_p": 0, "presence_penalty": 1.5}`,
			model.Sampling{Temperature: new(0.0), TopK: 1, Penalties: model.Penalties{Presence: 1.5}}, ""},
		{generation, `{"top_p": 7, "min_p": "low", "num_beams": 4, "bad_words_ids": [[1]]}`, model.Sampling{}, "bad_words_ids min_p num_beams top_p"},
	} {
		assets, err := ReadAssets(folder(t, map[string]string{c.name: c.content}))
		if err != nil || !reflect.DeepEqual(assets.Sampling, c.want) || strings.Join(assets.Unapplied, " ") != c.unapplied {
			t.Errorf("%s: got %+v, without %q, and %v", c.content, assets.Sampling, assets.Unapplied, err)
		}
	}
}

// withSettings puts some of general.sampling first in a GGUF file, with the types of llama.cpp's writer.
func withSettings(t *testing.T, settings map[string]any) string {
	whole, err := os.ReadFile("testdata/smollm2/vocabulary.gguf")
	check(t, err)
	const countAt, headerBytes, int32Type, float32Type = 16, 24, uint32(5), uint32(6)
	out := bytes.NewBuffer(slices.Clone(whole[:headerBytes]))
	binary.LittleEndian.PutUint64(out.Bytes()[countAt:], binary.LittleEndian.Uint64(whole[countAt:])+uint64(len(settings)))
	for name, value := range settings {
		key, kind := []byte("general.sampling."+name), float32Type
		if _, whole := value.(int32); whole {
			kind = int32Type
		}
		for _, part := range []any{uint64(len(key)), key, kind, value} {
			check(t, binary.Write(out, binary.LittleEndian, part))
		}
	}
	path := filepath.Join(t.TempDir(), "model.gguf")
	check(t, os.WriteFile(path, slices.Concat(out.Bytes(), whole[headerBytes:], make([]byte, 32)), 0o600))
	return path
}

func TestGGUFDefaults(t *testing.T) {
	const repeat = float32(1.1)
	for _, c := range []struct {
		settings map[string]any
		want     model.Sampling
	}{
		{nil, model.Sampling{}},
		{map[string]any{"temp": float32(0.6), "top_k": int32(20), "top_p": float32(0.95), "min_p": float32(0.05), "penalty_repeat": repeat},
			model.Sampling{Temperature: new(0.6), TopK: 20, TopP: 0.95, MinP: 0.05, Penalties: model.Penalties{Repetition: 1.1, Window: 64}}},
		{map[string]any{"penalty_repeat": repeat, "penalty_last_n": int32(8)}, model.Sampling{Penalties: model.Penalties{Repetition: 1.1, Window: 8}}},
		{map[string]any{"penalty_repeat": repeat, "penalty_last_n": int32(-1)}, model.Sampling{Penalties: model.Penalties{Repetition: 1.1}}},
		{map[string]any{"penalty_repeat": repeat, "penalty_last_n": int32(0)}, model.Sampling{}},
	} {
		if got := load(t, withSettings(t, c.settings)).Sampling(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%v: got %+v", c.settings, got)
		}
	}
	if assets, err := ReadAssets(withSettings(t, map[string]any{"mirostat": int32(2)})); !slices.Equal(assets.Unapplied, []string{"mirostat"}) {
		t.Errorf("got %q, %v", assets.Unapplied, err)
	}
}
