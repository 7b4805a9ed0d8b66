package gateway

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// offlineGateway can read requests, with the tiny model's tokenizer and a family's own template. Its own knows no tools, like SmolLM2's.
func offlineGateway(t testing.TB, template string) *gateway {
	dir := t.TempDir()
	must(t, testmodel.Write(dir, 1))
	assets, err := text.ReadAssets(dir)
	must(t, err)
	if template != "" {
		source, err := os.ReadFile(filepath.Join("..", "..", "model", "text", "testdata", "families", template+".jinja"))
		must(t, err)
		assets.ChatTemplate, assets.SpecialTokens["bos_token"] = string(source), "<s>"
	}
	codec, err := text.New(assets)
	must(t, err)
	c := &client.Client{Manifest: &manifest.Manifest{Description: manifest.Description{Config: testmodel.Config()}}, Codec: codec, Stops: assets.Stops}
	c.Manifest.Config.Context = 1 << 16
	return &gateway{Client: c, dialect: func() *dialect { return findDialect(codec) }}
}

func readOffline(t *testing.T, read func(*fields) *job, options string) (*job, *httpserver.Error) {
	t.Helper()
	return parse([]byte("{"+options+"}"), read)
}

// allows reports whether the entry would let the model write a whole answer.
func allows(g *gateway, spec *grammar.Spec, answer string) bool {
	var ids []int32
	for _, b := range []byte(answer) {
		ids = append(ids, int32(b))
	}
	m, err := grammar.NewMatcher(spec, grammar.NewVocabulary(g.Codec, g.Codec.Size()), g.Stops, ids)
	return err == nil && m.Allows(g.Stops[0])
}

// readInPieces returns the words, and then each call.
func readInPieces(r *callReader, answer string, size int) string {
	var sum delta
	for ; answer != ""; answer = answer[min(size, len(answer)):] {
		sum.add(r.push(answer[:min(size, len(answer))]))
	}
	sum.add(r.flush())
	got := string(sum.text)
	for _, c := range sum.calls {
		got += fmt.Sprintf("|%s %s", c.name, c.arguments)
	}
	return got
}

const (
	twoTools = `,"tools":[
		{"type":"function","function":{"name":"weather","description":"The weather","parameters":{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}}},
		{"type":"function","function":{"name":"time","description":"The time","parameters":{"type":"object","properties":{}}}}]`
	awkward = `{"city": "}\"\\ </tool_call>[TOOL_CALLS]{"}`
)

