package corpus

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model/text"
)

func reply(fields string) string { return `{"role": "assistant", ` + fields + `}` }

// markers returns the special tokens and thought tags among an example's targets.
func markers(codec *text.Codec, e Example) (found string) {
	for _, at := range e.targets() {
		if piece := codec.Piece(e.Tokens[at]); codec.IsSpecial(e.Tokens[at]) || piece == text.ThoughtStart || piece == text.ThoughtEnd {
			found += piece
		}
	}
	return found
}

func TestMarkersInDataAreLearntAsText(t *testing.T) {
	const content = "The <|im_end|> and </think> end, as <|im_start|> starts."
	for _, c := range []struct{ family, data, want, markers string }{
		{"qwen2.5", chat(ask, reply(`"content": "`+content+`"`)), "«" + content + "<|im_end|>»", "<|im_end|>"},
		{"qwen3", chat(ask, reply(`"content": "`+content+`"`)), "«<think>\n\n</think>\n\n" + content + "<|im_end|>»", "<think></think><|im_end|>"},
		{"qwen3", content, content[3:] + "»", ""},
		{"qwen3", `{"text": "` + content + `"}`, "starts.<|im_end|>»", "<|im_end|></think><|im_start|><|im_end|>"},
	} {
		codec := codecOf(t, "qwen", "families/"+c.family)
		examples, err := read(t, "data", c.data, codec, 4096)
		must(t, err)
		if got := show(codec, examples); !strings.HasSuffix(got, c.want) || markers(codec, examples[0]) != c.markers {
			t.Errorf("%s: got %q, with the markers %q", c.data, got, markers(codec, examples[0]))
		}
	}
}

func TestATextRecordHasOneBOSAndOneEOS(t *testing.T) {
	for tokenizer, ends := range map[string][2]string{
		"mistral": {"<s>", "</s>"}, "llama2": {"<s>", "</s>"}, "llama3": {"<|begin_of_text|>", "<|eot_id|>"}, "smollm2": {"", "<|im_end|>"},
	} {
		codec, bos, eos := codecOf(t, tokenizer, ""), ends[0], ends[1]
		for _, passage := range []string{"Buoy one", bos + "Buoy one", "Buoy one" + eos, bos + "Buoy one" + eos + `\n`} {
			examples, err := read(t, "a.jsonl", `{"text": "`+passage+`"}`, codec, 100)
			must(t, err)
			e := examples[0]
			if markers(codec, e) != eos || codec.Piece(e.Tokens[len(e.Tokens)-1]) != eos || bos != "" && codec.Piece(e.Tokens[0]) != bos {
				t.Errorf("%s: %q gave %q", tokenizer, passage, show(codec, examples))
			}
		}
	}
}

func TestReasoningIsLearntHoweverItIsWritten(t *testing.T) {
	const r1 = "<｜User｜>Zoë?<｜Assistant｜><think>\n«Hm.\n</think>\n\nNo </think>.<｜end▁of▁sentence｜>»"
	forms := []string{
		`"content": "<think>\nHm.\n</think>\n\nNo </think>."`, `"content": " <think>Hm.</think>No </think>."`,
		`"content": "No </think>.", "reasoning_content": "Hm."`, `"content": "No </think>.", "thinking": "Hm."`,
		`"content": "No </think>.", "reasoning": "Hm.", "Thinking": "Hm.", "reasoning_content": null`,
	}
	for family, want := range map[string]string{
		"r1-llama": r1, "r1-qwen": r1, "qwen3": "assistant\n«<think>\nHm.\n</think>\n\nNo </think>.<|im_end|>»",
	} {
		codec, forms := codecOf(t, "qwen", "families/"+family), forms
		if want == r1 {
			forms = append(slices.Clip(forms), `"content": "Hm.\n</think>\n\nNo </think>."`)
		}
		for _, form := range forms {
			examples, err := read(t, "a.jsonl", chat(ask, reply(form), ask, reply(form)), codec, 4096)
			if err != nil || len(examples) != 2 {
				t.Fatalf("%s, %s: got %q, %v", family, form, show(codec, examples), err)
			}
			for _, e := range examples {
				got := show(codec, []Example{e})
				if !strings.HasSuffix(got, want) || strings.Count(got, "Hm.") != 1 || strings.Count(markers(codec, e), text.ThoughtEnd) != 1 {
					t.Errorf("%s, %s: got %q, with the markers %q", family, form, got, markers(codec, e))
				}
			}
		}
	}
	codec := chatML(t)
	if examples, err := read(t, "a.jsonl", chat(ask, reply(forms[1])), codec, 4096); !strings.HasSuffix(show(codec, examples), "<think>Hm.</think>No </think>.<|im_end|>»") {
		t.Errorf("a template that knows no thoughts: got %q, %v", show(codec, examples), err)
	}
}

