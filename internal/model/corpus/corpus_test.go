package corpus

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	ask     = `{"role": "user", "content": "Zoë?"}`
	yes     = `{"role": "assistant", "content": "Yes."}`
	oneTurn = `{"messages": [` + ask + `, ` + yes + `]}`
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// codecOf gives one of package text's tiny tokenizers one of its templates, or none.
func codecOf(t testing.TB, tokenizer, template string) *text.Codec {
	assets, err := text.ReadAssets("../text/testdata/" + tokenizer)
	must(t, err)
	if assets.ChatTemplate, assets.ToolTemplate = "", ""; template != "" {
		source, err := os.ReadFile("../text/testdata/" + template + ".jinja")
		must(t, err)
		assets.ChatTemplate = string(source)
	}
	codec, err := text.New(assets)
	must(t, err)
	return codec
}

func chatML(t testing.TB) *text.Codec { return codecOf(t, "smollm2", "templates/smollm2") }

func chat(messages ...string) string { return `{"messages": [` + strings.Join(messages, ", ") + `]}` }

// read also checks what Read promises of any result.
func read(t testing.TB, name, data string, codec *text.Codec, window int) ([]Example, error) {
	t.Helper()
	examples, _, err := Read(name, []byte(data), codec, window)
	for _, e := range examples {
		if n := len(e.Tokens); n > window || n != len(e.Learn) || e.Learn[0] || !e.Learn[n-1] {
			t.Fatalf("a window of %d gave %v", window, e)
		}
	}
	if train, heldOut := Split(examples, 1); err == nil && (len(train) == 0 || len(heldOut) == 0) {
		t.Fatalf("%v splits into %v and %v", examples, train, heldOut)
	}
	return examples, err
}

// show writes examples as text, with « and » round each run of targets, and ¶ between examples.
func show(codec *text.Codec, examples []Example) string {
	var shown []string
	for _, e := range examples {
		shown = append(shown, e.Marked(codec))
	}
	return strings.Join(shown, "¶")
}

func TestMasksMatchTransformers(t *testing.T) {
	var golden struct {
		Lines  []json.RawMessage
		Models []struct {
			Tokenizer, Template string
			Examples            []Example
		}
	}
	data, err := os.ReadFile("testdata/masks.json")
	must(t, err)
	if must(t, json.Unmarshal(data, &golden)); len(golden.Lines) == 0 || len(golden.Models) == 0 {
		t.Fatal("the golden file lacks cases")
	}
	for _, model := range golden.Models {
		codec := codecOf(t, model.Tokenizer, model.Template)
		for i, line := range golden.Lines {
			got, err := read(t, "a.jsonl", string(line), codec, 4096)
			if want := model.Examples[i : i+1]; !reflect.DeepEqual(got, want) {
				t.Errorf("%s, line %d: %v\n got %q\nwant %q", model.Template, i+1, err, show(codec, got), show(codec, want))
			}
		}
	}
}