func TestEachFamilysCallsAreEnforcedAndReadBack(t *testing.T) {
	const hermesCall = "<tool_call>\n{\"name\": \"weather\", \"arguments\": " + awkward + "}\n</tool_call>"
	const second = "\n<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>"
	const llamaCall = `{"name": "weather", "parameters": ` + awkward + `}`
	const mistralCall = `[TOOL_CALLS] [{"name": "weather", "arguments": ` + awkward + `}`
	const one, both = "|weather " + awkward, "|weather " + awkward + "|time {}"
	const required, asJSON = `,"tool_choice":"required"`, `,"response_format":{"type":"json_object"}`
	for _, c := range []struct{ template, options, answer, want string }{ // An empty want means that the answer is ruled out.
		{"qwen3", "", hermesCall + second, both},
		{"qwen3", "", "<think>a < b</think>" + hermesCall, "<think>a < b</think>" + one},
		{"qwen3", "", "No need: <tool_", "No need: <tool_"},
		{"qwen3", "", strings.Replace(hermesCall, "weather", "other", 1), ""},
		{"qwen3", "", strings.Replace(hermesCall, "city", "town", 1), strings.Replace(one, "city", "town", 1)},
		{"qwen3", required, strings.Replace(hermesCall, "city", "town", 1), ""},
		{"qwen3", required, "Words", ""},
		{"qwen3", `,"parallel_tool_calls":false`, hermesCall + second, ""},
		{"qwen3", `,"tool_choice":{"type":"function","function":{"name":"time"}}`, second[1:], "|time {}"},
		{"qwen3", `,"tool_choice":{"type":"function","function":{"name":"time"}}`, hermesCall, ""},
		{"qwen3", `,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[{"function":{"name":"time"}}]}}`, hermesCall, ""},
		{"qwen3", asJSON, hermesCall, one},
		{"qwen3", asJSON, awkward, awkward},
		{"qwen3", asJSON, "Words", ""},
		{"llama3.2", "", llamaCall, one},
		{"llama3.2", required, "<|python_tag|>" + llamaCall, one},
		{"llama3.2", "", "Like " + llamaCall, "Like " + llamaCall},
		{"llama3.2", "", `{"name": "Ada"}`, `{"name": "Ada"}`},
		{"llama3.2", "", `{"name": "time", "parameters": oops`, ""},
		{"mistral-v3", "", mistralCall + `, {"name": "time", "arguments": {}}]`, both},
		{"mistral-v3", required, mistralCall + "]", one},
		{"mistral-nemo", "", strings.Replace(mistralCall, "] [", "][", 1) + "]", one},
		{"qwen2.5", "", hermesCall, one},
		{"hermes3", "", hermesCall, one},
		{"llama3.1", "", llamaCall, one},
		{"", required, hermesCall, one},
	} {
		g := offlineGateway(t, c.template)
		j, refusal := readOffline(t, g.readChat, hello+twoTools+c.options)
		if refusal != nil {
			t.Fatalf("%s%s: %s", c.template, c.options, refusal.Message)
		}
		if native := g.dialect() != nil; native != (c.template != "") || !strings.Contains(g.Codec.Decode(j.prompts[0].ids), "The weather") {
			t.Fatalf("%s: the prompt is %s", c.template, g.Codec.Decode(j.prompts[0].ids))
		}
		if allows(g, j.question.Grammar, c.answer) != (c.want != "") {
			t.Errorf("%s%s: is %q allowed? want %v", c.template, c.options, c.answer, c.want != "")
		}
		for size := 1; size <= len(c.answer) && c.want != ""; size++ {
			if got := readInPieces(j.newCallReader(), c.answer, size); got != c.want {
				t.Fatalf("%s: %q in pieces of %d gave %q", c.template, c.answer, size, got)
			}
		}
	}
}

func TestTheSecondTurnOfACallReachesEveryTemplate(t *testing.T) {
	for _, template := range []string{"qwen2.5", "qwen3", "hermes3", "llama3", "llama3.1", "llama3.2", "mistral-v1", "mistral-v3", "mistral-nemo", "r1-qwen", ""} {
		g := offlineGateway(t, template)
		j, refusal := readOffline(t, g.readChat, `"messages":[{"role":"user","content":"Hello"},
			{"role":"assistant","tool_calls":[{"id":"call_from_another_server","type":"function","function":{"name":"weather","arguments":"{\"city\": \"Oslo\"}"}}]},
			{"role":"tool","tool_call_id":"call_from_another_server","content":"Sleet"}]`+twoTools)
		if refusal != nil {
			t.Fatalf("%s: %s", template, refusal.Message)
		}
		if prompt := g.Codec.Decode(j.prompts[0].ids); !strings.Contains(prompt, `{"city": "Oslo"}`) || !strings.Contains(prompt, "Sleet") {
			t.Errorf("%s: the prompt is %s", template, prompt)
		}
		if mayCall := j.newCallReader != nil; mayCall != g.Codec.UsesTools() {
			t.Errorf("%s: may the model call again? got %v", template, mayCall)
		}
	}
}

func FuzzCallReader(f *testing.F) {
	f.Add(hermes.spell("f", awkward), uint8(0), uint8(3))
	f.Add(`a[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]f[ARGS] {"a":{}}`, uint8(4), uint8(1))
	tools := make([]tool, 1)
	tools[0].Function.Name = "f"
	f.Fuzz(func(t *testing.T, answer string, family, size uint8) {
		d := dialects[int(family)%len(dialects)]
		whole, pieces := readInPieces(d.reader(tools, false), answer, len(answer)), readInPieces(d.reader(tools, false), answer, int(size)+1)
		if whole != pieces {
			t.Errorf("whole it is %q, and in pieces %q", whole, pieces)
		}
	})
}
