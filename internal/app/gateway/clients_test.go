package gateway

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/model/text"
)

// These are schemas that pydantic, zod and MCP servers write.
func TestEveryTemplateShowsAnyValidTool(t *testing.T) {
	for family := range strings.FieldsSeq("gpt-oss hermes3 granite3.3 granite4 llama3.1 mistral-v3 phi4 qwen3 qwen3-coder qwen3.5 smollm3") {
		g := offlineGateway(t, family)
		for schema, want := range map[string]string{
			`{"type":"integer","enum":[1,4321],"default":1,"description":"How loud"}`: "How loud",
			`{"type":"string","enum":["piano"],"default":null}`:                       "piano",
			`{"oneOf":[{"type":"string"},{"type":"number"}],"default":4321}`:          "4321",
			`{"type":["null","boolean"]}`:                                             "null",
			`{"type":"array","items":{"type":"string"}}`:                              "string",
			`true`: "volume",
		} {
			tools := `,"tools":[{"type":"function","function":{"name":"stop"}},
				{"type":"function","function":{"name":"play","parameters":{"type":"object","properties":{"volume":` + schema + `}}}}]`
			if prompt := promptOf(t, g, g.readChat, hello+tools); !strings.Contains(prompt, "volume") || !strings.Contains(prompt, want) {
				t.Errorf("%s does not show %s: %s", family, schema, prompt)
			}
		}
	}
}

func TestASeedOfMinusOneIsRandom(t *testing.T) {
	g := offlineGateway(t, "")
	draw := func() uint64 { return mustRead(t, g.readChat, hello+`,"seed":-1`).question.Sampling.Seed }
	if a, b := draw(), draw(); a == b {
		t.Errorf("both are %d", a)
	}
}

func TestClaudeCodesRequestsShareTheirPrefix(t *testing.T) {
	g := offlineGateway(t, "qwen3")
	ask := func(first string) []int32 {
		return mustRead(t, g.messages, hello+`,"system":[`+first+`{"type":"text","text":"You write code; a=b;"}]`).prompts[0].ids
	}
	if got := ask(`{"type":"text","text":"x-anthropic-billing-header: cc_version=2.1.101.e51; cc_entrypoint=cli; cch=a5145;"},`); !slices.Equal(got, ask("")) {
		t.Errorf("the prompt is %q", g.Codec.Decode(got))
	}
}

func TestAnUnknownToolFormatIsLoggedOnce(t *testing.T) {
	const unknown = `{{ tools|tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}CALL {{ c|tojson }}{% endfor %}{% endfor %}`
	for template, want := range map[string]int{unknown: 1, templateOf(t, "qwen3"): 0, templateOf(t, "phi3"): 0} {
		assets, err := tinyAssets()
		must(t, err)
		g := offlineGateway(t, "")
		assets.ChatTemplate = template
		g.Codec, err = text.New(assets)
		must(t, err)
		g.habits = func() habits { return findHabits(g.Codec) }
		j := mustRead(t, g.readChat, hello+twoTools)

		server, err := httpserver.Listen("127.0.0.1:0", testKey)
		must(t, err)
		var log bytes.Buffer
		var serving sync.WaitGroup
		ctx, stop := context.WithCancel(t.Context())
		serving.Go(func() {
			warn := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { g.warnOfFormat(r, j) })
			err = server.Serve(ctx, warn, slog.New(slog.NewTextHandler(&log, nil)))
		})
		for range 2 {
			must(t, post(ctx, t, server.URL()+chatPath, "").Body.Close())
		}
		stop()
		serving.Wait()
		if must(t, err); strings.Count(log.String(), "cannot read back") != want {
			t.Errorf("with the format %s, the log is %q", j.toolFormat, &log)
		}
	}
}
