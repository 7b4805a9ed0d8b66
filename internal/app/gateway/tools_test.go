package gateway

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/model/text/origin"
	"github.com/gimbal/gimbal/internal/model/text/tokenizer"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// phi4 has the form of Phi-4-mini's template.
const phi4 = `{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% if m.tools %}<|tool|>{{ m.tools }}<|/tool|>{% endif %}<|end|>{% endfor %}<|assistant|>`

func templateOf(t testing.TB, family string) string {
	if family == "phi4" {
		return phi4
	}
	source, err := os.ReadFile(filepath.Join("..", "..", "model", "text", "testdata", "families", family+".jinja"))
	must(t, err)
	return string(source)
}

// markersOf has the added tokens that bear on answers, by the start of a family's name.
var markersOf = map[string]string{
	"qwen": "<think> </think> <tool_call> </tool_call>", "smollm3": "<think> </think> <tool_call> </tool_call>", "r1": "<think> </think>",
	"granite3": "<|tool_call|>", "granite4": "<tool_call> </tool_call>", "phi4": "<|tool_call|> <|/tool_call|>", "llama3": "<|python_tag|>", "mistral": "[TOOL_CALLS]",
	"gpt-oss": "<|start|> <|end|> <|channel|> <|message|> <|constrain|> <|call|>",
}

