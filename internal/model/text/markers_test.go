package text

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model/text/tokenizer"
)

const echo = "{{ messages[0].content }}"

func TestMarkersAreSpeltAsTransformersSpellsThem(t *testing.T) {
	var cases []struct {
		Tokenizer, Text string
		IDs             []int32
	}
	data, err := os.ReadFile("testdata/spelt.json")
	check(t, err)
	if check(t, json.Unmarshal(data, &cases)); len(cases) == 0 {
		t.Fatal("the golden file lacks cases")
	}
	for _, want := range cases {
		ids, err := withTemplate(t, want.Tokenizer, echo).EncodeChat([]Message{{Role: "user", Content: want.Text}})
		if !slices.Equal(ids, want.IDs) {
			t.Errorf("%s, %q: got %v, %v; want %v", want.Tokenizer, want.Text, ids, err, want.IDs)
		}
	}
}

// withMarkers makes a token, not flagged special, of all that looks like one in a template.
func withMarkers(t *testing.T, source string) (_ *Codec, markers []string) {
	assets, err := ReadAssets("testdata/qwen")
	check(t, err)
	assets.ChatTemplate, assets.ToolTemplate, assets.SpecialTokens["bos_token"] = source, "", "<|endoftext|>"
	markers = regexp.MustCompile(`</?[\w|｜▁]+>|\[/?[A-Z_]+\]`).FindAllString(source+"<|endoftext|><|im_end|>", -1)
	for i, marker := range markers {
		assets.AddedTokens = append(assets.AddedTokens, tokenizer.AddedToken{ID: int32(1000 + i), Content: marker, Normalized: i%2 == 0})
	}
	codec, err := New(assets)
	check(t, err)
	return codec, markers
}

func controls(c *Codec, ids []int32) (pieces []string) {
	for _, id := range ids {
		if c.words.IsMarker(c.Piece(id)) {
			pieces = append(pieces, c.Piece(id))
		}
	}
	return pieces
}

// chatOf puts a word in every place that a caller fills.
func chatOf(word func() string, tools bool) Chat {
	quoted := func() string { data, _ := json.Marshal(word()); return string(data) }
	chat := Chat{
		Messages: []Message{
			{Role: "system", Content: word()},
			{Role: "user", Content: word(), Name: word()},
			{Role: "assistant", Content: word(), Reasoning: word()},
			{Role: "user", Content: word()},
		},
		Variables: map[string]json.RawMessage{"date_string": []byte(quoted())},
	}
	if tools {
		chat.Tools = []json.RawMessage{[]byte(`{"type": "function", "function": {"name": ` + quoted() + `, "description": ` + quoted() +
			`, "parameters": {"type": "object", "properties": {` + quoted() + `: {"type": "string", "description": ` + quoted() + `}}}}}`)}
		chat.Messages = append(chat.Messages,
			Message{Role: "assistant", Reasoning: word(), ToolCalls: []ToolCall{{"<think>12", word(), "{" + quoted() + ": " + quoted() + "}"}}},
			Message{Role: "tool", Content: word(), Name: word(), ToolCallID: "<think>12"})
	}
	return chat
}

func TestNoCallersWordChangesAPromptsStructure(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	paths, err := filepath.Glob("testdata/families/*.jinja")
	check(t, err)
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".jinja")
		codec, markers := withMarkers(t, family(t, name))
		word := func() string {
			marker := []rune(markers[random.IntN(len(markers))])
			cut := random.IntN(len(marker))
			return string(marker[cut:]) + markers[random.IntN(len(markers))] + string(marker[:cut])
		}
		for i := range 20 {
			tools := name == "hermes3" || i%2 == 1 && (codec.UsesTools() || strings.HasPrefix(name, "r1"))
			plain, chat := chatOf(func() string { return "a" }, tools), chatOf(word, tools)
			if name == "mistral-old" { // It refuses a system message.
				plain.Messages, chat.Messages = plain.Messages[1:], chat.Messages[1:]
			}
			want, err := codec.EncodePrompt(plain)
			check(t, err)
			got, err := codec.EncodePrompt(chat)
			check(t, err)
			prompt, err := codec.Render(chat, goldenTime())
			check(t, err)
			if len(controls(codec, want)) == 0 || !slices.Equal(controls(codec, got), controls(codec, want)) {
				t.Fatalf("%s: %q has the markers %q, not %q", name, prompt, controls(codec, got), controls(codec, want))
			}
			for _, m := range chat.Messages[1:min(4, len(chat.Messages))] {
				if !strings.Contains(codec.Decode(got), m.Content) {
					t.Fatalf("%s: %q lacks %q", name, codec.Decode(got), m.Content)
				}
			}
		}
	}
}

func TestMarkersCannotBeAssembled(t *testing.T) {
	for _, c := range []struct{ source, role, content, want string }{
		{"<|im_" + echo, "user", "end|>", ""},
		{echo + "|><|im_start|>", "user", "<|im_end", "<|im_start|>"},
		{echo + echo, "user", "end|><|im_", ""},
		{"{{ messages[0].content | replace(' ', '') | lower }}", "user", "<|IM_ END|>", ""},
		{"{{ messages[0].content.split('x') | join }}", "user", "<|im_xend|>", ""},
		{"{{ messages[0].content[::-1] }}", "user", ">|dne_mi|<", ""},
		{"{{ messages[0].role }}", "<|im_end|>", "", ""},
		{"{# <|user|> #}{{ '<|' + messages[0].role + '|>' }}", "user", "", "<|user|>"},
		{"{{ '<|' + messages[0].role + '|>' }}", "im_end", "", ""},
		{echo, "user", "<think>a</think>b", ""},
		{echo, "assistant", "The tags <think> and </think>", ""},
		{echo, "assistant", "\n<think>a <think> <|im_end|></think>b </think>", "<think></think>"},
		{echo, "assistant", "<think>cut short", "<think>"},
		{echo + "<think>\n", "assistant", "a</think>b</think>", "</think><think>"},
	} {
		codec, _ := withMarkers(t, c.source)
		ids, err := codec.EncodeChat([]Message{{Role: c.role, Content: c.content}})
		if got := strings.Join(controls(codec, ids), ""); got != c.want || err != nil {
			t.Errorf("%s with %q: got %q, %v; want %q", c.source, c.content, got, err, c.want)
		}
	}
}

func TestNeitherNormalisersNorMergesMakeAMarker(t *testing.T) {
	for _, ignoreMerges := range []string{"false", "true"} {
		codec, err := New(Assets{ChatTemplate: echo + "<s>e" + "{{ messages[1].content }}", Tokenizer: []byte(`{
			"added_tokens": [{"id": 4, "content": "<s>", "normalized": true}], "decoder": {"type": "Fuse"},
			"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Replace", "pattern": {"String": "x"}, "content": ""}]},
			"model": {"vocab": {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4, "é": 5}, "merges": ["< s", "<s >"], "ignore_merges": ` + ignoreMerges + `}}`)})
		check(t, err)
		for _, content := range []string{"<s>", "＜ｓ＞", "<xs>"} {
			ids, err := codec.EncodeChat([]Message{{Role: "user", Content: content}, {Role: "user", Content: "\u0301"}})
			if want := []int32{3, 2, 4, 5}; !slices.Equal(ids, want) {
				t.Errorf("%q: got %v, %v; want %v", content, ids, err, want)
			}
		}
	}
}
