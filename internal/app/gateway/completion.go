package gateway

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
)

// OpenAI's default for this endpoint.
const completionTokens = 16

func (g *gateway) readCompletion(f *fields) *job {
	j := g.readOptions(f, completionTokens)
	j.shape, j.question.Raw = textShape{}, true
	f.refuse("suffix", "the model only continues text", "")
	f.refuse("best_of", "ask for n choices and pick one", 1.0, float64(j.n))
	if string(f.left["logprobs"]) == "false" {
		f.ignore("logprobs")
	}
	if top := within(f, "logprobs", -1, 0, query.MaxTopLogprobs); top >= 0 {
		j.question.Logprobs, j.question.TopLogprobs = true, top
		g.permit(f, "logprobs", j.question.Shaping)
	}
	if f.take("echo", &j.echo) && j.echo && j.question.Logprobs {
		f.unsupported("echo", "the ring computes no log-probabilities for a prompt; leave out echo or logprobs")
	}

	opened := true
	f.take("add_special_tokens", &opened)

	for _, written := range splitPrompts(f, j.n) {
		var p prompt
		var err error
		switch ids, _ := countValues(written); {
		case f.err != nil:
			return j
		case ids > g.Manifest.Config.Context:
			err = text.ErrTooLong
		case written[0] != '"':
			f.decode("prompt", written, &p.ids)
			p.spell = func() string { return g.Codec.Decode(p.ids) }
		default:
			var prompt string
			f.decode("prompt", written, &prompt)
			p.ids, err = g.encodeText(prompt, opened)
			p.spell = func() string { return prompt }
		}
		g.addPrompt(f, j, "prompt", p, err)
	}
	return j
}

// splitPrompts takes one prompt, which is a string or an array of token ids, or an array of prompts.
func splitPrompts(f *fields, n int) (prompts []json.RawMessage) {
	var written json.RawMessage
	if f.require("prompt", &written); f.err != nil {
		return nil
	}
	if written[0] != '[' || !strings.Contains(`"[]`, string(bytes.TrimSpace(written[1:])[:1])) {
		return []json.RawMessage{written}
	}
	if count, _ := countValues(written); count == 0 || count*n > maxChoices {
		f.invalid("prompt", "the number of prompts, times n, must be from 1 to %d", maxChoices)
		return nil
	}
	f.decode("prompt", written, &prompts)
	return prompts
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
