package entry

import (
	"slices"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/net/query"
)

// lastResort is the logit of a token that is drawn only if no other is allowed.
const lastResort = -1e30

// A picker chooses the tokens of one answer. It is asked once for each, in order, and every token that it gives is sent.
type picker struct {
	query.Shaping
	sampler *sample.Sampler
	stops   []int32
	text    []int32          // the prompt, and the answer so far
	start   int              // of the answer in text
	counts  map[int32]int    // of the answer's tokens
	matcher *grammar.Matcher // nil without a grammar
	raw     []float32        // the logits as they came, for odds
}

func newPicker(request query.Request, grammars *grammars) (_ *picker, err error) {
	p := &picker{Shaping: request.Shaping, sampler: sample.New(request.Sampling), stops: request.Stops, text: slices.Clone(request.Prompt), counts: map[int32]int{}}
	p.start = len(request.Prompt) - request.Answered
	answered := request.Prompt[p.start:]
	for _, id := range answered {
		p.counts[id]++
	}
	if request.Grammar != nil {
		p.matcher, err = grammars.newMatcher(request, answered)
	}
	return p, err
}

// pick may change logits. last says that the answer ends with this token.
func (p *picker) pick(logits []float32, position int) (token query.Token, last bool, err error) {
	if p.Logprobs {
		p.raw = append(p.raw[:0], logits...)
	}
	p.Penalties.Apply(logits, p.text, p.counts)
	for id, amount := range p.Bias {
		logits[id] += amount
	}
	for _, id := range p.stops {
		if len(p.text)-p.start < p.MinTokens && id >= 0 && int(id) < len(logits) {
			logits[id] = lastResort
		}
	}
	if p.matcher == nil {
		token.ID, err = p.sampler.Pick(logits, position)
	} else {
		token.ID, err = p.sampler.PickAmong(logits, position, p.matcher)
	}
	if err != nil {
		return token, false, refuseGrammar(err)
	}
	p.text = append(p.text, token.ID)
	if p.counts[token.ID]++; p.Logprobs {
		token.Odds = p.sampler.Odds(p.raw, token.ID, p.TopLogprobs)
	}
	if last = slices.Contains(p.stops, token.ID); !last && p.matcher != nil {
		err = p.matcher.Advance(token.ID)
	}
	return token, last, refuseGrammar(err)
}
