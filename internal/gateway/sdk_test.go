package gateway

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func testGoSDK(t *testing.T, r *ring) {
	ctx, options := t.Context(), []option.RequestOption{option.WithBaseURL(r.url + "/v1"), option.WithAPIKey(testKey)}
	models, chats, completions := openai.NewModelService(options...), openai.NewChatCompletionService(options...), openai.NewCompletionService(options...)
	list, err := models.List(ctx)
	must(t, err)
	if len(list.Data) != 1 || list.Data[0].ID != "tiny" {
		t.Errorf("the models are %+v", list.Data)
	}
	_, err = models.List(ctx, option.WithAPIKey("wrong"))
	if refusal, ok := errors.AsType[*openai.Error](err); !ok || refusal.StatusCode != http.StatusUnauthorized || refusal.Code != "invalid_api_key" {
		t.Errorf("a wrong key gave %v", err)
	}

	params := openai.ChatCompletionNewParams{
		Model: "gpt-4o", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Weather?")}, Temperature: openai.Float(0),
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name: "weather", Parameters: object{"type": "object", "properties": object{"city": object{"enum": []string{"Oslo", "Köln"}}}, "required": []string{"city"}},
		})},
		ToolChoice:        openai.ChatCompletionToolChoiceOptionUnionParam{OfAuto: openai.String("required")},
		ParallelToolCalls: openai.Bool(false),
	}
	plain, err := chats.New(ctx, params)
	must(t, err)
	var sum openai.ChatCompletionAccumulator
	stream := chats.NewStreaming(ctx, params)
	for stream.Next() {
		if !sum.AddChunk(stream.Current()) {
			t.Errorf("the SDK refused %s", stream.Current().RawJSON())
		}
	}
	must(t, errors.Join(stream.Err(), stream.Close()))
	for _, choice := range []openai.ChatCompletionChoice{plain.Choices[0], sum.Choices[0]} {
		var arguments struct{ City string }
		calls := choice.Message.ToolCalls
		if choice.FinishReason != "tool_calls" || len(calls) != 1 || calls[0].ID == "" || calls[0].Function.Name != "weather" || choice.Message.Content != "" ||
			json.Unmarshal([]byte(calls[0].Function.Arguments), &arguments) != nil || arguments.City != "Oslo" && arguments.City != "Köln" {
			t.Fatalf("got %+v", choice)
		}
	}

	params.Messages = append(params.Messages, sum.Choices[0].Message.ToParam(), openai.ToolMessage("Sleet", sum.Choices[0].Message.ToolCalls[0].ID))
	params.ToolChoice.OfAuto, params.MaxCompletionTokens = openai.String("auto"), openai.Int(5)
	params.Logprobs, params.TopLogprobs = openai.Bool(true), openai.Int(20)
	second, err := chats.New(ctx, params)
	must(t, err)
	tokens := second.Choices[0].Logprobs.Content
	if len(tokens) != 5 || second.Choices[0].FinishReason != "length" || second.Usage.CompletionTokens != 5 {
		t.Fatalf("the second turn is %s", second.RawJSON())
	}
	for i, token := range tokens {
		total := 0.0
		for _, rival := range token.TopLogprobs {
			total += math.Exp(rival.Logprob)
		}
		if token.Token != second.Choices[0].Message.Content[i:i+1] || token.Logprob != token.TopLogprobs[0].Logprob || total < 0.5 || total > 1 {
			t.Errorf("token %d is %s", i, token.RawJSON())
		}
	}

	text, err := completions.New(ctx, openai.CompletionNewParams{
		Model: "any", Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("é!")}, Temperature: openai.Float(0), Logprobs: openai.Int(1),
	})
	must(t, err)
	if odds := text.Choices[0].Logprobs; len(odds.Tokens) != completionTokens || odds.TextOffset[1] != 3 || odds.TopLogprobs[0][odds.Tokens[0]] != odds.TokenLogprobs[0] {
		t.Errorf("the completion is %s", text.RawJSON())
	}
}

func testPythonSDK(t *testing.T, r *ring) {
	python := os.Getenv("GIMBAL_TEST_PYTHON")
	if python == "" {
		t.Skip("set GIMBAL_TEST_PYTHON to a Python that has tools/sdk/requirements.txt")
	}
	script := exec.CommandContext(t.Context(), python, filepath.Join("..", "..", "tools", "sdk", "check.py"))
	script.Env = append(os.Environ(), "OPENAI_BASE_URL="+r.url+"/v1", "OPENAI_API_KEY="+testKey, "NO_PROXY=127.0.0.1")
	if output, err := script.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
