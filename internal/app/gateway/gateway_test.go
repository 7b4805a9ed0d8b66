package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/publish"
)

const (
	hello = `"messages":[{"role":"user","content":"Hello"}]`
	brief = `,"temperature":0,"max_tokens":12`
)

// saying has the model write some text, in quotes and with no space before them.
func saying(text string) string {
	return hello + `,"temperature":0,"logit_bias":{"32":-100},"response_format":{"type":"json_schema","json_schema":{"schema":{"const":` + quote(text) + `}}}`
}

func TestAPI(t *testing.T) {
	r := startRing(t, 1, true)
	for name, test := range map[string]func(*testing.T, *ring){
		"stop strings": testStopStrings, "split characters": testSplitCharacters, "messages": testMessages, "usage chunk": testUsageChunk,
		"keep-alive": testKeepAlive, "hang-up": testHangUp, "sampling": testSampling, "prompts": testPrompts, "refusals": testRefusals,
		"chat logprobs": testChatLogprobs, "completion logprobs": testCompletionLogprobs, "SDKs": testSDKs,
		"other servers' options": testOtherServersOptions, "continuing": testContinuing, "speculation": testSpeculation,
		"names": testNames,
	} {
		t.Run(name, func(t *testing.T) { test(t, r) })
	}
}

func testStopStrings(t *testing.T, r *ring) {
	for _, c := range []struct{ stop, want string }{
		{`"DEFGHIJ"`, `"ABC`},
		{`["IJ","DEFGHIJK","FG"]`, `"ABCDE`},
		{`["DEFX",""]`, `"ABCDEFGHIJK"`},
		{`"K\" and more"`, `"ABCDEFGHIJK"`}, // What was held back is sent at the end.
		{`"\""`, ``},
	} {
		if got := r.askBothWays(t, chatPath, saying("ABCDEFGHIJK")+`,"stop":`+c.stop); got.texts[0] != c.want || got.finishes[0] != "stop" {
			t.Errorf("stop %s gave %q (%s), want %q", c.stop, got.texts[0], got.finishes[0], c.want)
		}
	}
	if got := r.askBothWays(t, chatPath, saying("ABCDEF")+`,"stop":"BCDE","max_tokens":4`); got.texts[0] != `"ABC` || got.finishes[0] != "length" {
		t.Errorf("an answer cut within a stop string is %q (%s)", got.texts[0], got.finishes[0])
	}
}

func testSplitCharacters(t *testing.T, r *ring) {
	if got := r.askBothWays(t, chatPath, saying("😸é")); got.texts[0] != `"😸é"` || got.Usage.Completion != 9 {
		t.Errorf("got %q in %d tokens", got.texts[0], got.Usage.Completion)
	}
	if got := r.askBothWays(t, chatPath, saying("😸é")+`,"max_completion_tokens":3`); got.texts[0] != "\"\ufffd" {
		t.Errorf("half a character gave %q", got.texts[0])
	}
}

func testMessages(t *testing.T, r *ring) {
	const call = `"tool_calls":[{"id":"call_1","type":"function","function":{"name":"f","arguments":"{\"a\": 1}"}}]`
	want := r.ask(t, chatPath, `"messages":[{"role":"system","content":"a\nb"},{"role":"user","content":"c"},
		{"role":"assistant","content":"",`+call+`},{"role":"tool","tool_call_id":"call_1","content":"d\ne"}]`+brief)
	parts := func(a, b string) string {
		return `[{"type":"text","text":"` + a + `"},{"type":"text","text":"` + b + `"}]`
	}
	for _, content := range []string{``, `"content":null,"refusal":null,"audio":null,"annotations":[],`, `"content":[],`} {
		got := r.ask(t, chatPath, `"messages":[{"role":"developer","content":`+parts("a", "b")+`},{"role":"user","content":[{"type":"text","text":"c"}]},
			{"role":"assistant",`+content+call+`},{"role":"tool","tool_call_id":"call_1","content":`+parts("d", "e")+`}]`+brief+
			`,"model":"gpt-4o","user":"u","metadata":{"a":"b"},"store":false,"stop":null,"tools":[],"n":null,"logprobs":false,"modalities":["text"],"chat_template_kwargs":null`)
		if got.texts[0] != want.texts[0] || *got.Usage != *want.Usage {
			t.Errorf("with %s the answer is %q (%v), want %q (%v)", content, got.texts[0], *got.Usage, want.texts[0], *want.Usage)
		}
	}
}

