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

// readOptions takes the options that both kinds of completion have.
func (g *gateway) readOptions(f *fields, maxTokens int) *job {
	// These label a request or tune OpenAI's own service, and cannot change the answer.
	f.ignore("safety_identifier", "metadata", "service_tier", "prompt_cache_retention", "prompt_cache_options")

	j := &job{n: within(f, "n", 1, 1, maxChoices)}
	f.take("stream", &j.stream)
	var stream struct {
		Usage       bool `json:"include_usage"`
		Obfuscation bool `json:"include_obfuscation"`
	}
	if f.take("stream_options", &stream) && stream.Obfuscation {
		f.unsupported("stream_options.include_obfuscation", "chunks are not padded; set it to false")
	}
	j.streamUsage = stream.Usage

	q := &j.question
	q.CacheScope = readScope(f)
	q.MaxTokens = within(f, "max_tokens", maxTokens, 1, math.MaxInt32)
	g.readSampling(f, &q.Request)
	q.Bias, q.StopTexts = g.readBias(f), readStops(f)
	var ignoreEOS bool
	if f.take("ignore_eos", &ignoreEOS); !ignoreEOS {
		q.Stops = g.Stops
	}
	return j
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
	seed := rand.Int64()
	f.take("seed", &seed)
	s.Seed = uint64(seed)
	p.Presence = within(f, "presence_penalty", p.Presence, -model.MaxPenalty, model.MaxPenalty)
	p.Frequency = within(f, "frequency_penalty", p.Frequency, -model.MaxPenalty, model.MaxPenalty)
	r.Sampling, r.Penalties = s, p
}

// readScope is a hash, since the entry need not know the users' names.
func readScope(f *fields) string {
	var user, key string
	f.take("user", &user)
	f.take("prompt_cache_key", &key)
	if user+key == "" {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q", user, key)))
}

func readStops(f *fields) []string {
	var stops oneOrMany[string]
	f.take("stop", &stops)
	if len(stops) > maxStopTexts || slices.ContainsFunc(stops, func(s string) bool { return len(s) > maxStopBytes }) {
		f.invalid("stop", "stop has at most %d strings of %d bytes", maxStopTexts, maxStopBytes)
	}
	return slices.DeleteFunc(stops, func(s string) bool { return s == "" })
}

func (g *gateway) readBias(f *fields) map[int32]float32 {
	var written map[string]float32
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
	request := j.question.Request
	if request.Prompt = p.ids; err == nil {
		err = request.Validate(g.Manifest.Config)
	}
	switch {
	case err == nil:
		j.prompts = append(j.prompts, p)
	case errors.Is(err, text.ErrTooLong):
		f.fail("context_length_exceeded", param, "the prompt is too long: it has more than the %d tokens that the model's context holds with the answer; shorten it", g.Manifest.Config.Context)
	case len(p.ids) >= g.Manifest.Config.Context:
		f.fail("context_length_exceeded", param, "%v", err)
	default:
		f.invalid(param, "%v", err)
	}
}
