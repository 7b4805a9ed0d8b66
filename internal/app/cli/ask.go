package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
)

// chatTemperature is for a model that has none of its own.
const chatTemperature = 0.3

// asker is the flags that chat and demo share, and the conversation that they describe.
type asker struct {
	cmd                    *cobra.Command
	prompt, system, model  string
	raw, ignoreEOS, asJSON bool
	noSpeculation          bool
	maxTokens, routes      int
	seed                   int64
	sampling               sample.Params
	piped                  bool

	// heldOutLoss is that of a model which the demo has trained.
	heldOutLoss *float64
	// joined has the models that /model offers. By default, that is only the one that is asked.
	joined *client.Joined
	// commands are what else may be typed, such as /ring, and after is called with each whole answer.
	commands []chatCommand
	after    func(client.Generation)
}

func newAsker(cmd *cobra.Command) *asker {
	a := &asker{cmd: cmd, after: func(client.Generation) {}}
	flags := cmd.Flags()
	flags.StringVar(&a.prompt, "prompt", "", "answer this `TEXT`, followed by any piped text, and exit")
	flags.StringVar(&a.system, "system", "", "the system message's `TEXT`")
	flags.BoolVar(&a.raw, "raw", false, "continue the prompt as it is, without the chat template")
	flags.IntVar(&a.maxTokens, "max-tokens", 1024, "the most tokens in an answer")
	flags.Float64Var(&a.sampling.Temperature, "temperature", 0, fmt.Sprintf("0 always takes the likeliest token (default: the model's own, or %v)", chatTemperature))
	flags.Float64Var(&a.sampling.TopP, "top-p", 0, "sample among the likeliest tokens that reach this probability (default: the model's own, or 1)")
	flags.IntVar(&a.sampling.TopK, "top-k", 0, "sample among this many of the likeliest tokens, or with 0 all (default: the model's own, or all)")
	flags.Int64Var(&a.seed, "seed", 0, "fixes the draws; only f32 shards then repeat an answer exactly (default: random)")
	flags.IntVar(&a.routes, "routes", 1, "compute each token on 2 or 3 routes and compare them, at that many times the price")
	flags.BoolVar(&a.ignoreEOS, "ignore-eos", false, "go on past the end of the model's turn")
	flags.BoolVar(&a.asJSON, "json", false, "print one JSON object for each answer, instead of streaming it")
	flags.BoolVar(&a.noSpeculation, "no-speculation", false, "decode one token at a time")
	cmd.MarkFlagsMutuallyExclusive("raw", "system")
	return a
}

// check finds mistakes in the flags before anything slow has started.
func (a *asker) check() error {
	switch {
	case a.hasPrompt() && a.prompt == "":
		return errors.New("--prompt is empty; write something, or leave it out to chat")
	case a.maxTokens < 1:
		return errors.New("--max-tokens must be at least 1")
	}
	return a.sampling.Validate()
}

func (a *asker) hasPrompt() bool { return a.cmd.Flags().Changed("prompt") }

// readPiped adds piped text to the prompt. It comes before the client opens, since the writer may be a chat with the same folder.
func (a *asker) readPiped(ctx context.Context) error {
	if console.IsTerminal(a.cmd.InOrStdin()) {
		return nil
	}
	a.piped = true
	rest, err := readPipe(ctx, a.cmd.InOrStdin(), a.cmd.ErrOrStderr())
	if a.prompt != "" && rest != "" && !a.raw {
		a.prompt += "\n\n"
	}
	a.prompt += rest
	return err
}

func (a *asker) run(ctx context.Context, c *client.Client) error {
	switch {
	case a.prompt != "":
		_, err := a.ask(ctx, c, nil, a.prompt)
		return err
	case !a.piped:
		return a.converse(ctx, c)
	}
	_, err := c.Resolve(ctx, a.model)
	console.Printf(a.cmd.ErrOrStderr(), "Standard input is empty, so nothing was asked.\n")
	return err
}

// override applies the sampling flags that were given.
func (a *asker) override(p sample.Params) sample.Params {
	given := a.cmd.Flags().Changed
	if given("temperature") {
		p.Temperature = a.sampling.Temperature
	}
	if given("top-p") {
		p.TopP = a.sampling.TopP
	}
	if given("top-k") {
		p.TopK = a.sampling.TopK
	}
	if p.Seed = rand.Uint64(); given("seed") {
		p.Seed = uint64(a.seed)
	}
	return p
}