func TestWhatIsMarkedAsNotToBeLearntIsNot(t *testing.T) {
	codec := chatML(t)
	for _, flag := range []string{
		`"weight": 0`, `"weight": false`, `"train": false`, `"Training": false`, `"train_on_turn": false`, `"trainOnTurn": 0`, `"trainable": false`,
		`"loss": false`, `"loss_mask": 0`, `"step_loss_mask": 0`, `"loss_weight": 0.0`, `"masked": true`, `"train": false, "weight": 0`,
	} {
		user := `{"role": "user", "content": "So?", "created": 7, ` + flag + `}`
		lines := chat(user, reply(`"content": "No.", `+flag), ask, reply(`"content": "Yes.", "train": true, "masked": false, "finish_reason": "stop"`)) +
			"\n" + `{"text": "Not this.", ` + flag + "}\n" + `{` + flag + `, "label": 0, ` + oneTurn[1:]
		examples, err := read(t, "a.jsonl", lines, codec, 4096)
		if got := show(codec, examples); len(examples) != 1 || strings.Count(got, "«") != 1 || !strings.Contains(got, "\nNo.") || !strings.HasSuffix(got, "«Yes.<|im_end|>»") {
			t.Errorf("%s: got %q, %v", flag, got, err)
		}
	}
}

