package text

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"
)

func TestGGUFMatchesTransformers(t *testing.T) {
	for name, stops := range map[string]string{
		"smollm2": "<|endoftext|><|im_end|>", "qwen": "<|endoftext|><|im_end|>", "llama3": "<|eot_id|>", "spm-always": "</s>",
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("testdata", name, "vocabulary.gguf")
			codec := load(t, path)
			compareWithGolden(t, codec, filepath.Join("testdata", name, "golden.json"))
			if assets, _ := ReadAssets(path); codec.Decode(assets.Stops) != stops {
				t.Errorf("it stops at %q", codec.Decode(assets.Stops))
			}
			original := load(t, filepath.Dir(path))
			for id := range int32(1000) {
				if codec.Piece(id) != original.Piece(id) || codec.IsSpecial(id) != original.IsSpecial(id) {
					t.Errorf("token %d is %q, not %q, or of another kind", id, codec.Piece(id), original.Piece(id))
				}
			}
			if codec.UsesTools() != original.UsesTools() {
				t.Error("the template for tools differs")
			}
		})
	}
}

func TestGGUFTokenizerRefusals(t *testing.T) {
	whole, err := os.ReadFile("testdata/smollm2/vocabulary.gguf")
	check(t, err)
	for _, test := range [][3]string{
		{"gpt2", "bert", `tokenizer "bert" is not supported`},
		{"smollm", "falcon", `pre-tokenizer "falcon" is not supported`},
		{"ggml.pre", "ggml.xxx", "tokenizer.ggml.pre is missing"},
		{"ggml.merges", "ggml.xxxxxx", "tokenizer.ggml.merges is missing"},
		{"ggml.token_type", "ggml.xxxxxxxxxx", "tokenizer.ggml.token_type is missing"},
	} {
		path := filepath.Join(t.TempDir(), "model.gguf")
		check(t, os.WriteFile(path, bytes.ReplaceAll(whole, []byte(test[0]), []byte(test[1])), 0o600))
		if _, err := ReadAssets(path); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("got %v, want %q", err, test[2])
		}
	}
}

// llama.cpp keeps real vocabularies, each with texts and the ids that transformers gave them.
func TestRealGGUFVocabularies(t *testing.T) {
	source := os.Getenv("GIMBAL_TEST_LLAMA_SOURCE")
	if source == "" {
		t.Skip("set GIMBAL_TEST_LLAMA_SOURCE to llama.cpp's source")
	}
	for _, name := range []string{"llama-spm", "llama-bpe", "qwen2", "gpt-2", "qwen35", "refact", "phi-3"} {
		path := filepath.Join(source, "models", "ggml-vocab-"+name+".gguf")
		codec := load(t, path)
		in, err := os.ReadFile(path + ".inp")
		check(t, err)
		out, err := os.ReadFile(path + ".out")
		check(t, err)
		texts, wants := strings.Split(string(in), "\n__ggml_vocab_test__\n"), strings.Split(string(out), "\n")
		for i, text := range texts {
			if (name == "llama-spm" || name == "phi-3") && strings.HasPrefix(text, " ") {
				text = " " + text // those ids are from transformers 4, which added a space even here
			}
			if !norm.NFC.IsNormalString(text) && name == "qwen35" {
				continue // those ids skip the normaliser that transformers' tokenizer has
			}
			ids, err := codec.EncodeRendered(text)
			check(t, err)
			if got := strings.Fields(strings.Trim(fmt.Sprint(ids), "[]")); !slices.Equal(got, strings.Fields(wants[i])) {
				t.Errorf("%s: %q gave %v, want %v", name, text, got, wants[i])
			}
		}
		t.Logf("%s: %d texts", name, len(texts)-1)
	}
}

func FuzzGGUFTokenizer(f *testing.F) {
	for _, name := range []string{"smollm2", "spm-always"} {
		file, err := os.ReadFile(filepath.Join("testdata", name, "vocabulary.gguf"))
		check(f, err)
		f.Add(file)
	}
	path := filepath.Join(f.TempDir(), "model.gguf")
	f.Fuzz(func(t *testing.T, file []byte) {
		check(t, os.WriteFile(path, file, 0o600))
		if _, err := ReadAssets(path); err == nil {
			load(t, path) // what the publisher accepts, a client must
		}
	})
}
