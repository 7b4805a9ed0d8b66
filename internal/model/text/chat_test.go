package text

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// withTemplate gives one of the tiny tokenizers another template.
func withTemplate(t *testing.T, tokenizer, source string) *Codec {
	assets, err := ReadAssets(filepath.Join("testdata", tokenizer))
	check(t, err)
	assets.ChatTemplate = source
	codec, err := New(assets)
	check(t, err)
	return codec
}

func family(t *testing.T, name string) string {
	source, err := os.ReadFile(filepath.Join("testdata/families", name+".jinja"))
	check(t, err)
	return string(source)
}

func TestFamiliesRenderAsInTransformers(t *testing.T) {
	var golden struct {
		Chats    []Chat
		Rendered map[string][]struct{ Prompt, Error string }
	}
	data, err := os.ReadFile("testdata/families/golden.json")
	check(t, err)
	check(t, json.Unmarshal(data, &golden))
	for name, usesTools := range map[string]bool{
		"llama2": false, "llama3": false, "llama3.1": true, "llama3.2": true, "hermes3": true,
		"mistral-old": false, "mistral-v1": false, "mistral-v3": true, "mistral-nemo": true,
		"qwen2.5": true, "qwen3": true, "r1-llama": false, "r1-qwen": false,
		"qwen3-coder": true, "qwen3.5": true, "gpt-oss": true, "granite3.1": true, "granite3.3": true, "granite4": true,
		"phi3": false, "phi3.5": false, "smollm3": true,
	} {
		codec := withTemplate(t, "mistral", family(t, name))
		if codec.UsesTools() != usesTools {
			t.Errorf("%s: UsesTools is %v", name, !usesTools)
		}
		for i, chat := range golden.Chats {
			want := golden.Rendered[name][i]
			if prompt, err := codec.Render(chat, goldenTime()); prompt != want.Prompt || (err != nil) != (want.Error != "") {
				t.Errorf("%s, chat %d:\n got %q, %v\nwant %q, %s", name, i, prompt, err, want.Prompt, want.Error)
			}
		}
	}
}

func TestNoFamilyGetsTwoBOS(t *testing.T) {
	for _, name := range []string{"llama2", "llama3", "llama3.1", "mistral-v1", "mistral-v3", "r1-llama", "r1-qwen"} {
		codec := withTemplate(t, "mistral", family(t, name))
		ids, err := codec.EncodeChat([]Message{{Role: "user", Content: "hello"}})
		check(t, err)
		if bos, _ := codec.words.ID("<s>"); ids[0] != bos || slices.Contains(ids[1:], bos) {
			t.Errorf("%s: got %v", name, ids)
		}
	}
}

func TestTemplatesAreFoundInEveryPlace(t *testing.T) {
	const named = `{"chat_template": [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "chat"}]}`
	for withTools, files := range map[string]map[string]string{
		"chat":  {"chat_template.jinja": "\ufeffchat\r\n", "tokenizer_config.json": `{}`},
		"tools": {"tokenizer_config.json": named},
		"file":  {"tokenizer_config.json": named, "additional_chat_templates/tool_use.jinja": "file"},
	} {
		codec, chat := load(t, folder(t, files)), probeChat()
		if got, err := codec.Render(chat, goldenTime()); got != withTools {
			t.Errorf("%v, with tools: got %q, %v", files, got, err)
		}
		if got, err := codec.Render(Chat{Messages: chat.Messages}, goldenTime()); got != "chat" {
			t.Errorf("%v: got %q, %v", files, got, err)
		}
	}
}

func TestBadChatsAreNamed(t *testing.T) {
	codec, hello := load(t, "testdata/smollm2"), []Message{{Role: "user", Content: "hello"}}
	deep := strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000)
	for want, chat := range map[string]Chat{
		"empty":                     {},
		"tools[0]":                  {Messages: hello, Tools: []json.RawMessage{[]byte(deep)}},
		"arguments of tool_calls[1": {Messages: []Message{{Role: "assistant", ToolCalls: []ToolCall{{}, {Arguments: `{"a": 1} x`}}}}},
		`"messages" cannot`:         {Messages: hello, Variables: map[string]json.RawMessage{"messages": []byte("[]")}},
		"too large":                 {Messages: hello, Variables: map[string]json.RawMessage{"x": []byte("1e999")}},
	} {
		if _, err := codec.EncodePrompt(chat); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// In Llama 3's first files, every setting named the end of the text, and none the end of a turn.
func TestAnswersStopWhereTheTemplateEndsThem(t *testing.T) {
	assets, err := ReadAssets(folder(t, map[string]string{
		"tokenizer_config.json": `{"eos_token": "<|endoftext|>"}`,
		"chat_template.jinja":   "{% for m in messages %}<|im_start|>{{ m.content }} <|im_end|>\n{% endfor %}",
	}))
	if err != nil || !slices.Equal(assets.Stops, []int32{0, 2}) {
		t.Errorf("got %v, %v", assets.Stops, err)
	}
	assets, err = ReadAssets(folder(t, map[string]string{"chat_template.jinja": "{% for m in messages %}{{ m.content }}.{% endfor %}"}))
	if err != nil || !slices.Equal(assets.Stops, []int32{2}) {
		t.Errorf("ordinary text after an answer: got %v, %v", assets.Stops, err)
	}
}

// A GGUF file may name the end of gpt-oss's thought as a stop, and not the end of its call.
func TestAnAnswerInChannelsStopsAtACall(t *testing.T) {
	assets, err := ReadAssets(folder(t, map[string]string{
		"chat_template.jinja":    family(t, "gpt-oss"),
		"generation_config.json": `{"eos_token_id": 9000}`,
		"tokenizer_config.json": `{"added_tokens_decoder": {"9000": {"content": "<|end|>", "special": true},
			"9001": {"content": "<|call|>", "special": true}, "9002": {"content": "<|return|>", "special": true}}}`,
	}))
	if err != nil || !slices.Equal(assets.Stops, []int32{9001, 9002}) {
		t.Errorf("got %v, %v", assets.Stops, err)
	}
}
