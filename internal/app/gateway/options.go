package gateway

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
)

const (
	maxChoices   = 128
	maxStopTexts = 64
	maxStopBytes = 1024
)

// readOptions takes the options that every endpoint has.
func (g *gateway) readOptions(f *fields, maxTokens int) *job {
	takeNeutral(f)
	j := &job{n: within(f, "n", 1, 1, maxChoices)}
	f.take("stream", &j.stream)
	var stream struct {
		Usage bool `json:"include_usage"`
	}
	f.take("stream_options", &stream)
	j.streamUsage = stream.Usage

	q := &j.question
	q.CacheScope = readScope(f)
	q.MaxTokens = readMaxTokens(f, "max_tokens", readMaxTokens(f, "n_predict", maxTokens))
	q.MinTokens = within(f, "min_tokens", 0, 0, math.MaxInt32)
	g.readSampling(f, &q.Request)
	q.Bias, q.StopTexts = g.readBias(f), readStops(f, "stop")
	f.take("include_stop_str_in_output", &q.KeepStopText)
	var ignoreEOS bool
	if f.take("ignore_eos", &ignoreEOS); !ignoreEOS {
		q.Stops = g.Stops
	}
	var stops []int32
	f.take("stop_token_ids", &stops)
	q.Stops = slices.Concat(q.Stops, stops)
	return j
}

// readMaxTokens takes llama.cpp's -1, for an answer that only the context limits.
func readMaxTokens(f *fields, name string, fallback int) int {
	if string(f.left[name]) == "-1" {
		f.ignore(name)
		return math.MaxInt32
	}
	return within(f, name, fallback, 1, math.MaxInt32)
}

// readSampling starts from the model's own defaults, and for a model with none from OpenAI's.
func (g *gateway) readSampling(f *fields, r *query.Request) {
	defaults := g.Codec.Sampling()
	s, p := sample.Defaults(defaults, 1), defaults.Penalties
	s.Temperature = within(f, "temperature", s.Temperature, 0, 2)
	s.TopK = max(within(f, "top_k", s.TopK, -1, math.MaxInt32), 0)
	if s.TopP = within(f, "top_p", cmp.Or(s.TopP, 1), 0, 1); s.TopP == 0 {
		s.TopK = 1 // To the sampler, 0 means no limit.
	}
	s.MinP, s.TypicalP = within(f, "min_p", s.MinP, 0, 1), within(f, "typical_p", within(f, "typ_p", 1.0, 0, 1), 0, 1)
	seed := int64(-1) // To vLLM and llama.cpp, that asks for a random one.
	if f.take("seed", &seed); seed == -1 {
		seed = rand.Int64()
	}
	s.Seed = uint64(seed)
	p.Presence = within(f, "presence_penalty", p.Presence, -model.MaxPenalty, model.MaxPenalty)
	p.Frequency = within(f, "frequency_penalty", p.Frequency, -model.MaxPenalty, model.MaxPenalty)
	readRepetition(f, &p)
	r.Sampling, r.Penalties = s, p
}

// readRepetition takes transformers' penalty, which counts every token, and llama.cpp's, which counts the last few.
func readRepetition(f *fields, p *model.Penalties) {
	const llamaCppWindow = 64
	given := false // Clients that suit both servers send both, and one may be neutral.
	for _, option := range []struct {
		name   string
		window int
	}{{"repeat_penalty", llamaCppWindow}, {"repetition_penalty", 0}} {
		if factor := within(f, option.name, 0, 1.0/model.MaxRepetition, model.MaxRepetition); factor != 0 && (factor != 1 || !given) {
			p.Repetition, p.Window, given = factor, option.window, true
		}
	}
	window := within(f, "repeat_last_n", cmp.Or(p.Window, -1), -1, math.MaxInt32)
	if p.Window = max(window, 0); window == 0 || p.Repetition == 1 {
		p.Repetition = 0
	}
}

// readScope is a hash, since the entry need not know the users' names.
func readScope(f *fields) string {
	var user, key, salt string
	f.take("user", &user)
	f.take("prompt_cache_key", &key)
	f.take("cache_salt", &salt)
	if user+key+salt == "" {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q%q", user, key, salt)))
}

func readStops(f *fields, name string) []string {
	var stops oneOrMany[string]
	f.take(name, &stops)
	if len(stops) > maxStopTexts || slices.ContainsFunc(stops, func(s string) bool { return len(s) > maxStopBytes }) {
		f.invalid(name, "%s has at most %d strings of %d bytes", name, maxStopTexts, maxStopBytes)
	}
	return slices.DeleteFunc(stops, func(s string) bool { return s == "" })
}

func (g *gateway) readBias(f *fields) map[int32]float32 {
	var written map[string]float32
	if string(compact(f.left["logit_bias"])) == "[]" { // llama.cpp's is a list.
		f.ignore("logit_bias")
	}
	f.take("logit_bias", &written)
	bias := map[int32]float32{}
	for key, amount := range written {
		id, err := strconv.ParseInt(key, 10, 32)
		if err != nil {
			f.invalid("logit_bias", "the keys of logit_bias are token ids, and %.40q is not one", key)
		}
		bias[int32(id)] = amount
	}
	if err := query.CheckBias(bias, g.Manifest.Config); err != nil {
		f.invalid("logit_bias", "%v", err)
	}
	g.permit(f, "logit_bias", query.Shaping{Bias: bias})
	return bias
}

func (g *gateway) permit(f *fields, param string, s query.Shaping) {
	if err := s.Permitted(g.Manifest.Logprobs); err != nil {
		f.fail("unsupported_parameter", param, "%v", err)
	}
}

// addPrompt checks what the entry would, so that the error can name its cause.
func (g *gateway) addPrompt(f *fields, j *job, param string, p prompt, err error) {
	request, context := j.question.Request, g.Manifest.Config.Context
	if request.Prompt = p.ids; err == nil && !j.counting {
		err = request.Validate(g.Manifest.Config)
	}
	switch {
	case err == nil:
		j.prompts = append(j.prompts, p)
	case errors.Is(err, text.ErrTooLong) || len(p.ids) >= context:
		count, over := len(p.ids), ""
		if count < context { // It was not worth counting.
			count, over = j.tokenLimit(context), "over "
		}
		// Programs match OpenAI's wording, or in the brackets Anthropic's.
		f.fail("context_length_exceeded", param, "This model's maximum context length is %d tokens. However, your messages resulted in %s%d tokens. "+
			"Please reduce the length of the messages (prompt is too long: %[3]d tokens > %d maximum).", context, over, count, context-1)
	default:
		f.invalid(param, "%v", err)
	}
}