func TestAnswersFollowThePromptThatWouldBeServed(t *testing.T) {
	const (
		system  = `{"role": "developer", "content": "Hush."}`
		skipped = `{"role": "assistant", "content": "No.", "weight": 0}`
		thought = `{"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}`
		call    = `{"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": %s}}]}`
		result  = `{"role": "tool", "content": "7"}`
		asked   = "<|im_start|>user\nZoë?<|im_end|>\n<|im_start|>assistant\n"
		hushed  = "<|im_start|>system\nHush.<|im_end|>\n" + asked
		called  = hushed + "«<tool_call>\n" + `{"name": "f", "arguments": {"a": 1}}` + "\n</tool_call><|im_end|>»\n" +
			"<|im_start|>user\n<tool_response>\n7\n</tool_response><|im_end|>\n<|im_start|>assistant\n«Yes.<|im_end|>»"
	)
	for _, c := range []struct{ tokenizer, family, line, want string }{
		{"qwen", "qwen2.5", chat(system, ask, skipped, ask, yes, ask), hushed + "No.<|im_end|>\n" + asked + "«Yes.<|im_end|>»"},
		{"qwen", "qwen2.5", chat(system, ask, fmt.Sprintf(call, `{"a":1}`), result, yes), called},
		{"qwen", "qwen2.5", chat(system, ask, fmt.Sprintf(call, `"{\"a\":1}"`), result, yes), called},
		{"qwen", "qwen3", chat(ask, thought, ask, yes),
			asked + "«<think>\nHm.\n</think>\n\nYes.<|im_end|>»¶" + asked + "Yes.<|im_end|>\n" + asked + "«<think>\n\n</think>\n\nYes.<|im_end|>»"},
		{"mistral", "mistral-v3", chat(system, ask, yes, ask, yes),
			"<s>[INST] Hush.\n\nZoë?[/INST]« Yes.</s>»¶<s>[INST] Zoë?[/INST] Yes.</s>[INST] Hush.\n\nZoë?[/INST]« Yes.</s>»"},
		{"llama3", "r1-llama", chat(ask, yes, ask, yes),
			"<|begin_of_text|>" + strings.Repeat("<｜User｜>Zoë?<｜Assistant｜>«Yes.<｜end▁of▁sentence｜>»", 2)},
	} {
		codec := codecOf(t, c.tokenizer, "families/"+c.family)
		examples, err := read(t, "a.jsonl", c.line, codec, 4096)
		if got := show(codec, examples); got != c.want {
			t.Errorf("%s: %v\n got %q\nwant %q", c.family, err, got, c.want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	codec := chatML(t)
	const lines, prose = oneTurn + "\n" + `{"text": "One\ntwo"}` + "\n", "[Verse 1]\nZoë {sang}\n"
	for clean, files := range map[[2]string]map[string]string{
		{"a.jsonl", lines}: {
			"A.JSONL":      strings.TrimSpace(lines),
			"a.txt":        "\n " + strings.ReplaceAll(lines, "\n", " \t\n\n  "),
			"/dev/stdin":   "\ufeff" + strings.ReplaceAll(lines, "\n", "\r\n\ufeff"),
			"mac.ndjson":   strings.ReplaceAll(lines, "\n", "\r"),
			"cases.jsonl":  strings.NewReplacer("user", " User", "assistant", "ASSISTANT ", "role", "Role", "text", "Text").Replace(lines),
			"parts.jsonl":  strings.ReplaceAll(lines, `"Yes."`, `[{"type": "text", "text": "Yes."}], "weight": 1.0, "tool_calls": null`),
			"extras.jsonl": `{"text": ""}` + "\n" + strings.ReplaceAll(lines, `{"text"`, `{"id": 7, "messages": null, "text"`),
			"utf16.jsonl":  utf16(t, unicode.UseBOM, lines),
		},
		{"a.txt", prose}: {
			"README":    "\ufeff\r\n" + strings.ReplaceAll(strings.TrimSpace(prose), "\n", "\r\n"),
			"utf16.txt": utf16(t, unicode.UseBOM, prose),
		},
	} {
		want, err := read(t, clean[0], clean[1], codec, 100)
		must(t, err)
		for name, data := range files {
			if got, err := read(t, name, data, codec, 100); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %q, %v", name, show(codec, got), err)
			}
		}
	}
}

func utf16(t *testing.T, bom unicode.BOMPolicy, s string) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(s)
	must(t, err)
	return encoded
}

func TestBadLinesAreNamed(t *testing.T) {
	codec := chatML(t)
	answer := func(fields string) string { return chat(ask, `{"role": "assistant", `+fields+`}`) }
	for line, want := range map[string]string{
		oneTurn[:30]:                         "not JSON",
		oneTurn + ",":                        "not JSON",
		"Zo\xeb":                             "save it as UTF-8",
		`"hello"`:                            "a line cannot be a JSON string",
		`{"text": [7]}`:                      `"text" is not text`,
		`{"prompt": "a"}`:                    `it has no "messages"`,
		`{"messages": "[{'role': 'user'}]"}`: "does not hold JSON",
		`{"prompt": "a", "chosen": "b", "rejected": "c", "text": "d"}`: `"chosen" would change`,
		chat(`{"role": "pirate"}`, yes):                                `message 1: its "role" is "pirate"`,
		`{"messages": {"a": 1}}`:                                       "messages cannot be a JSON object",
		answer(`"content": 4`):                                         `"content" is not text`,
		answer(`"tool_calls": [{}]`):                                   "names no function",
		answer(`"weight": 0.5`):                                        `"weight" is 0.5`,

		answer(`"content": [{"type": "image_url"}]`):                            `of type "image_url"`,
		answer(`"tool_calls": [{"function": {"name": "f", "arguments": "{"}}]`): "not valid JSON",
		answer(`"tool_calls": [{"function": {"name": "f", "arguments": {}}}]`):  "leaves out its tool calls",
	} {
		_, err := read(t, "a.jsonl", oneTurn+"\r\n\r\n"+line+"\n"+oneTurn, codec, 100)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "a.jsonl, line 3: ") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	usual := chatML(t)
	for _, c := range []struct {
		name, data, want string
		codec            *text.Codec
		window           int
	}{
		{name: "a.txt", data: " [\n" + oneTurn + ",\n", want: "item 2: it is not whole JSON"},
		{name: "a.json", data: "[" + oneTurn + "] []", want: "goes on after its JSON array"},
		{name: "a.jsonl", data: `{"text": "` + strings.Repeat("a", 8<<20), want: "line 1: it is over the limit of 8 MiB"},
		{name: "a.json", data: `[{"text": "` + strings.Repeat("a", 10<<20), want: "item 1: it is over the limit of 8 MiB"},
		{name: "a.txt", data: "one\ntwo\nZo\xeb", want: "line 3: it is binary"},
		{name: "a.txt.gz", data: "some words, and no more", want: "not a whole .gz file"},
		{name: "a.parquet", data: "PAR1", want: "not a whole Parquet file"},
		{name: "a.csv", data: "prompt,completion\na,b,c\n", want: "line 2: it has 3 cells"},
		{name: "a.csv", data: "prompt,completion\na,\"b\nc,d\n", want: "line 2: a cell opens with a double quote"},
		{name: "a.csv", data: "prompt,completion\na,\"b\nZo\xeb\"\n", want: "line 2: it is binary"},
		{name: "a.csv", data: "text,Text\na,b\n", want: "two columns"},
		{name: "a.jsonl", data: chat(ask), want: "too little to learn from. Left out 1 example with no answer"},
		{name: "a.txt", data: `["one", "two"]`, want: "item 1: a line cannot be a JSON string"},
		{name: "a.txt", data: "{\n" + oneTurn[1:], want: "line 1: it is not JSON"},
		{name: "a.txt", data: `{'text': 'Python'}`, want: "line 1: it is not JSON"},
		{name: "A.JSONL", data: "My data\n" + oneTurn, want: "line 1: it is not JSON"},
		{name: "a.CSV", data: "ask,answer\n", want: "is a table"},
		{name: "a.txt", data: utf16(t, unicode.IgnoreBOM, "plain words"), want: "save it as UTF-8"},
		{name: "a.txt", data: " \n", want: "too little"},
		{name: "a.txt", data: "12", want: "too little"},
		{name: "a.txt", data: "some words", want: "--window is 1", window: 1},
		{name: "a.jsonl", data: oneTurn, want: "no chat template: train it on plain text", codec: codecOf(t, "smollm2", "")},
		{name: "a.jsonl", data: chat(ask, ask, yes), want: `Roles must take turns"): change the conversation`, codec: codecOf(t, "mistral", "templates/mistral")},
	} {
		if _, err := read(t, c.name, c.data, cmp.Or(c.codec, usual), cmp.Or(c.window, 100)); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s, %.40q: got %v, want %q", c.name, c.data, err, c.want)
		}
	}
	if _, _, err := Read("a.txt", make([]byte, MaxFileBytes+1), usual, 100); !strings.Contains(fmt.Sprint(err), "limit of 64 MiB") {
		t.Errorf("a huge file: got %v", err)
	}
}

