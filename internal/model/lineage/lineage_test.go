package lineage

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

func folderWith(t *testing.T, name, content string) string {
	dir := filepath.Join(t.TempDir(), "My-Model")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir
}

var cards = map[string]string{
	"base_model: org/base":                              "org/base",
	"license: mit\nbase_model: 'org/base' # a comment":  "org/base",
	"base_model:\n- org/base\n- org/other":              "org/base",
	"base_model: [\"\", org/base]":                      "org/base",
	"tags: [a]\ntags: [b]\nBase_Model: org/base":        "org/base",
	"first: &b org/base\nbase_model: *b":                "org/base",
	"base_models:\n  - name: org/base":                  "org/base",
	"base_model: org/My-Model":                          "org/My-Model",
	"base_model: []":                                    "",
	"base_model: null":                                  "",
	"base_model:":                                       "",
	"# base_model: org/base":                            "",
	"base_model_relation: finetune":                     "",
	"note: |\n  base_model: org/base":                   "",
	"tags: [unclosed":                                   "",
	"license: mit\n---\nbase_model: only in the text\n": "",
}

func TestCardsAsPeopleSaveThem(t *testing.T) {
	for matter, want := range cards {
		card := "---\n" + matter + "\n---\n# Title\n"
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(card)
		for _, saved := range []string{card, strings.ReplaceAll(card, "\n", "\r\n"), "\ufeff" + card, utf16, "\n--- \n" + matter + "\n---"} {
			if base, err := Read(folderWith(t, "Readme.md", saved), ""); base.Name != want || err != nil {
				t.Errorf("%q: got %+v and %v, want %q", saved, base, err, want)
			}
		}
	}
	if _, err := Read(folderWith(t, CardFile, "---\nbase_model: [org/base\n---\n"), ""); !errors.Is(err, ErrUnreadable) {
		t.Errorf("a broken card that mentions a base gave %v", err)
	}
}

func TestConfigs(t *testing.T) {
	for _, c := range []struct {
		loadedFrom, hubName string
		base                bool
	}{
		{"org/base", "", true}, {"/models/base", "", true}, {"org/My-Model", "me/My-Model", true}, {"/models/base", "me/My-Model", true},
		{"", "", false}, {"./", "", false}, {"me/my-model", "", false}, {"/runs/My-Model/", "", false}, {`C:\\runs\\My-Model`, "", false},
		{"My-Model/config.json", "", false}, {"Me/Other", "me/other", false}, {"./other", "me/other", false},
	} {
		base, err := Read(folderWith(t, ConfigFile, `{"_name_or_path": "`+c.loadedFrom+`"}`), c.hubName)
		if (base.Name != "") != c.base || err != nil {
			t.Errorf("%+v: got %+v and %v", c, base, err)
		}
	}
	for _, file := range []string{ConfigFile, AdapterFile} {
		base, err := Read(folderWith(t, file, "\ufeff"+`{"base_model_name_or_path": "org/base"}`), "")
		if base != (Base{"org/base", "base_model_name_or_path in " + file}) || err != nil {
			t.Errorf("%s: got %+v and %v", file, base, err)
		}
	}
}

// The keys are those of ggml's docs/gguf.md.
func TestGGUFKeys(t *testing.T) {
	for want, keys := range map[string]gguf.Metadata{
		"":                                {"general.basename": "Own", "general.source.repo_url": "https://huggingface.co/me/own", "general.base_model.count": uint32(0)},
		"https://huggingface.co/org/base": {"general.base_model.count": uint32(1), "general.base_model.0.name": "Base", "general.base_model.0.repo_url": "https://huggingface.co/org/base"},
		"Base":                            {"general.base_model.0.name": "Base"},
		"another model":                   {"general.base_model.count": uint32(2)},
		"Base 8B":                         {"general.basename": "Base", "general.size_label": "8B", "general.finetune": "Instruct"},
	} {
		var file bytes.Buffer
		if _, err := gguf.NewWriter(&file, keys, nil); err != nil {
			t.Fatal(err)
		}
		if base, err := Read(filepath.Join(folderWith(t, "m.gguf", file.String()), "m.gguf"), ""); base.Name != want || err != nil {
			t.Errorf("got %+v and %v, want %q", base, err, want)
		}
	}
}

func FuzzCard(f *testing.F) {
	for matter := range cards {
		f.Add([]byte("---\n" + matter + "\n---\n"))
	}
	f.Fuzz(func(t *testing.T, card []byte) {
		if base, err := parseCard(card); base.Name != "" && (err != nil || !strings.HasPrefix(strings.ToLower(base.Where), cardKey)) {
			t.Errorf("got %+v and %v", base, err)
		}
	})
}