func (a *asker) request(c *client.Client, history []text.Message, prompt string) (request query.Request, err error) {
	defaults := c.Codec.Sampling()
	request = query.Request{MaxTokens: a.maxTokens, Sampling: a.override(sample.Defaults(defaults, chatTemperature)), Stops: c.Stops, Routes: a.routes, NoSpeculation: a.noSpeculation}
	request.Penalties = defaults.Penalties
	if a.ignoreEOS {
		request.Stops = nil
	}
	if a.raw {
		request.Prompt, err = c.Codec.Encode(prompt)
		return request, err
	}
	messages := append(slices.Clone(history), text.Message{Role: "user", Content: prompt})
	if a.system != "" {
		messages = slices.Insert(messages, 0, text.Message{Role: "system", Content: a.system})
	}
	request.Prompt, err = c.Codec.EncodeChat(messages)
	return request, err
}

// answerJSON is what --json prints.
type answerJSON struct {
	Text      string `json:"text"`
	Reasoning string `json:"reasoning,omitempty"`
	Model     string `json:"model"`
	Revision  int    `json:"revision"`
	// TokenIDs ends with the stop token if there was one, as transformers' do. Text leaves it out.
	TokenIDs          []int32   `json:"token_ids"`
	PromptTokens      int       `json:"prompt_tokens"`
	FinishReason      string    `json:"finish_reason"`
	Route             []peer.ID `json:"route"`
	Seats             []peer.ID `json:"seats,omitempty"`
	Rotations         int       `json:"rotations"`
	Failovers         int       `json:"failovers"`
	Outvoted          int       `json:"outvoted"`
	Cached            int       `json:"cached"`
	Drafted           int       `json:"drafted"`
	Guessed           int       `json:"guessed"`
	FirstTokenSeconds float64   `json:"first_token_seconds"`
	Seconds           float64   `json:"seconds"`
	HeldOutLoss       *float64  `json:"held_out_loss,omitempty"`
}

// A thoughtPrinter shows a model's reasoning apart from its answer, so that a pipe gets only the answer.
type thoughtPrinter struct {
	w      io.Writer
	isOpen bool
}

func (t *thoughtPrinter) show(piece client.Piece) {
	if piece.Reasoning != "" {
		if !t.isOpen {
			console.Printf(t.w, "[reasoning]\n")
		}
		t.isOpen = true
		console.Printf(t.w, "%s", printable.Text(piece.Reasoning))
	}
	if piece.Text != "" {
		t.end()
	}
}

func (t *thoughtPrinter) end() {
	if t.isOpen {
		console.Printf(t.w, "\n[end of reasoning]\n\n")
	}
	t.isOpen = false
}

func (a *asker) ask(ctx context.Context, c *client.Client, history []text.Message, prompt string) (string, error) {
	request, err := a.request(c, history, prompt)
	if err != nil {
		return "", err
	}
	version, err := c.Resolve(ctx, a.model)
	if err != nil {
		return "", err
	}
	request.Version = version.CID
	stdout := a.cmd.OutOrStdout()
	terminal, thought := console.IsTerminal(stdout), thoughtPrinter{w: a.cmd.ErrOrStderr()}
	reply, err := c.Complete(ctx, client.Question{Request: request, Raw: a.raw}, func(piece client.Piece) error {
		if a.asJSON {
			return nil
		}
		if thought.show(piece); piece.Text == "" {
			return nil
		}
		if terminal {
			piece.Text = printable.Text(piece.Text)
		}
		if _, err := io.WriteString(stdout, piece.Text); err != nil {
			return fmt.Errorf("writing the answer: %w", err)
		}
		return nil
	})
	if thought.end(); !a.asJSON && (err == nil || reply.Text != "") {
		console.Printf(stdout, "\n")
	}
	if err == nil && !a.asJSON && reply.Reasoning != "" && reply.Text == "" && reply.FinishReason() == "length" {
		console.Printf(a.cmd.ErrOrStderr(), "The model was still reasoning after %d tokens, so there is no answer; raise --max-tokens.\n", len(reply.Tokens))
	}
	if err == nil && a.asJSON {
		err = console.JSON(stdout, answerJSON{
			Text: reply.Text, Reasoning: reply.Reasoning, Model: version.Name, Revision: reply.Revision.Number, TokenIDs: reply.Tokens, PromptTokens: len(request.Prompt), FinishReason: reply.FinishReason(), Route: reply.Route, Seats: reply.Seats,
			Rotations: reply.Rotations, Failovers: reply.Failovers, Outvoted: reply.Outvoted,
			Cached: reply.Cached, Drafted: reply.Drafted, Guessed: reply.Guessed,
			FirstTokenSeconds: reply.FirstToken.Seconds(), Seconds: reply.Total.Seconds(), HeldOutLoss: a.heldOutLoss,
		})
	}
	if err == nil {
		a.after(reply.Generation)
	}
	return reply.Text, err
}