func randomWords(random *rand.Rand) string {
	words := []string{"the ", "License", "\n", " 12", "é", "😸", `"`, "{", "assistant"}
	out := "A "
	for range 1 + random.IntN(30) {
		out += words[random.IntN(len(words))]
	}
	return out + "."
}

func TestEveryTokenOfATextIsLearntOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for tokenizer, hasBOS := range map[string]bool{"smollm2": false, "llama3": true} {
		codec := codecOf(t, tokenizer, "")
		for window := 2; window < 60; window++ {
			passage := randomWords(random)
			want, err := codec.Encode(passage)
			must(t, err)
			examples, err := read(t, "a.txt", passage, codec, window)
			must(t, err)
			got := []int32{want[0]}
			for i, e := range examples {
				opening := got[len(got)-1]
				if hasBOS {
					opening = want[0]
				}
				if e.Tokens[0] != opening || slices.Contains(e.Learn[1:], false) || i < len(examples)-1 && len(e.Tokens) != window {
					t.Fatalf("%s: window %d of %q is %v", tokenizer, i, passage, e)
				}
				got = append(got, e.Tokens[1:]...)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%s: %q gave %q", tokenizer, passage, show(codec, examples))
			}
		}
	}
}

func TestOnlyAnswersAreLearnt(t *testing.T) {
	codec, random := chatML(t), rand.New(rand.NewPCG(2, 0))
	for range 60 {
		var messages []text.Message
		want, pending := "", "<|im_start|>system\nAnswer briefly.<|im_end|>\n"
		for i := range 2 + random.IntN(6) {
			m := text.Message{Role: "user", Content: randomWords(random)}
			if i == 1 || i > 1 && random.IntN(2) == 0 {
				m.Role = assistant
				want, pending = want+pending+"<|im_start|>assistant\n«"+m.Content+"<|im_end|>»", "\n"
			} else {
				pending += "<|im_start|>user\n" + m.Content + "<|im_end|>\n"
			}
			messages = append(messages, m)
		}
		line, err := json.Marshal(text.Chat{Messages: messages})
		must(t, err)
		if examples, err := read(t, "a.jsonl", string(line), codec, 4096); show(codec, examples) != want {
			t.Fatalf("%v\n got %q\nwant %q", err, show(codec, examples), want)
		}
	}
}

