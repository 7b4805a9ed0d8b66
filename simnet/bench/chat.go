package bench

import (
	"context"
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/simnet/bench/proxy"
)

// A workload is prompts of one kind. Each round takes the next few.
type workload struct {
	name             string
	prompts          []string
	perRound, answer int
	// target and withDraft bound the ratio, without a draft model and with one.
	target, withDraft float64
}

// variedChat has prompts that no drafter may learn from. Five rounds ask each of them once.
func variedChat(target, withDraft float64) workload {
	return workload{name: "varied chat", perRound: 4, answer: 96, target: target, withDraft: withDraft, prompts: []string{
		"Why is the sky blue?",
		"Write a Python function that checks whether a number is prime.",
		"Tell me a short story about a lighthouse keeper.",
		"I have eggs, rice and an onion. What can I cook tonight?",
		"Explain the difference between a stock and a bond.",
		"Write a polite email that asks my landlord to repair the heating.",
		"What led to the fall of the Roman Empire?",
		"A train covers 150 km in two hours. How long does it need for 400 km? Show your steps.",
		"Give me some advice for a first job interview.",
		"How do I list the ten largest files in a folder on Linux?",
		"Write a poem about the first snow of winter.",
		"How do vaccines train the immune system?",
		"Plan a weekend in Lisbon for two people on a small budget.",
		"Write an SQL query that finds the customers who have never placed an order, and explain it.",
		"My neighbour's dog barks all night. What should I say to her?",
		"Who was Ada Lovelace, and why is she remembered?",
		"What are the advantages and disadvantages of working from home?",
		"A shop takes 20% off a coat that costs 85 euros, and then adds 10% tax. What do I pay?",
		"Describe a new kind of umbrella for an online shop.",
		"I want to learn the guitar at forty. Where do I begin?",
	}}
}

func quoting() workload {
	const repeat = "Repeat the following text exactly, word for word.\n\n"
	return workload{name: "quoting", perRound: 1, answer: usualAnswer, target: 4, withDraft: 4, prompts: []string{
		repeat + "The ferry leaves the north pier at a quarter past six and calls at three islands before noon. Passengers with bicycles should board first, " +
			"by the stern ramp, and leave them in the racks beside the engine room. Hot drinks are sold on the upper deck until the second stop. " +
			"In rough weather the captain may skip the smallest harbour, and tickets are then valid on the next day's sailing.",
		repeat + "To descale the kettle, fill it halfway with equal parts of water and white vinegar, and bring the mixture to the boil. Unplug it and " +
			"let it stand for an hour. Pour the liquid away, rinse three times with cold water, and wipe the filter with a soft cloth. " +
			"Never put the base in the sink, and do not use steel wool, which scratches the heating plate.",
		repeat + "The committee met on Tuesday to discuss the library roof. Two builders had sent estimates, and the cheaper one could not start before " +
			"October. After a long debate, the members agreed to move the map collection to the basement, to ask the council for a grant, " +
			"and to meet again in four weeks. The treasurer will write to both builders.",
	}}
}

