package testmodel

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// Names lists the random models that tools/fixtures/tiny_models.py made. They have no tokenizer.
func Names() []string { return []string{"llama", "mistral", "qwen2", "qwen3"} }

// Mixtures lists those that tools/fixtures/mixture_models.py made, which serve wherever one of Names does. The first is the dense twin of the second.
func Mixtures() []string {
	return []string{"granite", "granitemoe", "granitemoeshared", "qwen2_moe", "qwen3_moe", "mixtral", "gpt_oss"}
}

// Dir returns the folder of one of Names. It is in the source tree, so it is only for tests.
func Dir(name string) string {
	return filepath.Join(root, "internal", "test", "testmodel", "testdata", name)
}

// root is the module's folder. It is found before a test can leave its package's.
var root = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// GGUF returns a random model with a tokenizer, as llama.cpp's converter writes it in q8_0.
func GGUF() string { return Dir("tiny-q8_0.gguf") }

// Reference is what transformers computed, in f32, from one of Names.
type Reference struct {
	IDs             []int32   `json:"ids"`
	RopeFrequencies []float32 `json:"rope_frequencies"`
	Greedy          []int32   `json:"greedy"` // the first of IDs, and what generate makes of them
	Logits          []float32 `json:"-"`      // a row of Vocab for each of IDs
}

// LoadReference reads the reference for one of Names.
func LoadReference(name string) (Reference, error) {
	var r Reference
	if err := readJSON(filepath.Join(Dir(name), "reference.json"), &r); err != nil {
		return r, err
	}
	data, err := os.ReadFile(filepath.Join(Dir(name), "logits.f32"))
	if err != nil {
		return r, err
	}
	r.Logits = make([]float32, len(data)/4)
	_, err = binary.Decode(data, binary.LittleEndian, r.Logits)
	return r, err
}

// Real is what transformers computed, in f32, from a real model. tools/fixtures/real_model.py makes it.
type Real struct {
	Model   string   `json:"model"` // its Hugging Face name
	Prompts []Prompt `json:"prompts"`
	Passage Passage  `json:"passage"`
}

// Prompt is a prompt and its greedy continuation, which runs on past any end-of-sequence token.
type Prompt struct {
	Name   string  `json:"name"`
	Text   string  `json:"text"`
	Raw    bool    `json:"raw"` // otherwise Text is a user's message, put through the chat template
	IDs    []int32 `json:"ids"`
	Greedy []int32 `json:"greedy"`
	Margin float64 `json:"margin"` // the least lead of a greedy token's logit over the next best
}

// Passage is English prose. Perplexity is over the Window-1 predictions within IDs[:Window].
type Passage struct {
	Text       string  `json:"text"`
	IDs        []int32 `json:"ids"`
	Window     int     `json:"window"`
	Perplexity float64 `json:"perplexity"`
}

// LoadReal reads the reference for SmolLM2-135M-Instruct.
func LoadReal() (Real, error) { return loadReal("reference.json") }

// LoadRealMixture reads the reference for granite-3.1-1b-a400m-instruct.
func LoadRealMixture() (Real, error) { return loadReal("mixture.json") }

// MixtureFolder is where tests keep their publications of that model, a folder for each format. Without one they are skipped.
func MixtureFolder(tb interface{ Skip(...any) }) string {
	dir := os.Getenv("GIMBAL_TEST_MIXTURE")
	if dir == "" {
		tb.Skip("set GIMBAL_TEST_MIXTURE to a folder with 7 GB of room, to download and publish a real mixture of experts")
	}
	return dir
}

func loadReal(file string) (Real, error) {
	var r Real
	err := readJSON(filepath.Join(Dir("real"), file), &r)
	return r, err
}

func readJSON(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