var tinyAssets = sync.OnceValues(func() (text.Assets, error) {
	dir, err := os.MkdirTemp("", "tiny")
	if err == nil {
		err = testmodel.Write(dir, 1)
	}
	if err != nil {
		return text.Assets{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	return text.ReadAssets(dir)
})

// offlineGateway can read requests, with the tiny model's tokenizer and a family's own template and markers. Its own knows no tools, like SmolLM2's.
func offlineGateway(t testing.TB, family string) *gateway {
	assets, err := tinyAssets()
	must(t, err)
	if family != "" {
		assets.ChatTemplate, assets.SpecialTokens = templateOf(t, family), map[string]string{"bos_token": "<s>", "eos_token": "<|im_end|>"}
	}
	config := testmodel.Config()
	for prefix, markers := range markersOf {
		for marker := range strings.FieldsSeq(markers) {
			if strings.HasPrefix(family, prefix) {
				assets.AddedTokens = append(assets.AddedTokens, tokenizer.AddedToken{ID: int32(config.Vocab), Content: marker, Special: strings.Contains(marker, "|")})
				config.Vocab++
			}
		}
	}
	codec, err := text.New(assets)
	must(t, err)
	config.Context = 1 << 16
	c := &client.Client{Manifest: &manifest.Manifest{Description: manifest.Description{Config: config}}, Codec: codec, Stops: assets.Stops}
	return &gateway{Client: c, memory: newMemory(memoryBytes), habits: sync.OnceValue(func() habits { return findHabits(codec) })}
}

func (g *gateway) responses(f *fields) *job { return g.readResponse(f, false) }
func (g *gateway) messages(f *fields) *job  { return g.readMessagesRequest(f, false) }

func readOffline(t *testing.T, read func(*fields) *job, options string) (*job, *httpserver.Error) {
	t.Helper()
	return parse([]byte("{"+options+"}"), read)
}

func mustRead(t *testing.T, read func(*fields) *job, options string) *job {
	t.Helper()
	j, refusal := readOffline(t, read, options)
	if refusal != nil {
		t.Fatalf("%s: %s", options, refusal.Message)
	}
	return j
}

// promptOf shows the markers' own tokens in ‹ and ›.
func promptOf(t *testing.T, g *gateway, read func(*fields) *job, options string) (prompt string) {
	t.Helper()
	for _, id := range mustRead(t, read, options).prompts[0].ids {
		if id > testmodel.EndOfTurn {
			prompt += "‹" + g.Codec.Piece(id) + "›"
		} else {
			prompt += g.Codec.Piece(id)
		}
	}
	return prompt
}

// play has the model write an answer, in which what is between « and » is spelt in plain tokens. It returns (the reasoning), the words
// and each |call, or nothing if the entry would rule the answer out.
func play(t *testing.T, g *gateway, j *job, answer string) string {
	var mixed origin.Builder
	for part := range strings.SplitSeq(answer, "»") {
		own, spelt, _ := strings.Cut(part, "«")
		mixed.Add(origin.Concat(origin.Own(own), origin.Given(spelt)))
	}
	ids, err := g.Codec.EncodeLayout(mixed.Text())
	must(t, err)
	q := j.question
	if q.Prompt = j.prompts[0].ids; q.Grammar != nil {
		var sent grammar.Spec
		must(t, json.Unmarshal(marshal(q.Grammar), &sent))
		answered := append(q.Prompt[len(q.Prompt)-q.Answered:], ids...)
		if m, err := grammar.NewMatcher(&sent, grammar.NewVocabulary(g.Codec, g.Codec.Size()), g.Stops, answered); err != nil || !m.Allows(g.Stops[0]) {
			return ""
		}
	}
	reading, calls, sum := client.NewReading(g.Codec, q), &callReader{onlyWords: true}, delta{}
	if j.newCallReader != nil {
		calls = j.newCallReader()
	}
	take := func(piece client.Piece) {
		sum.add(delta{reasoning: []byte(piece.Reasoning)})
		sum.add(calls.push(piece.Text))
	}
	for _, id := range ids {
		if take(reading.Push(id)); reading.Stop != "" {
			return describeSum(sum)
		}
	}
	take(reading.Flush())
	if sum.add(calls.flush()); calls.madeCalls() != (sum.calls != nil) {
		t.Errorf("%q ends within a call", answer)
	}
	return describeSum(sum)
}

func describeSum(sum delta) (got string) {
	if got = string(sum.text); len(sum.reasoning) > 0 {
		got = "(" + string(sum.reasoning) + ")" + got
	}
	for _, c := range sum.calls {
		got += fmt.Sprintf("|%s %s", c.name, c.arguments)
	}
	return got
}

const (
	twoTools = `,"tools":[
		{"type":"function","function":{"name":"weather","description":"The weather","parameters":{"type":"object","properties":{
			"city":{"type":"string"},"days":{"type":"integer","maximum":7},"hot":{"type":["boolean","null"]},"zip":{"anyOf":[{"type":"string"},{"type":"null"}]}},"required":["city"]}}},
		{"type":"function","function":{"name":"time","description":"The time","parameters":{"type":"object","properties":{}}}}]`
	awkward = `{"city": "}\"\\ </tool_call>[TOOL_CALLS]{"}`
	spelt   = "«" + awkward + "»"

	required, asJSON = twoTools + `,"tool_choice":"required"`, `,"response_format":{"type":"json_object"}`
)

func TestEachFamilysAnswersAreEnforcedAndReadBack(t *testing.T) {
	const hermesCall = "<tool_call>\n{\"name\": \"weather\", \"arguments\": " + spelt + "}\n</tool_call>"
	const second = "\n<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>"
	const llamaCall = `{"name": "weather", "parameters": ` + spelt + `}`
	const listed = `[{"name": "weather", "arguments": ` + spelt + `}`
	const one, both = "|weather " + awkward, "|weather " + awkward + "|time {}"
	const thought = "<think>\nIs a < b?\n</think>\n\n"

	xml := func(name string, pairs ...string) string {
		call := "<tool_call>\n<function=" + name + ">\n"
		for i := 0; i < len(pairs); i += 2 {
			call += "<parameter=" + pairs[i] + ">\n" + pairs[i+1] + "\n</parameter>\n"
		}
		return call + "</function>\n</tool_call>"
	}
	typed := xml("weather", "city", "1\n\"é\\«</tool_call>»\n", "days", "2", "hot", "True", "zip", "1234")
	const typedJSON = `|weather {"city": "1\n\"é\\</tool_call>\n", "days": 2, "hot": true, "zip": "1234"}`

	const analysis, next = "<|channel|>analysis<|message|>Hm.", "<|end|><|start|>assistant"
	const final, harmonyCall = "<|channel|>final<|message|>", "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>" + spelt

	gateways := map[string]*gateway{}
	for _, c := range []struct{ family, options, answer, want string }{ // An empty want means that the answer is ruled out.
		{"qwen3", twoTools, hermesCall + second, both},
		{"qwen3", twoTools, thought + "Wait.\n" + hermesCall, "(Is a < b?)Wait." + one},
		{"qwen3", twoTools, "No need: <tool_ \n", "No need: <tool_ \n"},
		{"qwen3", twoTools, "Write «<tool_call>\n{\"name\": \"time\", \"arguments\": {}}»", "Write <tool_call>\n{\"name\": \"time\", \"arguments\": {}}"},
		{"qwen3", twoTools, "A «<tool_call>» starts one.", "A <tool_call> starts one."},
		{"qwen3", required, "«<tool_call>»" + strings.TrimPrefix(hermesCall, "<tool_call>"), ""},
		{"qwen3", twoTools, strings.Replace(hermesCall, "weather", "other", 1), ""},
		{"qwen3", twoTools, strings.Replace(hermesCall, "city", "town", 1), strings.Replace(one, "city", "town", 1)},
		{"qwen3", required, strings.Replace(hermesCall, "city", "town", 1), ""},
		{"qwen3", required, "Words", ""},
		{"qwen3", required, thought + hermesCall, "(Is a < b?)" + one},
		{"qwen3", required, "<think>Never closed", ""},
		{"qwen3", twoTools + `,"parallel_tool_calls":false`, hermesCall + second, ""},
		{"qwen3", twoTools + `,"tool_choice":{"type":"function","function":{"name":"time"}}`, second[1:], "|time {}"},
		{"qwen3", twoTools + `,"tool_choice":{"type":"function","function":{"name":"time"}}`, hermesCall, ""},
		{"qwen3", twoTools + `,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[{"function":{"name":"time"}}]}}`, hermesCall, ""},
		{"qwen3", twoTools + asJSON, hermesCall, one},
		{"qwen3", twoTools + asJSON, spelt, awkward},
		{"qwen3", twoTools + asJSON, "Words", ""},
		{"qwen3", asJSON, thought + "{}", "(Is a < b?){}"},
		{"qwen3", asJSON + `,"reasoning_effort":"none"`, thought + "{}", ""},
		{"qwen3", "", "<think>a «</think>» b</think> c «</think>»", "(a </think> b)c </think>"},
		{"qwen3", "", "«<think>» opens one", "<think> opens one"},
		{"qwen3", "", "<think>Cut short", "(Cut short)"},
		{"qwen3", `,"stop":"b"`, thought + "abc", "(Is a < b?)a"},
		{"qwen3", `,"stop":"b","include_stop_str_in_output":true`, "abc", "ab"},
		{"qwen3", `,"thinking_token_budget":3`, "<think>ab</think>c", "(ab)c"},
		{"qwen3", `,"thinking_token_budget":3`, "<think>abc</think>d", ""},
		{"qwen3", `,"guided_choice":["yes","no"]`, thought + "no", "(Is a < b?)no"},
		{"qwen3", `,"structured_outputs":{"choice":["yes","no"]}`, "maybe", ""},
		{"qwen2.5", twoTools, hermesCall, one},
		{"smollm3", required, thought + hermesCall + second, "(Is a < b?)" + both},
		{"granite4", twoTools, hermesCall, one},
		{"hermes3", strings.Replace(twoTools, `["boolean","null"]`, `["boolean","string"]`, 1), hermesCall, one},
		{"r1-llama", "", "Hm.\n</think>\n\nYes.", "(Hm.)Yes."},
		{"r1-llama", asJSON, "{}", ""},
		{"r1-llama", asJSON + `,"reasoning_effort":"none"`, "{}", "{}"},
		{"", "", " <think>Tuned to.</think>Yes.", "(Tuned to.)Yes."},
		{"", "", " <thin", " <thin"},
		{"", required, hermesCall, one},
		{"phi3.5", required, hermesCall, one},

		{"qwen3-coder", twoTools, "Wait.\n\n" + typed + "\n" + xml("time"), "Wait." + typedJSON + "|time {}"},
		{"qwen3-coder", twoTools, xml("weather", "zip", "None", "days", "soon", "more", "[1]"), `|weather {"zip": null, "days": "soon", "more": [1]}`},
		{"qwen3-coder", required, typed, typedJSON},
		{"qwen3-coder", required, xml("weather", "days", "2"), ""},
		{"qwen3-coder", required, xml("weather", "city", "a", "days", "8"), ""},
		{"qwen3-coder", required, hermesCall, ""},
		{"qwen3-coder", twoTools, "<tool_call>\n<function=weather>\n<parameter=city>\nOs", ""},
		{"qwen3.5", required, "Hm.\n</think>\n\n" + typed, "(Hm.)" + typedJSON},
		{"qwen3.5", required, typed, ""},
		{"qwen3.5", required + `,"reasoning_effort":"none"`, typed, typedJSON},

		{"gpt-oss", "", analysis + next + final + "Yes.", "(Hm.)Yes."},
		{"gpt-oss", "", analysis + "<|end|><|start|>", "(Hm.)"},
		{"gpt-oss", twoTools, analysis + next + harmonyCall, "(Hm.)" + one},
		{"gpt-oss", twoTools, analysis + next + "<|channel|>commentary<|message|>Wait." + next + harmonyCall, "(Hm.)Wait." + one},
		{"gpt-oss", twoTools, final + "«" + strings.TrimSuffix(harmonyCall, spelt) + "»{}", strings.TrimSuffix(harmonyCall, spelt) + "{}"},
		{"gpt-oss", required, " to=functions.time<|channel|>commentary json<|message|>{}", "|time {}"},
		{"gpt-oss", required, analysis + next + " to=functions.time<|channel|>commentary json<|message|>{}", "(Hm.)|time {}"},
		{"gpt-oss", required, analysis + next + final + "No.", ""},
		{"gpt-oss", asJSON, analysis + next + final + "{}", "(Hm.){}"},
		{"gpt-oss", asJSON, "{}", ""},
		{"gpt-oss", `,"reasoning_effort":"none"`, analysis + next + final + "Yes.", ""},

		{"granite3.1", twoTools, `<tool_call>[{"arguments": ` + spelt + `, "name": "weather"}, {"arguments": {}, "name": "time"}]`, both},
		{"granite3.1", required, `<tool_call>[{"arguments": {}, "name": "weather"}]`, ""},
		{"granite3.1", twoTools, "A <tool_call> starts one.", "A <tool_call> starts one."},
		{"granite3.3", required, "<|tool_call|>" + listed + "]", one},
		{"granite3.3", twoTools, "«<|tool_call|>»[]", "<|tool_call|>[]"},
		{"phi4", twoTools, "<|tool_call|>" + listed + `, {"name": "time", "arguments": {}}]<|/tool_call|>`, both},

		{"llama3.1", twoTools, llamaCall, one},
		{"llama3.2", required, "<|python_tag|>" + llamaCall, one},
		{"llama3.2", twoTools, `Like {"name": "time", "parameters": {}}`, `Like {"name": "time", "parameters": {}}`},
		{"llama3.2", twoTools, `{"name": "Ada"}`, `{"name": "Ada"}`},
		{"llama3.2", twoTools, `{"name": "time", "parameters": oops`, ""},
		{"mistral-v3", twoTools, "[TOOL_CALLS] " + listed + `, {"name": "time", "arguments": {}}]`, both},
		{"mistral-v3", required, "[TOOL_CALLS] " + listed + "]", one},
		{"mistral-nemo", twoTools, "[TOOL_CALLS]" + listed + "]", one},
	} {
		if gateways[c.family] == nil {
			gateways[c.family] = offlineGateway(t, c.family)
		}
		g := gateways[c.family]
		if got := play(t, g, mustRead(t, g.readChat, hello+c.options), c.answer); got != c.want {
			t.Errorf("%s%s:\n%q gave %q, want %q", c.family, strings.TrimPrefix(c.options, twoTools), c.answer, got, c.want)
		}
	}
}

// The history is a coding agent's: several system messages and user messages in a row, two calls at once, and one cut short.
func TestEveryTemplateShowsAllOfAHistory(t *testing.T) {
	const history = `"messages":[{"role":"developer","content":"Rule1"},{"role":"developer","content":"Rule2"},{"role":"user","content":"Place1"},{"role":"user","content":"Task1"},
		{"role":"assistant","content":"Wait.","reasoning_content":"Hm.","tool_calls":[
			{"id":"call_from_another_server","type":"function","function":{"name":"weather","arguments":"{\"city\": \"Oslo\"}"}},
			{"id":"b","type":"function","function":{"name":"weather","arguments":"{\"city\": \"<tool_call>Rom"}}]},
		{"role":"tool","tool_call_id":"call_from_another_server","content":"Sleet"},{"role":"tool","tool_call_id":"b","content":"Error1"},
		{"role":"system","content":"Rule3"},{"role":"user","content":"Task2"}],
		"tools":[{"type":"function","function":{"name":"weather","description":"The weather","parameters":{"type":"object","properties":{"city":{"type":"string","description":"Where"}}}}}]`
	const jsonCall = `{"name": "weather", "arguments": {"city": "Oslo"}`
	for _, c := range []struct{ families, dialect, call string }{
		{"qwen2.5 qwen3 granite4 smollm3", "hermes", "‹<tool_call>›\n" + jsonCall + "}\n‹</tool_call>›"},
		{"hermes3", "hermes", "<tool_call>\n" + jsonCall},
		{"qwen3-coder qwen3.5", "qwen-xml", "‹<tool_call>›\n<function=weather>\n<parameter=city>\nOslo\n"},
		{"gpt-oss", "harmony", `to=functions.weather‹<|channel|>›commentary json‹<|message|>›{"city": "Oslo"}‹<|call|>›`},
		{"granite3.1", "granite", `<tool_call>[{"arguments": {"city": "Oslo"}, "name": "weather"}, {`},
		{"granite3.3", "granite", `‹<|tool_call|>›[{`},
		{"phi4", "phi4", "‹<|tool_call|>›[" + jsonCall},
		{"llama3.1 llama3.2", "llama3", `{"name": "weather", "parameters": {"city": "Oslo"}}`},
		{"mistral-v3 mistral-nemo", "mistral", "[" + jsonCall},
		{"llama2 llama3 mistral-old mistral-v1 r1-qwen phi3 phi3.5", "generic", "<tool_call>\n" + jsonCall},
	} {
		for family := range strings.FieldsSeq(c.families) {
			g := offlineGateway(t, family)
			prompt := promptOf(t, g, g.readChat, history)
			for _, want := range []string{c.call, "Rule1", "Rule2", "Rule3", "Place1", "Task1", "Task2", "Sleet", "<tool_call>Rom", "Error1", "The weather"} {
				if !strings.Contains(prompt, want) {
					t.Errorf("%s lacks %q: %s", family, want, prompt)
				}
			}
			if got := mustRead(t, g.readChat, history).toolFormat; got != c.dialect {
				t.Errorf("%s speaks %s", family, got)
			}
		}
	}
}

func TestAnUntrainedModelAnswersAResultInWords(t *testing.T) {
	for family, mayCall := range map[string]bool{"": false, "phi4": true, "qwen3": true} {
		g := offlineGateway(t, family)
		j := mustRead(t, g.readChat, `"messages":[{"role":"user","content":"Hello"},
			{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"time"}}]},{"role":"tool","tool_call_id":"a","content":"Noon"}]`+twoTools)
		if (j.newCallReader != nil) != mayCall {
			t.Errorf("%s: may the model call again? want %v", family, mayCall)
		}
	}
}

func TestArgumentsThatWereCutShortAreClosed(t *testing.T) {
	for cut, want := range map[string]string{
		`{"text": "buy mi`: `{"text": "buy mi"}`, `{"a": [1, {"b": tr`: `{"a": [1, {}]}`, `{"a": 1, "b`: `{"a": 1}`, `{"a": "\`: `{}`,
		"": "{}", `[1]`: `{"arguments": "[1]"}`, `{'a': 1}`: `{"arguments": "{'a': 1}"}`,
	} {
		if got := asObject(cut); got != want {
			t.Errorf("%s became %s, want %s", cut, got, want)
		}
	}
}

func FuzzAsObject(f *testing.F) {
	f.Add(awkward)
	f.Add(`{"a": [1e999, "\u00`)
	f.Fuzz(func(t *testing.T, arguments string) {
		if got := asObject(arguments); !json.Valid([]byte(got)) || got[0] != '{' {
			t.Errorf("got %s", got)
		}
	})
}

func FuzzCallReader(f *testing.F) {
	f.Add("<tool_call>\n<function=f>\n<parameter=a>\né\n</parameter>\n<parameter=b>\n[1]\n</parameter>\n</function>", uint8(0), uint8(0))
	f.Add("a \n"+generic.spell(call{name: "f", arguments: awkward}).String(), uint8(1), uint8(3))
	f.Add(`a[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]f[ARGS] {"a":{}}`, uint8(5), uint8(1))
	f.Add(granite.spell(call{name: "f", arguments: awkward}).String(), uint8(6), uint8(2))
	tools := []tool{{Function: function{Name: "f", Parameters: []byte(`{"properties":{"a":{"$ref":"#/$defs/A"}},"$defs":{"A":{"type":"string","anyOf":[{"$ref":"#/$defs/A"}]}}}`)}}}
	f.Fuzz(func(t *testing.T, answer string, family, size uint8) {
		read := func(size int) string {
			r, sum := dialects[int(family)%len(dialects)].reader(tools, false, text.Unflag), delta{}
			for rest := text.Unflag(answer); rest != ""; rest = rest[min(size, len(rest)):] {
				sum.add(r.push(rest[:min(size, len(rest))]))
			}
			sum.add(r.flush())
			return describeSum(sum)
		}
		if whole, pieces := read(len(answer)), read(int(size)+1); whole != pieces {
			t.Errorf("whole it is %q, and in pieces %q", whole, pieces)
		}
	})
}
