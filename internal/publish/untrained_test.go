package publish

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/builtin"
)

func writeShape(t *testing.T, old, replacement string) string {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(dir, "config.json")
	if err := builtin.Write(dir); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(config)
	if err == nil {
		err = os.WriteFile(config, bytes.ReplaceAll(data, []byte(old), []byte(replacement)), 0o600)
	}
	if err != nil || !bytes.Contains(data, []byte(old)) {
		t.Fatalf("%s lacks %s: %v", data, old, err)
	}
	return dir
}

func TestAnUntrainedPublicationHasOnlyAnEntry(t *testing.T) {
	out := t.TempDir()
	m, err := Publish(t.Context(), Options{Model: writeShape(t, `"tie_word_embeddings": false`, `"tie_word_embeddings": true`), Out: out, Untrained: true})
	if err != nil {
		t.Fatal(err)
	}
	folders, _ := os.ReadDir(out)
	if m.HasWeights() || m.Serves() || m.Config.TiedHead || len(folders) != 2 || len(m.Stages) != DefaultStages {
		t.Errorf("it wrote %v, and published %+v", folders, m.Description)
	}
}

func TestWhatCannotBeBornUntrainedIsRefusedByName(t *testing.T) {
	llama := writeShape(t, "llama", "llama")
	for words, o := range map[string]Options{
		"mistral":     {Model: writeShape(t, `"llama"`, `"mistral", "sliding_window": null, "architectures": ["MistralForCausalLM"]`)},
		"vocab_size":  {Model: writeShape(t, `"vocab_size"`, `"vocab_size":64,"was"`)},
		"--blind":     {Model: llama, Blind: BlindAll},
		"--attested":  {Model: llama, Attested: []int{1}},
		"--recovery":  {Model: llama, Recovery: "recovery.json"},
		"--operators": {Model: llama, Operators: []string{"ada", "bob"}},
		"q4_0":        {Model: llama, Quant: model.Q4_0},
	} {
		o.Out, o.Untrained = t.TempDir(), true
		_, err := Publish(t.Context(), o)
		if left, _ := os.ReadDir(o.Out); err == nil || !strings.Contains(err.Error(), words) || len(left) > 0 {
			t.Errorf("%s: got %v, and %v is left", words, err, left)
		}
	}
}
