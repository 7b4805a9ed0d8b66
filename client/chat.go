package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model/text"
)

// Model is the model's name.
func (c *Client) Model() string { return c.Newest().Manifest.Name }

// Models asks the ring for the names that a request may give: the model's own, and then those of its tuned versions.
func (c *Client) Models(ctx context.Context) ([]string, error) {
	if _, err := c.Versions(ctx); err != nil {
		return nil, err
	}
	return c.Current(ctx).names(), nil
}

func (c *Client) names() []string {
	names := []string{c.Manifest.Name}
	for _, v := range c.versions.Served() {
		if v.Weights == c.revision.Weights {
			names = append(names, v.Name)
		}
	}
	return names
}

// A Message is one turn of a chat. Its content is always text, even where it spells one of the model's special tokens.
type Message struct {
	// Role is "system", "user" or "assistant".
	Role    string
	Content string
}

// A Request asks for the next turn of a chat. Only Messages is required.
type Request struct {
	Messages []Message
	// MaxTokens limits the answer. Zero means 4096.
	MaxTokens int
	// Temperature divides the logits. Zero means the model's own or, if it has none, always the likeliest token.
	Temperature float64
	// Greedy asks for a temperature of 0, whatever the model's own: always the likeliest token.
	Greedy bool
	// Seed fixes the draws. Zero means a random one.
	Seed uint64
	// Stop ends the answer before any of these.
	Stop []string
	// Schema, unless empty, is a JSON Schema that the answer follows. Only the messages tell the model what to put in it.
	Schema json.RawMessage
	// Model, unless empty, names a tuned version.
	Model string
	// OnReasoning, unless nil, is called with each piece of what the model thinks before it answers.
	OnReasoning func(string)
}

// An Answer is the assistant's turn.
type Answer struct {
	// Reasoning is what the model thought first, if it is one that does.
	Text, Reasoning            string
	PromptTokens, AnswerTokens int
	// Revision is the number of the model's revision that answered, and Price what it charges for a token, in credits.
	Revision int
	Price    uint64
	// Complete is false if the answer was cut short by MaxTokens, the model's context or an error.
	Complete bool
}

// Chat calls onText, unless it is nil, with each piece of the answer as it arrives. To stop early, cancel ctx.
// With an error, it returns what had arrived.
func (c *Client) Chat(ctx context.Context, request Request, onText func(string)) (Answer, error) {
	c = c.Current(ctx)
	q, err := c.question(request)
	if err != nil {
		return Answer{}, err
	}
	version, err := c.Resolve(ctx, request.Model)
	if err != nil {
		return Answer{}, err
	}
	q.Version = version.CID
	reply, err := c.Complete(ctx, q, func(piece Piece) error {
		if request.OnReasoning != nil && piece.Reasoning != "" {
			request.OnReasoning(piece.Reasoning)
		}
		if onText != nil && piece.Text != "" {
			onText(piece.Text)
		}
		return nil
	})
	return Answer{Text: reply.Text, Reasoning: reply.Reasoning, PromptTokens: len(q.Prompt), AnswerTokens: len(reply.Tokens), Revision: reply.Revision.Number, Price: reply.Revision.Prices.Token, Complete: reply.Stopped}, err
}

func (c *Client) question(r Request) (q Question, err error) {
	q.MaxTokens, q.Stops = cmp.Or(r.MaxTokens, DefaultMaxTokens), c.Stops
	defaults := c.Codec.Sampling()
	q.Sampling, q.Penalties = sample.Defaults(defaults, 0), defaults.Penalties
	switch {
	case r.Greedy && r.Temperature != 0:
		return q, errors.New("a request has both Greedy and a Temperature; leave out one")
	case r.Greedy || r.Temperature != 0:
		q.Sampling.Temperature = r.Temperature
	}
	q.Sampling.Seed = cmp.Or(r.Seed, rand.Uint64())
	q.StopTexts = slices.DeleteFunc(slices.Clone(r.Stop), func(s string) bool { return s == "" })
	messages := make([]text.Message, len(r.Messages))
	for i, m := range r.Messages {
		messages[i] = text.Message{Role: m.Role, Content: m.Content}
	}
	if q.Prompt, err = c.Codec.EncodeChat(messages); err != nil || len(r.Schema) == 0 {
		return q, err
	}
	q.Grammar = grammar.JSON(r.Schema)
	q.Grammar.First = LeadToAnswer(c.Codec, q.Grammar, q.Grammar.First)
	AllowThought(c.Codec, q.Grammar, c.Codec.PhaseAfter(q.Prompt), 0)
	return q, q.Grammar.Check()
}