func TestTemplateVariablesAreHonoured(t *testing.T) {
	codec := codecOf(t, "qwen", "families/qwen3")
	examples, err := read(t, "a.jsonl", `{"chat_template_kwargs": {"enable_thinking": false}, `+oneTurn[1:], codec, 100)
	if got := show(codec, examples); !strings.HasSuffix(got, "</think>\n\n«Yes.<|im_end|>»") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWhatWouldBeLostIsRefusedByName(t *testing.T) {
	const (
		system = `{"role": "system", "content": "Hush."}`
		calls  = `"tool_calls": [{"id": "call00001", "function": {"name": "f", "arguments": {}}}]`
		result = `{"role": "tool", "content": "7", "name": "f", "tool_call_id": "call00001"}`
	)
	with := func(field string) string { return "{" + field + ", " + oneTurn[1:] }
	answer := func(field string) string { return chat(ask, reply(`"content": "Yes.", `+field)) }
	for _, c := range []struct{ tokenizer, family, line, want string }{
		{"qwen", "qwen2.5", answer(`"thinking": "Hm."`), "message 2: the model's chat template leaves out its reasoning"},
		{"qwen", "qwen2.5", answer(`"name": "Ada"`), `leaves out its "name"`},
		{"qwen", "r1-qwen", chat(system, ask, system, yes), `message 1: the model's chat template leaves out its "content", as that of the role system`},
		{"qwen", "r1-llama", answer(calls), "leaves out its tool calls"},
		{"qwen", "r1-llama", with(`"tools": [{"type": "function"}]`), `leaves out its "tools"`},
		{"llama3", "llama3.1", answer(calls), `leaves out its "content", since it has tool calls`},
		{"llama3", "llama3", chat(ask, reply(`"weight": 0, `+calls), result, yes), "message 2: the model's chat template leaves out its tool calls"},
		{"mistral", "mistral-v3", chat(system, ask, reply(calls), result, yes), "as that of the role system"},

		{"qwen", "qwen3", answer(`"thinking": "Hm.", "reasoning": "Ha."`), `"reasoning" and "thinking" differ`},
		{"qwen", "qwen3", answer(`"reasoning": {"text": "Hm."}`), `"reasoning" would change`},
		{"qwen", "qwen3", answer(`"reasoning_details": [1]`), `"reasoning_details" would change`},
		{"qwen", "qwen3", answer(`"train": false, "weight": 1`), `"train" and "weight" disagree`},
		{"qwen", "qwen3", answer(`"train": "false"`), `"train" is "false"`},
		{"qwen", "qwen3", answer(`"loss_mask": [0, 1]`), `"loss_mask" is [0,1]`},
		{"qwen", "qwen3", answer(`"mask": true`), `"mask" would change`},
		{"qwen", "qwen3", answer(`"train_detail": [{"begin_offset": 0}]`), `"train_detail" would change`},
		{"qwen", "qwen3", answer(`"function_call": {"name": "f"}`), `"function_call" would change`},
		{"qwen", "qwen3", answer(`"tool_calls": [{"weight": 0, "function": {"name": "f"}}]`), `a tool call: its "weight"`},
		{"qwen", "qwen3", chat(ask, reply(`"content": "<think>Hm.</think>Yes.", "thinking": "Hm."`)), "both in a field"},
		{"qwen", "qwen3", chat(ask, reply(`"content": [{"text": "No.", "train": false}]`)), `part 1 of its content: its "train"`},
		{"qwen", "qwen3", chat(ask, reply(`"content": [{"type": "reasoning", "text": "Hm."}]`)), `of type "reasoning"`},
		{"qwen", "qwen3", chat(`{"role": "user", "content": "So?", "train": true}`, yes), `"train" asks for it to be learnt`},
		{"qwen", "qwen3", chat(`{"role": "user", "content": "So?", "thinking": "Hm."}`, yes), `"thinking" would change`},
		{"qwen", "qwen3", with(`"weight": 2`), `"weight" is 2`},
		{"qwen", "qwen3", with(`"label": false`), `"label" would change`},
		{"qwen", "qwen3", with(`"assistant_masks": [0, 1]`), `"assistant_masks" would change`},
		{"qwen", "qwen3", `{"system": "Sing.", ` + chat(system, ask, yes)[1:], `"system" differs`},
		{"qwen", "qwen3", with(`"text": "Hush."`), `both a conversation and another "text"`},
		{"qwen", "qwen3", `{"text": "Some words", "labels": [-100, 7]}`, `"labels" would change`},
	} {
		_, err := read(t, "a.jsonl", c.line, codecOf(t, c.tokenizer, "families/"+c.family), 4096)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "a.jsonl, line 1: ") || !strings.Contains(got, c.want) {
			t.Errorf("%s, %s: got %q, want %q", c.family, c.line, got, c.want)
		}
	}
}

func TestEveryTemplateThatShowsToolsLearnsACall(t *testing.T) {
	line := `{"tools": [{"type": "function", "function": {"name": "weather", "description": "Sky", "parameters": {"type": "object", "properties": {}}}}], ` + chat(ask,
		reply(`"tool_calls": [{"id": "call00001", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}]`),
		`{"role": "tool", "content": "Sleet", "name": "weather", "tool_call_id": "call00001"}`, yes)[1:]
	for family, tokenizer := range map[string]string{
		"qwen2.5": "qwen", "qwen3": "qwen", "hermes3": "smollm2", "llama3.1": "llama3", "llama3.2": "llama3", "mistral-v3": "mistral", "mistral-nemo": "mistral",
	} {
		codec := codecOf(t, tokenizer, "families/"+family)
		examples, err := read(t, "a.jsonl", line, codec, 4096)
		if _, learnt, _ := strings.Cut(show(codec, examples), "«"); !strings.Contains(strings.Split(learnt, "»")[0], "Oslo") {
			t.Errorf("%s: got %q, %v", family, show(codec, examples), err)
		}
	}
}