func testUsageChunk(t *testing.T, r *ring) {
	for options, want := range map[string]int{``: 0, `,"stream_options":{"include_usage":false}`: 0, `,"stream_options":{"include_usage":true}`: 1} {
		got := r.ask(t, chatPath, hello+brief+`,"stream":true`+options)
		events := slices.DeleteFunc(got.lines, func(line string) bool { return !strings.HasPrefix(line, "data: ") })
		empty := strings.Count(strings.Join(events, ""), `"choices":[]`)
		if empty != want || (got.Usage != nil) != (want == 1) || (len(got.Choices) == 0) != (want == 1) || events[len(events)-1] != "data: [DONE]" {
			t.Errorf("%q gave %q", options, events)
		}
	}
}

func testKeepAlive(t *testing.T, r *ring) {
	defer r.holdAt(t, 26, func(string) { time.Sleep(time.Second) })()
	lines := r.ask(t, chatPath, hello+`,"temperature":0,"max_tokens":30,"stream":true`).lines
	if !slices.Contains(lines, ": keep-alive") {
		t.Error("a slow answer had no keep-alive")
	}
	for i, line := range lines {
		if line == "" && !strings.HasPrefix(lines[i-1], "data: ") {
			t.Fatalf("a blank line follows %q", lines[i-1])
		}
	}
}

func testHangUp(t *testing.T, r *ring) {
	for _, stream := range []bool{false, true} {
		ctx, hangUp := context.WithCancel(t.Context())
		r.awaitIdle(t)
		// At this pace the answer would outlast the wait for an idle ring.
		hook := func(_ string, position int) {
			if position >= 40 {
				hangUp()
				time.Sleep(time.Second)
			}
		}
		r.onFrame.Store(&hook)
		body := fmt.Sprintf(`{%s,"temperature":0,"stream":%v}`, hello, stream)
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+chatPath, strings.NewReader(body))
		must(t, err)
		request.SetBasicAuth("", testKey)
		if response, err := http.DefaultClient.Do(request); err == nil && response.StatusCode != http.StatusOK {
			t.Fatal(response.Status)
		}
		<-ctx.Done()
		r.awaitIdle(t)
		r.onFrame.Store(nil)
	}
}

func testSampling(t *testing.T, r *ring) {
	text := func(options string) string {
		return r.ask(t, completionsPath, `"prompt":"Once","max_tokens":24,`+options).texts[0]
	}
	greedy := text(`"temperature":0`)
	if a, b, c := text(`"seed":-2`), text(`"seed":-2`), text(`"seed":2`); a != b || a == c || a == greedy {
		t.Errorf("one seed gave %q and %q, and another %q", a, b, c)
	}
	if got := text(`"top_p":0`); got != greedy {
		t.Errorf("top_p 0 gave %q, want %q", got, greedy)
	}
	if got := text(fmt.Sprintf(`"temperature":0,"logit_bias":{"%d":-100}`, greedy[0])); strings.Contains(got, greedy[:1]) {
		t.Errorf("%q has a banned token", got)
	}
	// With these two far ahead of the rest, a penalty has them take turns.
	const two = `"temperature":0,"logit_bias":{"1":100,"2":97}`
	if plain, penalised := text(two), text(two+`,"frequency_penalty":2`); plain != strings.Repeat("\x01", 24) || strings.Count(penalised, "\x02") < 10 {
		t.Errorf("%q became %q", plain, penalised)
	}
	if got := text(`"temperature":0,"logit_bias":{"1":100,"2":99.9},"presence_penalty":2`); !strings.Contains(got[:2], "\x01") || !strings.Contains(got[:2], "\x02") {
		t.Errorf("a presence penalty gave %q", got)
	}
}

func testPrompts(t *testing.T, r *ring) {
	hi, yo := r.ask(t, completionsPath, `"prompt":"Hi","temperature":0`), r.ask(t, completionsPath, `"prompt":[89,111],"temperature":0`)
	for _, prompts := range []string{`["Hi","Yo"]`, `[[72,105],[89,111]]`} {
		got := r.askBothWays(t, completionsPath, `"prompt":`+prompts+`,"temperature":0,"n":2,"echo":true`)
		if got.texts[1] != "Hi"+hi.texts[0] || got.texts[2] != "Yo"+yo.texts[0] || got.Usage.Prompt != 4 || got.Usage.Completion != 4*completionTokens {
			t.Errorf("%s gave %v and %v", prompts, got.texts, *got.Usage)
		}
	}
	if got := r.askBothWays(t, chatPath, hello+`,"n":5,"seed":1,"max_tokens":8`); len(got.texts) != 5 || got.texts[0] == got.texts[1] {
		t.Errorf("five choices are %v", got.texts)
	}
}

