package testmodel

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Variants lists the models that tools/fixtures/layer_models.py made: windows, scaled RoPE, recurrent layers, and text models behind vision.
// Their references have Greedy, and no RopeFrequencies. Phi-3's passes its switch of RoPE, so a cache that gets it in pieces must Expect it.
func Variants() []string { return []string{"phi3", "smollm3", "qwen3_5", "qwen3_5_moe", "llava"} }

// GreedyPrompt is how many of Reference.Greedy are the prompt.
const GreedyPrompt = 70

const fixtureVocab = 131

// WriteFamily makes dir a copy of a fixture that can be published. It has Write's tokenizer, whose extra tokens get embeddings and logits of 0.
func WriteFamily(name, dir string) error {
	if err := Write(dir, 1); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(dir, "model.safetensors")); err != nil {
		return err
	}
	files, err := os.ReadDir(Dir(name))
	for _, file := range files {
		var data []byte
		if data, err = os.ReadFile(filepath.Join(Dir(name), file.Name())); err == nil && strings.HasSuffix(file.Name(), ".safetensors") {
			data, err = padVocabulary(data)
		} else if file.Name() == "config.json" {
			data = bytes.ReplaceAll(data, fmt.Appendf(nil, `"vocab_size": %d`, fixtureVocab), fmt.Appendf(nil, `"vocab_size": %d`, Config().Vocab))
		}
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, file.Name()), data, 0o644); err != nil {
			return err
		}
	}
	return err
}

func padVocabulary(file []byte) ([]byte, error) {
	var header map[string]*struct {
		Type    string `json:"dtype"`
		Shape   []int  `json:"shape"`
		Offsets [2]int `json:"data_offsets"`
	}
	end := 8 + binary.LittleEndian.Uint64(file)
	if err := json.Unmarshal(file[8:end], &header); err != nil {
		return nil, err
	}
	delete(header, "__metadata__")
	var data []byte
	for _, t := range header {
		start, values := len(data), file[end:][t.Offsets[0]:t.Offsets[1]]
		if data = append(data, values...); t.Shape[0] == fixtureVocab {
			t.Shape[0] = Config().Vocab
			data = append(data, make([]byte, len(values)/fixtureVocab*(t.Shape[0]-fixtureVocab))...)
		}
		t.Offsets = [2]int{start, len(data)}
	}
	text, err := json.Marshal(header)
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data), err
}
