package model

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func mustParse(t *testing.T, text string) Config {
	t.Helper()
	c, err := parseConfig([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return c
}

func TestFamilyDefaults(t *testing.T) {
	llama := Config{
		Architecture: Llama, Width: 4096, Layers: 32, Heads: 32, KVHeads: 32, HeadDim: 128,
		FFN: 11008, Vocab: 32000, Context: 2048, NormEps: 1e-6, RopeTheta: 10000,
	}
	qwen := func(c *Config, name string) { c.Architecture, c.FFN, c.Vocab, c.Context = name, 22016, 151936, 32768 }
	for text, change := range map[string]func(*Config){
		"{\"model_type\":\"llama\"}\r\n":                  func(*Config) {},
		`{"model_type":"llama","num_attention_heads":64}`: func(c *Config) { c.Heads, c.KVHeads, c.HeadDim = 64, 64, 64 },
		`{"model_type":"mistral","sliding_window":null,"attention_bias":true}`: func(c *Config) {
			c.Architecture, c.KVHeads, c.FFN, c.Context = Mistral, 8, 14336, 131072
		},
		`{"model_type":"qwen2","num_attention_heads":64,"mlp_bias":true}`: func(c *Config) {
			qwen(c, Qwen2)
			c.Heads, c.HeadDim, c.QKVBias = 64, 64, true
		},
		`{"model_type":"qwen3","num_attention_heads":64,"num_key_value_heads":null,"attention_bias":true}`: func(c *Config) {
			qwen(c, Qwen3)
			c.Heads, c.KVHeads, c.QKNorm, c.QKVBias, c.OutBias = 64, 64, true, true, true
		},
	} {
		want := llama
		change(&want)
		if got := mustParse(t, text); got != want {
			t.Errorf("%s:\n got %+v\nwant %+v", text, got, want)
		}
	}
}

func TestRopeLayoutsAgree(t *testing.T) {
	const scaling = `"factor":32,"low_freq_factor":1,"high_freq_factor":4,"original_max_position_embeddings":8192`
	for _, settings := range []string{
		`"rope_theta":5e5,"rope_scaling":{"rope_type":"llama3",` + scaling + `}`,
		`"rope_theta":5e5,"rope_scaling":{"type":"llama3",` + scaling + `}`,
		`"rope_parameters":{"rope_theta":5e5,"rope_type":"llama3",` + scaling + `}`,
		`"rope_theta":7,"rope_scaling":null,"rope_parameters":{"rope_theta":5e5,"rope_type":"llama3",` + scaling + `}`,
	} {
		c := mustParse(t, `{"model_type":"llama",`+settings+`}`)
		if c.RopeTheta != 5e5 || !reflect.DeepEqual(c.RopeScaling, &RopeScaling{Factor: 32, LowFreqFactor: 1, HighFreqFactor: 4, OriginalContext: 8192}) {
			t.Errorf("%s: base %g, scaling %v", settings, c.RopeTheta, c.RopeScaling)
		}
	}
}

func refusedConfigs() map[string]string {
	const llama = `{"model_type":"llama",`
	return map[string]string{
		`{"model_type":"gemma2"}`: `"gemma2" is not supported`,
		`{}`:                      "model_type is missing",
		`{"model_type":`:          "correct the JSON",
		`{"model_type":"olmo2"}`:  "learned scale on a sub-layer's output",
		`{"model_type":"gemma3","text_config":{}}`:                                                "secret basis away",
		`{"model_type":"llava","text_config":{"model_type":"gemma2"}}`:                            "secret basis away",
		`{"model_type":"mllama","text_config":{"model_type":"llama"}}`:                            `"mllama" is not supported`,
		`{"model_type":"llava","text_config":{},"quantization_config":{}}`:                        "already quantised",
		`{"model_type":"qwen3_5","architectures":["Qwen3_5ForSequenceClassification"]}`:           "Qwen3_5ForSequenceClassification",
		`{"model_type":"qwen3_5","linear_num_value_heads":24}`:                                    "cannot share 16 key heads",
		`{"model_type":"qwen3_5","linear_conv_kernel_dim":0}`:                                     "convolution is 0",
		`{"model_type":"qwen3_5","full_attention_interval":0}`:                                    "full_attention_interval",
		`{"model_type":"smollm3","no_rope_layers":[1]}`:                                           "no_rope_layers",
		`{"model_type":"mistral","sliding_window":0}`:                                             "sliding window is 0",
		`{"model_type":"phi3","rope_scaling":{"type":"su","short_factor":[1],"long_factor":[1]}}`: "needs 48 numbers",
		`{"model_type":"qwen3","layer_types":["linear_attention"]}`:                               "linear_attention",

		llama + `"architectures":["LlamaForSequenceClassification"]}`:    "LlamaForSequenceClassification",
		llama + `"hidden_act":"gelu"}`:                                   "gelu",
		llama + `"is_causal":false}`:                                     "bidirectional",
		llama + `"quantization_config":{"bits":4}}`:                      "already quantised",
		llama + `"rope_scaling":{"type":"linear"}}`:                      "factor is 0",
		llama + `"rope_scaling":{"type":"xpos"}}`:                        `type "xpos"`,
		llama + `"rope_parameters":{"rope_type":"yarn","beta_slow":40}}`: "beta_slow",
		llama + `"rope_parameters":{"full_attention":{}}}`:               "full_attention",
		llama + `"rope_parameters":{"rope_type":"llama3","factor":8}}`:   "low_freq_factor",
		llama + `"rope_parameters":{"rope_theta":"big"}}`:                "rope_theta",
		llama + `"rope_parameters":{"partial_rotary_factor":0.5}}`:       "partial_rotary_factor",
		llama + `"partial_rotary_factor":0.25}`:                          "partial_rotary_factor",
		llama + `"hidden_size":"wide"}`:                                  "hidden_size",
		llama + `"num_attention_heads":0}`:                               "number of heads",
		llama + `"num_key_value_heads":5}`:                               "evenly",
		llama + `"head_dim":7}`:                                          "even one",
	}
}

func TestConfigRefusals(t *testing.T) {
	for text, want := range refusedConfigs() {
		if _, err := parseConfig([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestValidateBoundsEveryNumber(t *testing.T) {
	c := mustParse(t, `{"model_type":"llama"}`)
	c.RopeScaling = &RopeScaling{Factor: 8, LowFreqFactor: 1, HighFreqFactor: 4, OriginalContext: 1024}
	for _, parent := range []any{&c, c.RopeScaling} {
		for info, field := range reflect.ValueOf(parent).Elem().Fields() {
			bad := map[reflect.Kind][]any{
				reflect.Int:     {0, -2, math.MaxInt32 - 1},
				reflect.Float64: {0.0, -1.0, math.NaN(), math.Inf(1)},
			}
			good := reflect.ValueOf(field.Interface())
			for _, value := range bad[field.Kind()] {
				if field.Set(reflect.ValueOf(value)); c.Validate() == nil && !field.Equal(good) {
					t.Errorf("%s = %v was accepted", info.Name, value)
				}
			}
			field.Set(good)
		}
	}
	if err := c.Validate(); err != nil {
		t.Error(err)
	}
}

func TestParseQuant(t *testing.T) {
	if q, err := ParseQuant(" Q8_0\n"); q != Q8_0 || err != nil {
		t.Errorf("got %q, %v", q, err)
	}
	if _, err := ParseQuant("q2_k"); err == nil {
		t.Error("q2_k was accepted")
	}
}

func TestCutCountsTheHead(t *testing.T) {
	// SmolLM2-135M's head costs as much as eight layers.
	c := mustParse(t, `{"model_type":"llama","hidden_size":576,"intermediate_size":1536,"num_hidden_layers":30,
		"num_attention_heads":9,"num_key_value_heads":3,"vocab_size":49152,"tie_word_embeddings":true}`)
	if got, err := Cut(c, 3, 0); !slices.Equal(got, []Range{{0, 4}, {4, 17}, {17, 30}}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, stages := range []int{-1, 1, 31} {
		if _, err := Cut(c, stages, 0); err == nil {
			t.Errorf("%d stages were accepted", stages)
		}
	}
}

// bestCut tries every way to cut the layers.
func bestCut(c Config, layers, stages int) int64 {
	if stages == 1 {
		return c.headCost() + int64(layers)*c.layersCost(Range{End: 1})
	}
	best := int64(math.MaxInt64)
	for last := 1; last <= layers-stages+1; last++ {
		best = min(best, max(int64(last)*c.layersCost(Range{End: 1}), bestCut(c, layers-last, stages-1)))
	}
	return best
}

func TestCutIsOptimal(t *testing.T) {
	r, c := rand.New(rand.NewPCG(1, 2)), mustParse(t, `{"model_type":"llama"}`)
	for range 500 {
		c.Layers, c.Vocab = 2+r.IntN(14), 1+r.IntN(400_000)
		stages := 2 + r.IntN(c.Layers-1)
		ranges, err := Cut(c, stages, 0)
		if err != nil || len(ranges) != stages || ranges[stages-1].End != c.Layers {
			t.Fatalf("got %v, %v", ranges, err)
		}
		next, dearest := 0, c.headCost()+int64(ranges[0].Len())*c.layersCost(Range{End: 1})
		for _, stage := range ranges {
			if stage.First != next || stage.Validate(c) != nil {
				t.Fatalf("got %v", ranges)
			}
			next, dearest = stage.End, max(dearest, int64(stage.Len())*c.layersCost(Range{End: 1}))
		}
		if want := bestCut(c, c.Layers, stages); dearest != want {
			t.Fatalf("%v costs %d, but %d is possible", ranges, dearest, want)
		}
	}
}

func FuzzParseConfig(f *testing.F) {
	f.Add([]byte(`{"model_type":"llama","rope_scaling":{"type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4}}`))
	for text := range refusedConfigs() {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := parseConfig(data)
		if err != nil {
			return
		}
		var again Config
		encoded, _ := json.Marshal(c)
		if err := json.Unmarshal(encoded, &again); err != nil || !reflect.DeepEqual(c, again) {
			t.Fatalf("%+v does not survive JSON: %v", c, err)
		}
		for _, frequency := range c.RopeFrequencies() {
			if !(frequency > 0 && frequency <= 1) {
				t.Fatalf("%+v has the frequency %g", c, frequency)
			}
		}
	})
}
