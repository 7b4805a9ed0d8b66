package gateway

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/model"
)

func TestTheThreeAPIsMakeOnePrompt(t *testing.T) {
	const schema = `{"type":"object","properties":{"city":{"type":"string"}}}`
	for _, family := range []string{"qwen3", "qwen3.5", "gpt-oss", ""} {
		g := offlineGateway(t, family)
		want := mustRead(t, g.readChat, `"reasoning_effort":"high","tool_choice":"required","messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Hello"},
			{"role":"assistant","reasoning":"Hm.","content":"Wait.","tool_calls":[{"id":"a","function":{"name":"weather","arguments":"{\"city\":\"Oslo\"}"}}]},
			{"role":"tool","tool_call_id":"a","content":"Sleet"}],"tools":[{"type":"function","function":{"name":"weather","description":"<b>","parameters":`+schema+`}}]`)
		for _, got := range []*job{
			mustRead(t, g.responses, `"reasoning":{"effort":"high"},"tool_choice":"required","instructions":"Be brief.","input":[{"role":"user","content":[{"type":"input_text","text":"Hello"}]},
				{"type":"reasoning","summary":[{"type":"summary_text","text":"Hm."}]},{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Wait."}]},
				{"type":"function_call","call_id":"a","name":"weather","arguments":"{\"city\":\"Oslo\"}"},{"type":"function_call_output","call_id":"a","output":"Sleet"}],
				"tools":[{"type":"function","name":"weather","description":"<b>","strict":false,"parameters":`+schema+`},{"type":"web_search"}]`),
			mustRead(t, g.messages, `"thinking":{"type":"adaptive"},"output_config":{"effort":"high"},"tool_choice":{"type":"any"},"system":[{"type":"text","text":"Be brief."}],
				"messages":[{"role":"user","content":"Hello"},{"role":"assistant","content":[{"type":"thinking","thinking":"Hm.","signature":"x"},{"type":"text","text":"Wait."},
				{"type":"tool_use","id":"a","name":"weather","input":{"city":"Oslo"}}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[{"type":"text","text":"Sleet"}]}]}],
				"tools":[{"name":"weather","description":"<b>","input_schema":`+schema+`}]`),
		} {
			if a, b := g.Codec.Decode(got.prompts[0].ids), g.Codec.Decode(want.prompts[0].ids); a != b || !reflect.DeepEqual(got.question.Grammar, want.question.Grammar) {
				t.Errorf("%s:\n got %q\nwant %q", family, a, b)
			}
		}
	}
}

func TestEffortAndContinuingReachThePrompt(t *testing.T) {
	begun := func(message string) string {
		return `"continue_final_message":true,"add_generation_prompt":false,"messages":[{"role":"user","content":"Hello"},{"role":"assistant",` + message + `}]`
	}
	for _, c := range []struct{ family, options, prompt, answer, want string }{ // $ is the end of the prompt.
		{"gpt-oss", hello + `,"reasoning_effort":"high"`, "Reasoning: high", "", ""},
		{"gpt-oss", hello + `,"reasoning_effort":"minimal"`, "Reasoning: low", "", ""},
		{"smollm3", hello + `,"reasoning_effort":"none"`, "/no_think", "Hi", "Hi"},
		{"r1-qwen", hello + `,"reasoning_effort":"medium"`, "‹<think>›\n$", "a</think>b", "(a)b"},
		{"qwen3", begun(`"content":"It is"`), "It is$", " <think>", " <think>"},
		{"gpt-oss", begun(`"content":"It is"`), "final‹<|message|>›It is$", " so", " so"},
		{"qwen3", begun(`"content":"<think>First"`), "assistant\n‹<think>›First$", " this</think>So", "( this)So"},
		{"qwen3.5", begun(`"reasoning_content":"First"`), "assistant\n‹<think>›\nFirst$", " this</think>So", "( this)So"},
		{"qwen3", begun(`"content":"{\"a\":"`) + asJSON, `{"a":$`, "1}", "1}"},
		{"qwen3", begun(`"content":"{\"a\":"`) + asJSON, `{"a":$`, "{}", ""},
		{"qwen3", begun(`"content":"{\"a\": "`) + asJSON, `{"a": $`, "1}", "1}"},
		{"llama3.1", begun(`"content":"{\"a\": "`) + asJSON, `{"a":$`, "1}", "1}"},
		{"r1-llama", begun(`"content":""`), "‹<think>›\n$", "a</think>b", "(a)b"},
		{"qwen3.5", hello + `,"thinking_token_budget":0,"reasoning_effort":"high"`, "‹</think>›\n\n$", "Hi", "Hi"},
		{"qwen3.5", hello + `,"thinking_budget_tokens":-1`, "‹<think>›\n$", "a</think>b", "(a)b"},
		{"qwen3.5", hello + `,"reasoning_budget_tokens":1`, "‹<think>›\n$", "ab</think>c", ""},
		{"gpt-oss", `"messages":[{"role":"user","content":"Hello"},{"role":"assistant","reasoning":"<|channel|>analysis<|message|>","content":"Use <|channel|>final<|message|>."},
			{"role":"user","content":"Why?"}]`, "›Use <|channel|>final<|message|>.‹", "", ""},
		{"qwen3", `"messages":[{"role":"user","content":"Hello"},{"role":"assistant","content":"It is"}]`, "It is<|im_end|>\n<|im_start|>assistant\n$", "", ""},
	} {
		g := offlineGateway(t, c.family)
		prompt, got := promptOf(t, g, g.readChat, c.options), play(t, g, mustRead(t, g.readChat, c.options), c.answer)
		if !strings.Contains(prompt+"$", c.prompt) || got != c.want {
			t.Errorf("%s, %s: the prompt is %q, and the answer %q", c.family, c.options, prompt, got)
		}
	}
}

