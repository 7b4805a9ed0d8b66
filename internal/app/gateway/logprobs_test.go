package gateway

import (
	"encoding/json"
	"math"
	"testing"
)

func testChatLogprobs(t *testing.T, r *ring) {
	type token struct {
		Token   string
		Logprob float64
		Top     []token `json:"top_logprobs"`
	}
	var got struct {
		Choices []struct {
			Message  struct{ Content string }
			Logprobs struct{ Content []token }
		}
	}
	response := post(t.Context(), t, r.url+chatPath, `{`+hello+`,"temperature":0,"max_tokens":5,"logprobs":true,"top_logprobs":20}`)
	must(t, json.NewDecoder(response.Body).Decode(&got))
	if len(got.Choices) != 1 || len(got.Choices[0].Logprobs.Content) != 5 {
		t.Fatalf("got %+v", got)
	}
	text := ""
	for i, chosen := range got.Choices[0].Logprobs.Content {
		total := 0.0
		for _, rival := range chosen.Top {
			total += math.Exp(rival.Logprob)
		}
		if text += chosen.Token; len(chosen.Top) != 20 || chosen.Logprob != chosen.Top[0].Logprob || total < 0.5 || total > 1 {
			t.Errorf("token %d is %+v", i, chosen)
		}
	}
	if want := got.Choices[0].Message.Content; text != want {
		t.Errorf("the tokens spell %q, and the answer is %q", text, want)
	}
}

func testCompletionLogprobs(t *testing.T, r *ring) {
	var got struct {
		Choices []struct {
			Logprobs struct {
				Tokens   []string
				Logprobs []float64            `json:"token_logprobs"`
				Top      []map[string]float64 `json:"top_logprobs"`
				Offsets  []int                `json:"text_offset"`
			}
		}
	}
	must(t, json.NewDecoder(post(t.Context(), t, r.url+completionsPath, `{"prompt":"é!","temperature":0,"logprobs":1}`).Body).Decode(&got))
	if odds := got.Choices[0].Logprobs; len(odds.Tokens) != completionTokens || odds.Offsets[1] != 3 || odds.Top[0][odds.Tokens[0]] != odds.Logprobs[0] {
		t.Errorf("got %+v", odds)
	}
}