func testRefusals(t *testing.T, r *ring) {
	const tool = `{"type":"function","function":{"name":"f"}}`
	long := quote(strings.Repeat("a", 3000))
	for _, c := range []struct{ path, options, param, code string }{
		{chatPath, `"messages":[{"role":"user","content":` + long + `}]`, "messages", "context_length_exceeded"},
		{completionsPath, `"prompt":` + long, "prompt", "context_length_exceeded"},
		{chatPath, `"model":"m"`, "messages", "missing_required_parameter"},
		{chatPath, `"messages":[]`, "messages", "invalid_value"},
		{chatPath, `"messages":[{"role":"user"}]`, "messages[0].content", "missing_required_parameter"},
		{chatPath, `"messages":[{"role":"king","content":""}]`, "messages[0].role", "invalid_value"},
		{chatPath, `"messages":[{"role":"user","content":[{"type":"image_url"}]}]`, "messages[0].content[0].type", "unsupported_parameter"},
		{chatPath, hello + `,"temperature":"hot"`, "temperature", "invalid_type"},
		{chatPath, hello + `,"temperature":3`, "temperature", "invalid_value"},
		{chatPath, hello + `,"max_tokens":0`, "max_tokens", "invalid_value"},
		{chatPath, hello + `,"stop":[1]`, "stop", "invalid_type"},
		{chatPath, hello + `,"logit_bias":{"999":100}`, "logit_bias", "invalid_value"},
		{chatPath, hello + `,"mirostat":2`, "mirostat", "unsupported_parameter"},
		{chatPath, hello + `,"temprature":0`, "temprature", "unknown_parameter"},
		{chatPath, hello + `,"store":true`, "store", "unsupported_parameter"},
		{chatPath, hello + `,"reasoning_effort":"hard"`, "reasoning_effort", "invalid_value"},
		{chatPath, hello + `,"response_format":{"type":"json_schema","json_schema":{"schema":{"not":{}}}}`, "response_format", "invalid_json_schema"},
		{chatPath, hello + `,"tool_choice":"required"`, "tool_choice", "invalid_value"},
		{chatPath, hello + `,"tools":[` + tool + `],"tool_choice":{"type":"function","function":{"name":"g"}}`, "tool_choice", "invalid_value"},
		{chatPath, hello + `,"tools":[` + tool + `,` + tool + `]`, "tools[1].function.name", "invalid_value"},
		{chatPath, hello + `,"tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":{"not":{}}}}]`, "tools[0].function.parameters", "invalid_function_parameters"},
		{completionsPath, `"prompt":[-1]`, "prompt", "invalid_value"},
		{completionsPath, `"prompt":[]`, "prompt", "invalid_value"},
		{completionsPath, `"prompt":"a","best_of":3`, "best_of", "unsupported_parameter"},
		{completionsPath, `"prompt":"a","echo":true,"logprobs":0`, "echo", "unsupported_parameter"},
		{completionsPath, `"prompt":`, "", "invalid_value"},
	} {
		for _, stream := range []string{"", `,"stream":true`} {
			response := post(t.Context(), t, r.url+c.path, "{"+c.options+stream+"}")
			if got := readReply(t, response).Error; response.StatusCode != http.StatusBadRequest || got.Param != c.param || got.Code != c.code {
				t.Errorf("%.100s gave %s and %+v", c.options, response.Status, got)
			}
		}
	}
	for path, want := range map[string]int{"/v1/embeddings": http.StatusNotFound, "/v1/models": http.StatusMethodNotAllowed, chatPath: http.StatusRequestEntityTooLarge} {
		body := "{}"
		if path == chatPath {
			body += strings.Repeat(" ", httpserver.MaxBodyBytes)
		}
		if response := post(t.Context(), t, r.url+path, body); response.StatusCode != want || readReply(t, response).Error == nil {
			t.Errorf("%s gave %s", path, response.Status)
		}
	}
}

func TestFailoverIsInvisibleInAStream(t *testing.T) {
	r := startRing(t, 2, false)
	// The penalty and the grammar both depend on all of the answer so far.
	options := hello + `,"stream":true,"stream_options":{"include_usage":true},"seed":7,"top_k":3,"frequency_penalty":1.5,
		"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"string","pattern":"^[a-z]{90}-[0-9]{9}$"}}}`
	want := r.ask(t, chatPath, options)
	stopEntry := func(string) {
		for _, p := range r.Peers() {
			if p.Stage == 0 && p.Status().Sessions > 0 {
				_ = r.Stop(p.Name)
				return
			}
		}
	}
	for _, stop := range []func(string){func(holder string) { _ = r.Stop(holder) }, stopEntry} {
		wait := r.holdAt(t, want.Usage.Prompt+30, stop)
		got := r.ask(t, chatPath, options)
		if wait(); got.texts[0] != want.texts[0] || got.finishes[0] != "stop" || *got.Usage != *want.Usage || got.Gimbal.Failovers == 0 {
			t.Errorf("got %q (%+v), want %q", got.texts[0], *got.Gimbal, want.texts[0])
		}
	}
}

