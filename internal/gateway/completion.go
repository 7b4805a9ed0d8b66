package gateway

import (
	"encoding/json"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/query"
)

// OpenAI's default for this endpoint.
const completionTokens = 16

func (g *gateway) readCompletion(f *fields) *job {
	j := g.readOptions(f, completionTokens)
	j.shape, j.question.Raw = textShape{}, true
	f.refuse("suffix", "the model only continues text", "")
	f.refuse("best_of", "ask for n choices and pick one", 1.0, float64(j.n))
	if top := within(f, "logprobs", -1, 0, query.MaxTopLogprobs); top >= 0 {
		j.question.Logprobs, j.question.TopLogprobs = true, top
		g.permit(f, "logprobs", j.question.Shaping)
	}
	if f.take("echo", &j.echo) && j.echo && j.question.Logprobs {
		f.unsupported("echo", "the ring computes no log-probabilities for a prompt; leave out echo or logprobs")
	}

	// A prompt is a string or an array of token ids, and there may be an array of prompts.
	var prompts oneOrMany[json.RawMessage]
	f.require("prompt", &prompts)
	if len(prompts) > 0 && prompts[0][0] != '"' && prompts[0][0] != '[' {
		whole, _ := json.Marshal(prompts) // It has just been parsed.
		prompts = []json.RawMessage{whole}
	}
	if len(prompts) == 0 || len(prompts)*j.n > maxChoices {
		f.invalid("prompt", "the number of prompts, times n, must be from 1 to %d", maxChoices)
	}
	for _, written := range prompts {
		var p prompt
		var err error
		switch {
		case f.err != nil:
			return j
		case written[0] != '"':
			f.decode("prompt", written, &p.ids)
			p.text = g.Codec.Decode(p.ids[:min(len(p.ids), g.Manifest.Config.Context)]) // More are refused.
		case f.decode("prompt", written, &p.text):
			p.ids, err = g.Codec.Encode(p.text)
		}
		g.addPrompt(f, j, "prompt", p, err)
	}
	return j
}

// textShape writes the replies of /v1/completions.
type textShape struct{}

func (textShape) names(bool) (idPrefix, kind string) { return "cmpl-", "text_completion" }

func (textShape) choice(d delta, _ bool) object {
	choice := object{"text": string(d.text), "logprobs": nil}
	if len(d.odds) == 0 {
		return choice
	}
	var tokens, logprobs, tops, offsets []any
	for _, o := range d.odds {
		top := map[string]float32{o.piece: o.logprob}
		for _, rival := range o.top {
			top[rival.piece] = rival.logprob
		}
		tokens, logprobs, tops, offsets = append(tokens, o.piece), append(logprobs, o.logprob), append(tops, top), append(offsets, o.offset)
	}
	choice["logprobs"] = object{"tokens": tokens, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets}
	return choice
}

// characters counts those that start in some bytes.
func characters(piece string) (count int) {
	for i := range len(piece) {
		if utf8.RuneStart(piece[i]) {
			count++
		}
	}
	return count
}
