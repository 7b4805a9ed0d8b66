package model

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestEveryRopeMatchesTransformers(t *testing.T) {
	data, err := os.ReadFile("testdata/ropes.json")
	var cases []struct {
		Config      json.RawMessage
		Short, Long []float32
		Magnitude   float32
	}
	if err != nil || json.Unmarshal(data, &cases) != nil || len(cases) == 0 {
		t.Fatal("cannot read the cases", err)
	}
	same := func(a, b float32) bool { return math.Abs(float64(a-b)) <= 3e-7*float64(b) }
	for _, want := range cases {
		c := mustParse(t, string(want.Config))
		short, long := c.ShortRope().RopeFrequencies(), c.RopeFrequencies()
		if !slices.EqualFunc(short, want.Short, same) || !slices.EqualFunc(long, want.Long, same) || !same(c.RopeMagnitude(), want.Magnitude) {
			t.Errorf("%s:\n got %v, %v, %v\nwant %v, %v, %v", want.Config, short, long, c.RopeMagnitude(), want.Short, want.Long, want.Magnitude)
		}
	}
}

func TestWhichLayersSlide(t *testing.T) {
	const alternate = `"layer_types":["full_attention","sliding_attention","full_attention","sliding_attention"]`
	for settings, want := range map[string]LayerSet{
		`"mistral"`:                                      "1111",
		`"mistral",` + alternate:                         "0101",
		`"ministral",` + alternate:                       "0101",
		`"mistral","max_position_embeddings":8`:          "",
		`"mixtral"`:                                      "1111",
		`"phi3"`:                                         "1111",
		`"llama"`:                                        "",
		`"qwen2","max_window_layers":1`:                  "",
		`"qwen2","use_sliding_window":true`:              "",
		`"qwen3_moe","use_sliding_window":true`:          "1111",
		`"smollm3","use_sliding_window":true`:            "0001",
		`"gpt_oss"`:                                      "1010",
		`"qwen3","use_sliding_window":true,` + alternate: "0101",
		`"qwen2","use_sliding_window":true,"max_window_layers":1`: "0111",
	} {
		if c := mustParse(t, `{"num_hidden_layers":4,"sliding_window":8,"model_type":`+settings+`}`); c.Sliding != want {
			t.Errorf("%s: got %q, want %q", settings, c.Sliding, want)
		}
	}
}

// A manifest is hashed, so the JSON of a model that the first release could read must stay as it was.
func TestTheJSONOfAnOlderConfigIsUnchanged(t *testing.T) {
	got, err := json.Marshal(mustParse(t, `{"model_type":"mistral","sliding_window":131072,
		"rope_scaling":{"rope_type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4,"original_max_position_embeddings":64}}`))
	const want = `{"architecture":"mistral","width":4096,"layers":32,"heads":32,"kv_heads":8,"head_dim":128,"ffn":14336,"vocab":32000,"context":131072,` +
		`"norm_eps":0.000001,"rope_theta":10000,"rope_scaling":{"factor":8,"low_freq_factor":1,"high_freq_factor":4,"original_context":64}}`
	if string(got) != want || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

// The configs have the real models' settings, and the counts are those on their model cards, in billions.
func TestRealConfigs(t *testing.T) {
	for name, want := range map[string]struct {
		billions                           float64
		window, ropeDims, ropeSwitch       int
		recurrentLayers, layersWithoutRope int
	}{
		"SmolLM3-3B":             {3.1, 0, 128, 0, 0, 9},
		"Phi-3-mini-4k-instruct": {3.8, 2047, 96, 0, 0, 0},
		"Phi-4-mini-instruct":    {3.8, 0, 96, 4096, 0, 0},
		"Qwen3.5-0.8B":           {0.8, 0, 64, 0, 18, 0},
		"Qwen3.5-35B-A3B":        {35, 0, 64, 0, 30, 0},
	} {
		data, err := os.ReadFile("testdata/configs/" + name + ".json")
		if err != nil {
			t.Fatal(err)
		}
		c, got, weights := mustParse(t, string(data)), want, 0.0
		for _, tensor := range c.Tensors() {
			weights += float64(tensor.Len()) / 1e9
		}
		got.window, got.ropeDims, got.ropeSwitch = c.Window, c.RopeDims(), c.RopeSwitch()
		got.recurrentLayers, got.layersWithoutRope = strings.Count(string(c.Recurrent), "1"), strings.Count(string(c.NoRope), "1")
		if got != want || math.Abs(weights-want.billions) > 0.05+want.billions/100 {
			t.Errorf("%s: got %+v with %.2f billion weights", name, got, weights)
		}
	}
}

func TestOnlyTheTextModelsFilesAreNeeded(t *testing.T) {
	names, err := parseIndex([]byte(`{"weight_map":{"model.language_model.norm.weight":"a.safetensors","lm_head.weight":"b.safetensors",
		"model.visual.pos_embed.weight":"b.safetensors","vision_tower.x":"c.safetensors","mtp.fc.weight":"d.safetensors"}}`))
	if !slices.Equal(names, []string{"a.safetensors", "b.safetensors"}) {
		t.Errorf("got %v, %v", names, err)
	}
}