// delay has the peers far apart, and the rivals' servers too.
func (b *bench) delay(ctx context.Context) ([]Figure, error) {
	if err := b.learn(ctx); err != nil {
		return nil, err
	}
	builds, err := b.buildsFor(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	rivals, note, err := b.overRPC(ctx, builds, b.tokens(shortAnswer/2), b.Delay)
	if err != nil {
		return nil, err
	}
	through := proxy.New(b.Delay)
	b.opened.PushFunc(through.Close)
	figures, err := b.chats(ctx, fmt.Sprint(b.Delay, " apart"), through, rivals, b.tokens(shortAnswer/4), variedChat(3, 5), quoting())
	if err != nil {
		return nil, err
	}
	plain := &figures[0]
	if most := 1 / (stages * b.Delay.Seconds()); plain.Gimbal.Min > most {
		return nil, fmt.Errorf("the ring decoded %.1f tokens a second without speculation, and the delay allows %.1f", plain.Gimbal.Min, most)
	}
	plain.Note = joinNotes(plain.Note, note)
	return figures, nil
}

// chat compares speculation on one machine with the rivals' plain decoding.
func (b *bench) chat(ctx context.Context) ([]Figure, error) {
	if err := b.learn(ctx); err != nil {
		return nil, err
	}
	builds, err := b.buildsFor(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	return b.chats(ctx, "one machine", nil, alone(builds, job{decode: b.tokens(shortAnswer)}), b.tokens(shortAnswer/2), variedChat(1.5, 1.5))
}

// chats times so many plain tokens, and then each workload with default settings and with the draft model.
func (b *bench) chats(ctx context.Context, where string, through *proxy.Proxy, rivals []rival, plain int, workloads ...workload) ([]Figure, error) {
	setups := []setup{{through: through, drafter: true}}
	if b.Draft != "" {
		setups = append(setups, setup{through: through, drafter: true, entryFlags: []string{"--draft", b.Draft}})
	}
	var chats []*chat
	var sides []side
	for i, s := range setups {
		r, err := b.startRing(ctx, s)
		if err != nil {
			return nil, err
		}
		for _, w := range workloads {
			if w.answer = b.tokens(w.answer); i > 0 {
				w.name, w.target = w.name+", draft model", w.withDraft
			}
			c := &chat{workload: w, ring: r, seed: b.Seed}
			chats, sides = append(chats, c), append(sides, c.round)
		}
	}
	learnt, err := chats[0].ring.drafterNote(ctx)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := b.race(ctx, b.Rounds, rivals, append(sides, b.decoding(chats[0].ring, plain))...)
	if err != nil {
		return nil, err
	}
	figures := Figure{Name: where + ", no speculation", Unit: perSecond, Gimbal: spread(ours[len(chats)]...)}.beside(rivals, theirs, 0)
	for i := range rivals {
		rivals[i].note = "" // It has been said.
	}
	for i, c := range chats {
		f := Figure{Name: where + ", " + c.name, Unit: perSecond, Gimbal: spread(ours[i]...), Note: joinNotes(c.note(), learnt)}
		learnt = ""
		figures = append(figures, f.beside(rivals, theirs, c.target)...)
	}
	return figures, nil
}

// A chat is a workload on one ring.
type chat struct {
	workload
	ring *ring
	seed uint64

	answers []client.Generation
	quoted  int
}

// round has answers end where the model ends them, and samples them at the temperature that `peernode chat` uses.
func (c *chat) round(ctx context.Context) (float64, error) {
	const temperature = 0.3
	for range c.perRound {
		asked := len(c.answers)
		prompt, err := c.ring.client.Codec.EncodeChat([]text.Message{{Role: "user", Content: c.prompts[asked%len(c.prompts)]}})
		if err != nil {
			return 0, err
		}
		answer, err := c.ring.ask(ctx, query.Request{
			Prompt: prompt, MaxTokens: c.answer, Stops: c.ring.client.Stops,
			Sampling: sample.Params{Temperature: temperature, Seed: c.seed + uint64(asked)},
		})
		if err != nil {
			return 0, err
		}
		c.answers, c.quoted = append(c.answers, answer), c.quoted+quoted(prompt, answer.Tokens)
	}
	return decodeSpeed(c.answers[len(c.answers)-c.perRound:]...), nil
}

func (c *chat) note() string {
	var tokens, sent, right int
	for _, a := range c.answers {
		tokens, sent, right = tokens+len(a.Tokens), sent+a.Drafted, right+a.Guessed
	}
	return fmt.Sprintf("%d answers of %d tokens in all at %.1f a second, %d%% quoted from the prompt; %d guesses were sent, and %d were right",
		len(c.answers), tokens, decodeSpeed(c.answers...), 100*c.quoted/tokens, sent, right)
}

// quoted counts the tokens of an answer that end a run of four which the prompt has too.
func quoted(prompt, answer []int32) (count int) {
	const run = 4
	for end := run; end <= len(answer); end++ {
		for at := 0; at+run <= len(prompt); at++ {
			if slices.Equal(prompt[at:at+run], answer[end-run:end]) {
				count++
				break
			}
		}
	}
	return count
}