func TestNeutralOptionsChangeNothing(t *testing.T) {
	g := offlineGateway(t, "")
	const neutral = `,"min_p":0,"typical_p":1,"top_k":-1,"repetition_penalty":1,"repeat_penalty":1,"repeat_last_n":-1,"min_tokens":0,"stop_token_ids":[],"length_penalty":1,
		"use_beam_search":false,"best_of":1,"echo":false,"logprobs":false,"mirostat":0,"mirostat_tau":5,"dry_multiplier":0,"dry_base":1.75,"xtc_probability":0,"top_n_sigma":-1,
		"dynatemp_range":0,"n_probs":0,"grammar":"","cache_prompt":true,"logit_bias":[],"bad_words":[],"skip_special_tokens":true,"include_stop_str_in_output":false,
		"typ_p":1,"grammar_lazy":false,"grammar_triggers":[],"preserved_tokens":[],"n_cmpl":1,"n_discard":0`
	plain, got := mustRead(t, g.readChat, hello+`,"seed":1`), mustRead(t, g.readChat, hello+`,"seed":1,"add_generation_prompt":true,"continue_final_message":false,"response_format":{}`+neutral)
	if a, b := marshal(got.question.Request), marshal(plain.question.Request); string(a) != string(b) || !reflect.DeepEqual(got.prompts, plain.prompts) {
		t.Errorf("got %s, want %s", a, b)
	}
	mustRead(t, g.readCompletion, `"prompt":"a"`+neutral)
	for options, want := range map[string]model.Penalties{
		`"repetition_penalty":1.1`: {Repetition: 1.1}, `"repeat_penalty":1.1`: {Repetition: 1.1, Window: 64},
		`"repeat_penalty":1.1,"repeat_last_n":8`: {Repetition: 1.1, Window: 8}, `"repeat_penalty":1.1,"repeat_last_n":0`: {},
		`"repeat_penalty":1.1,"repetition_penalty":1`: {Repetition: 1.1, Window: 64}, `"repeat_penalty":1,"repetition_penalty":1.1`: {Repetition: 1.1},
	} {
		if got := mustRead(t, g.readChat, hello+","+options).question.Penalties; got != want {
			t.Errorf("%s gave %+v", options, got)
		}
	}
}

