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
	target           float64
}

func workloads() []workload {
	const repeat = "Repeat the following text exactly, word for word.\n\n"
	return []workload{
		{name: "varied chat", perRound: 3, answer: shortAnswer, target: 2.5, prompts: []string{
			"Why is the sky blue?",
			"Write a Python function that checks whether a number is prime.",
			"Tell me a short story about a lighthouse keeper.",
			"I have eggs, rice and an onion. What can I cook tonight?",
			"Explain the difference between a stock and a bond.",
			"Write a polite email that asks my landlord to repair the heating.",
			"What led to the fall of the Roman Empire?",
			"A train covers 150 km in two hours. How long does it need for 400 km? Show your steps.",
			"Give me some advice for a first job interview.",
		}},
		{name: "quoting", perRound: 1, answer: usualAnswer, target: 4, prompts: []string{
			repeat + "The ferry leaves the north pier at a quarter past six and calls at three islands before noon. Passengers with bicycles should board first, " +
				"by the stern ramp, and leave them in the racks beside the engine room. Hot drinks are sold on the upper deck until the second stop. " +
				"In rough weather the captain may skip the smallest harbour, and tickets are then valid on the next day's sailing.",
			repeat + "To descale the kettle, fill it halfway with equal parts of water and white vinegar, and bring the mixture to the boil. Unplug it and " +
				"let it stand for an hour. Pour the liquid away, rinse three times with cold water, and wipe the filter with a soft cloth. " +
				"Never put the base in the sink, and do not use steel wool, which scratches the heating plate.",
			repeat + "The committee met on Tuesday to discuss the library roof. Two builders had sent estimates, and the cheaper one could not start before " +
				"October. After a long debate, the members agreed to move the map collection to the basement, to ask the council for a grant, " +
				"and to meet again in four weeks. The treasurer will write to both builders.",
		}},
	}
}

// delay has answers end where the model ends them, and samples them at the temperature that `peernode chat` uses.
func (b *bench) delay(ctx context.Context) (figures []Figure, err error) {
	l, err := b.llamaFor(ctx, model.Q8_0)
	if err != nil {
		return nil, err
	}
	through := proxy.New(b.Delay)
	b.opened.PushFunc(through.Close)
	setups := []setup{{through: through}}
	if b.Draft != "" {
		setups = append(setups, setup{through: through, entryFlags: []string{"--draft", b.Draft}})
	}
	var chats []*chat
	var sides []side
	for _, s := range setups {
		r, err := b.startRing(ctx, s)
		if err != nil {
			return nil, err
		}
		for _, w := range workloads() {
			w.answer = b.tokens(w.answer)
			c := &chat{workload: w, ring: r, seed: b.Seed}
			chats, sides = append(chats, c), append(sides, c.round)
		}
	}
	rpc, setting, err := b.bestRPC(ctx, l, b.tokens(shortAnswer/2), b.Delay)
	if err != nil {
		return nil, err
	}
	samples, err := b.inTurns(ctx, b.slowRounds(), append(sides, b.decoding(chats[0].ring, b.tokens(shortAnswer/4)), rpc)...)
	if err != nil {
		return nil, err
	}
	plain, theirs := spread(samples[len(chats)]...), samples[len(chats)+1]
	if most := 1 / (stages * b.Delay.Seconds()); plain.Min > most {
		return nil, fmt.Errorf("the ring decoded %.1f tokens a second without speculation, and the delay allows %.1f", plain.Min, most)
	}
	figures = []Figure{Figure{Name: fmt.Sprintf("%s apart, no speculation", b.Delay), Unit: perSecond, Gimbal: plain, Note: setting}.against(rpcName, theirs)}
	for i, c := range chats {
		f := Figure{Name: fmt.Sprintf("%s apart, %s", b.Delay, c.name), Unit: perSecond, Gimbal: spread(samples[i]...), Note: c.note()}
		if c.ring.entryFlags != nil {
			f.Name += ", draft model"
		}
		figures = append(figures, f.against(rpcName, theirs).atLeast(c.target))
	}
	return figures, nil
}

// A chat is a workload on one ring.
type chat struct {
	workload
	ring *ring
	seed uint64

	asked, tokens, quoted, drafted, guessed int
}

func (c *chat) round(ctx context.Context) (float64, error) {
	const temperature = 0.3
	var answers []client.Generation
	for range c.perRound {
		prompt, err := c.ring.client.Codec.EncodeChat([]text.Message{{Role: "user", Content: c.prompts[c.asked%len(c.prompts)]}})
		if err != nil {
			return 0, err
		}
		c.asked++
		answer, err := c.ring.ask(ctx, query.Request{
			Prompt: prompt, MaxTokens: c.answer, Stops: c.ring.client.Stops,
			Sampling: sample.Params{Temperature: temperature, Seed: c.seed + uint64(c.asked)},
		})
		if err != nil {
			return 0, err
		}
		answers = append(answers, answer)
		c.tokens, c.quoted = c.tokens+len(answer.Tokens), c.quoted+quoted(prompt, answer.Tokens)
		c.drafted, c.guessed = c.drafted+answer.Drafted, c.guessed+answer.Guessed
	}
	return decodeSpeed(answers...), nil
}

func (c *chat) note() string {
	return fmt.Sprintf("%d answers of %d tokens in all, %d%% quoted from the prompt; %d of %d drafts were right",
		c.asked, c.tokens, 100*c.quoted/c.tokens, c.guessed, c.drafted)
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
