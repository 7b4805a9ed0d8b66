package tokenizer

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

// tiny is a whole tokenizer.json, in which later fields override earlier ones.
func tiny(fields string) []byte {
	return []byte(`{"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "aa": 2}, "merges": ["a a"]},
		"decoder": {"type": "ByteLevel"}, ` + fields + `}`)
}

func refusals() map[string]string {
	return map[string]string{
		`"model": {"type": "Unigram", "vocab": [["a", 0.5]]}`:                                   "Unigram",
		`"model": {"dropout": 0.1}`:                                                             "dropout",
		`"model": {"end_of_word_suffix": "</w>"}`:                                               "end_of_word_suffix",
		`"model": {"merges": [["a", "z"]]}`:                                                     "not in the vocabulary",
		`"model": {"vocab": {"c": 2000000000}}`:                                                 "outside",
		`"added_tokens": [{"id": 2000000000, "content": "c"}]`:                                  "outside",
		`"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}`:          "Precompiled",
		`"pre_tokenizer": {"type": "Whitespace"}`:                                               "Whitespace",
		`"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}`: "pattern",
		`"post_processor": {"type": "BertProcessing"}`:                                          "BertProcessing",
		`"post_processor": {"type": "TemplateProcessing"}`:                                      "exactly once",
		`"decoder": {"type": "WordPiece"}`:                                                      "WordPiece",
	}
}

func mustParse(t *testing.T, fields string) *Tokenizer {
	t.Helper()
	parsed, err := Parse(tiny(fields), nil)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestRefusesByName(t *testing.T) {
	for fields, want := range refusals() {
		if _, err := Parse(tiny(fields), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestRefusesBadText(t *testing.T) {
	parsed := mustParse(t, `"normalizer": null`)
	if ids, err := parsed.Encode("aaab", true); err != nil || !slices.Equal(ids, []int32{2, 0, 1}) {
		t.Errorf("got %v, %v", ids, err)
	}
	for text, want := range map[string]string{"caf\xe9": "UTF-8", strings.Repeat("a", maxTextBytes+1): "limit"} {
		if _, err := parsed.Encode(text, true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBoundsGrowth(t *testing.T) {
	step := `{"type": "Replace", "pattern": {"String": "a"}, "content": "` + strings.Repeat("a", 10_000) + `"}`
	parsed := mustParse(t, `"normalizer": {"type": "Sequence", "normalizers": [`+step+","+step+`]}`)
	if _, err := parsed.Encode("aaaa", true); !errors.Is(err, errGrown) {
		t.Errorf("got %v", err)
	}
}

func TestBoundsBacktracking(t *testing.T) {
	parsed, err := parse(tiny(`"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a|aa)+\\1(?=c|d)"}}`), nil, 200*time.Millisecond)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := parsed.Encode(strings.Repeat("a", 200), true); !errors.Is(err, errSlow) {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for fields := range refusals() {
		f.Add(tiny(fields), "aab")
	}
	f.Add(tiny(`"pre_tokenizer": {"type": "Split", "behavior": "Removed", "pattern": {"Regex": "b*"}},
		"added_tokens": [{"id": 3, "content": " b", "lstrip": true, "rstrip": true}]`), "a b b é")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		parsed, err := Parse(data, nil)
		if err != nil {
			return
		}
		ids, _ := parsed.Encode(text, true)
		for _, id := range ids {
			if err := checkID(id); err != nil {
				t.Fatal(err)
			}
		}
	})
}