func testOtherServersOptions(t *testing.T, r *ring) {
	ask := func(options string) reply {
		return r.ask(t, completionsPath, `"prompt":"Once","seed":1,"n_predict":12,`+options)
	}
	greedy, plain := ask(`"temperature":0`).texts[0], ask(`"temperature":2`).texts[0]
	if got := ask(`"temperature":2,"min_p":1`).texts[0]; got != greedy || got == plain || ask(`"temperature":2,"typical_p":0.1`).texts[0] == plain {
		t.Errorf("min_p gave %q, want %q; or typical_p did nothing", got, greedy)
	}
	if ask(`"temperature":0,"repetition_penalty":0.1`).texts[0] == greedy {
		t.Error("the repetition penalty did nothing")
	}
	const eager = `"temperature":0,"logit_bias":{"1":100},"stop_token_ids":[1]`
	if a, b := ask(eager), ask(eager+`,"min_tokens":5`); a.Usage.Completion != 1 || b.Usage.Completion != 6 || b.finishes[0] != "stop" {
		t.Errorf("the answers have %d and %d tokens", a.Usage.Completion, b.Usage.Completion)
	}
}

func testSpeculation(t *testing.T, r *ring) {
	g := &gateway{Client: r.client}
	j := mustRead(t, g.readCompletion, `"prompt":"abcabcabcabcabc","max_tokens":60,"seed":3,"min_p":0.1,"typical_p":0.9,"repeat_penalty":1.01,"repeat_last_n":2,
		"min_tokens":50,"stop_token_ids":[99],"logit_bias":{"97":90,"98":90,"99":90}`)
	request := j.question.Request
	request.Prompt = j.prompts[0].ids
	guessed, err := r.client.Generate(t.Context(), request, func(int32) {})
	must(t, err)
	request.NoSpeculation = true
	plain, err := r.client.Generate(t.Context(), request, func(int32) {})
	if must(t, err); !slices.Equal(guessed.Tokens, plain.Tokens) || len(plain.Tokens) <= 50 {
		t.Errorf("with %d guesses the tokens are %v, and with none %v", guessed.Drafted, guessed.Tokens, plain.Tokens)
	}
}

func testContinuing(t *testing.T, r *ring) {
	whole := r.ask(t, chatPath, hello+brief).texts[0]
	rest := r.askBothWays(t, chatPath, `"temperature":0,"max_tokens":8,"messages":[{"role":"user","content":"Hello"},{"role":"assistant","prefix":true,"content":`+quote(whole[:4])+`}]`)
	if rest.texts[0] != whole[4:] {
		t.Errorf("%q went on with %q", whole, rest.texts[0])
	}
}

func TestAModelThatThinks(t *testing.T) {
	r := startFamily(t, "qwen3.5", 1, false)
	if got := r.askBothWays(t, chatPath, saying("ABC")+`,"thinking_token_budget":5`); got.texts[0] != `"ABC"` || len(got.thoughts[0]) != 5 {
		t.Errorf("it thought %q, and said %q", got.thoughts[0], got.texts[0])
	}
	testClientReasoning(t, r)
	testSDKs(t, r)
}

func testClientReasoning(t *testing.T, r *ring) {
	var thought string
	answer, err := r.client.Chat(t.Context(), client.Request{
		Messages: []client.Message{{Role: "user", Content: "Hello"}}, MaxTokens: 9, Schema: []byte(`{"const":1}`), OnReasoning: func(piece string) { thought += piece },
	}, nil)
	if err != nil || answer.Text != "" || answer.Reasoning != thought || len(thought) < 5 {
		t.Errorf("got %+v and %v, after the thought %q", answer, err, thought)
	}
}

func TestMemoryForgetsWhatWasUsedLeastLately(t *testing.T) {
	m := newMemory(3 * (2*itemBytes + 1))
	for i := range 4 {
		m.put(fmt.Sprint(i), []byte("1"))
		m.get("0")
	}
	for i := range 4 {
		if _, kept := m.get(fmt.Sprint(i)); kept != (i != 1) {
			t.Errorf("is %d kept? got %v", i, kept)
		}
	}
}

func TestReferencesCannotMakeARequestLarger(t *testing.T) {
	g := offlineGateway(t, "")
	g.memory.put("big", marshal(object{"type": "reasoning", "other": strings.Repeat("a", 1<<20)}))
	if _, refusal := readOffline(t, g.responses, `"input":[`+strings.Repeat(`{"id":"big"},`, 9)+`{"role":"user","content":"a"}]`); refusal == nil || *refusal.Code != "context_length_exceeded" {
		t.Errorf("got %v", refusal)
	}
}