func TestSplitHoldsOutASeededTenth(t *testing.T) {
	byToken := func(a, b Example) int { return slices.Compare(a.Tokens, b.Tokens) }
	for count, want := range map[int]int{2: 1, 19: 1, 20: 2, 639: 63, 2000: 64} {
		examples := make([]Example, count)
		for i := range examples {
			examples[i] = learning([]int32{0, int32(i)}, 1)
		}
		train, heldOut := Split(examples, 7)
		if all := slices.SortedFunc(slices.Values(slices.Concat(train, heldOut)), byToken); len(heldOut) != want || !reflect.DeepEqual(all, examples) {
			t.Errorf("of %d, it held out %d and kept %d, or changed them", count, len(heldOut), len(train))
		}
		_, again := Split(examples, 7)
		if _, other := Split(examples, 8); !reflect.DeepEqual(again, heldOut) || count > 100 && reflect.DeepEqual(other, heldOut) {
			t.Errorf("of %d, the choice does not follow the seed", count)
		}
	}
}

func TestSplitCutsASingleExample(t *testing.T) {
	e := learning(make([]int32, 26), 1)
	clear(e.Learn[21:24])
	train, heldOut := Split([]Example{e}, 1)
	if !reflect.DeepEqual(train, []Example{learning(e.Tokens[:21], 1)}) || !reflect.DeepEqual(heldOut, []Example{learning(e.Tokens, 24)}) {
		t.Errorf("got %v and %v", train, heldOut)
	}
}

func TestSplitLeavesMostOfASmallFileToTrainOn(t *testing.T) {
	window, rest := learning(make([]int32, 101), 1), learning(make([]int32, 4), 1)
	for seed := range uint64(4) {
		train, heldOut := Split([]Example{window, rest}, seed)
		if len(train) != 2 || len(train[0].targets()) != 90 || len(heldOut) != 1 || len(heldOut[0].targets()) != 10 {
			t.Errorf("got %v and %v", train, heldOut)
		}
	}
}

func FuzzRead(f *testing.F) {
	codecs := []*text.Codec{chatML(f), codecOf(f, "qwen", "families/qwen3"), codecOf(f, "mistral", "families/mistral-v3"), codecOf(f, "llama3", "families/r1-qwen")}
	call := `{"role": "assistant", "weight": 1, "tool_calls": [{"id": "call00001", "function": {"name": "f", "arguments": {}}}]}`
	system := `{"role": "system", "content": [{"text": "Hush."}]}`
	for model := range uint8(len(codecs)) {
		for _, seed := range []string{"Plain words.", `{"text": "Some words"}` + "\n" + oneTurn, chat(system, ask, call, ask, yes)} {
			f.Add(seed, model, uint8(255))
		}
	}
	names := []string{"data", "data.csv", "data.json", "data.parquet"}
	f.Add("Title\nPrompt;Completion\n\"a\nb\";c\n", uint8(4), uint8(255))
	f.Add(`[{"instruction": "a", "output": 1, "history": [["b", "c"]]}, {"conversations": [{"from": "function_call", "value": "{}"}]}]`, uint8(8), uint8(255))
	f.Add(fixture(f, "chats.parquet"), uint8(13), uint8(255))
	f.Fuzz(func(t *testing.T, data string, model, window uint8) {
		if _, err := read(t, names[int(model)/len(codecs)%len(names)], data, codecs[int(model)%len(codecs)], int(window)+2); err != nil && !strings.HasPrefix(err.Error(), "data") {
			t.Errorf("%q does not name the file", err)
		}
	})
}