func TestTheRingsRefusals(t *testing.T) {
	r := startRing(t, 1, false)
	expect := func(url, options string, status int, code, words string) *http.Response {
		t.Helper()
		response := post(t.Context(), t, url+chatPath, "{"+hello+brief+options+"}")
		if got := readReply(t, response).Error; response.StatusCode != status || got == nil || got.Code != code || !strings.Contains(got.Message, words) {
			t.Errorf("%s gave %s and %+v", options, response.Status, got)
		}
		return response
	}
	expect(r.url, `,"logprobs":true`, http.StatusBadRequest, "unsupported_parameter", "--allow-logprobs")
	expect(r.url, `,"logit_bias":{"65":1}`, http.StatusBadRequest, "unsupported_parameter", "--allow-logprobs")

	invite, err := r.Invite(t.Context(), publish.Offer{Role: custody.Client, Credit: new(30 * r.Manifest.Prices.Token)})
	must(t, err)
	poor, err := client.Open(t.Context(), client.Config{Dir: r.Dir("poor"), Invite: invite})
	must(t, err)
	t.Cleanup(func() { must(t, poor.Close()) })
	poor.Manifest.Logprobs = true // The entry does not take a client's word for it.
	url := serve(t, New(client.Only(poor), nil), "")
	expect(url, `,"logprobs":true,"stream":true`, http.StatusBadRequest, "", "--allow-logprobs")
	expect(url, `,"stream":true`, http.StatusOK, "insufficient_quota", "credit") // The prompt is paid for, and half of the answer.
	if expect(url, `,"stream":true`, http.StatusTooManyRequests, "insufficient_quota", "credit").Header.Get("X-Should-Retry") != "false" {
		t.Error("an SDK would ask again")
	}

	for path, options := range map[string]string{"/v1/responses": `"input":"Hello"`, "/v1/messages": hello} {
		invite, err := r.Invite(t.Context(), publish.Offer{Role: custody.Client, Credit: new(30 * r.Manifest.Prices.Token)})
		must(t, err)
		poor, err := client.Open(t.Context(), client.Config{Dir: r.Dir("poor-" + path[len("/v1/"):]), Invite: invite})
		must(t, err)
		t.Cleanup(func() { must(t, poor.Close()) })
		got := readReply(t, post(t.Context(), t, serve(t, New(client.Only(poor), nil), "")+path, "{"+options+brief+`,"stream":true}`))
		if events := strings.Join(got.lines, "\n"); !strings.Contains(events, "event: error") || got.Error.Code != outOfCredit || strings.Contains(events, "_stop") || strings.Contains(events, "completed") {
			t.Errorf("%s did not end with the error: %s", path, events)
		}
	}

	must(t, r.Stop("stage-2"))
	expect(r.url, ``, http.StatusServiceUnavailable, "ring_unavailable", "stage 2")
}

func TestABusyRingSaysWhenToComeBack(t *testing.T) {
	url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		httpserver.WriteError(w, ringError(wire.RefuseBusy(2500*time.Millisecond, "the entry is overloaded")))
	}), "")
	if response := post(t.Context(), t, url, ""); response.StatusCode != http.StatusTooManyRequests || response.Header.Get("Retry-After") != "3" {
		t.Errorf("got %s and %v", response.Status, response.Header)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(saying("a"))
	f.Add(hello + `,"tools":[{"type":"function","function":{"name":"f","parameters":{"properties":{}}}}],"tool_choice":"required"`)
	f.Add(`"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f"}}]},{"role":"tool"},{"role":"tool"}]`)
	f.Add(`"prompt":[[1],"a"],"stop":["a"],"logit_bias":{"1":100},"n":2,"logprobs":1`)
	f.Add(`"input":[{"type":"reasoning","summary":[]},{"type":"custom_tool_call","name":"f","input":"a"},{"type":"item_reference","id":"a"}],"tools":[{"type":"custom","name":"f"}]`)
	f.Add(`"messages":[{"role":"user","content":[{"type":"tool_result"}]},{"role":"assistant","content":"<think>"}],"tools":[{"name":"f"}],"thinking":{"type":"enabled"}`)
	f.Add(`"messages":[{"role":"assistant","content":"{"}],"continue_final_message":true,"structured_outputs":{"json":"{}"}`)
	g := offlineGateway(f, "qwen3.5")
	f.Fuzz(func(t *testing.T, options string) {
		for _, read := range []func(*fields) *job{g.readChat, g.readCompletion, g.responses, g.messages} {
			j, refusal := readOffline(t, read, options)
			if refusal != nil {
				continue
			}
			request := j.question.Request
			request.Prompt = j.prompts[0].ids
			if _, err := json.Marshal(request); err != nil || request.Validate(g.Manifest.Config) != nil {
				t.Errorf("an entry would refuse %+v", request)
			}
		}
	})
}
