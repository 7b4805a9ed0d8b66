package corpus

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/text"
	"github.com/gimbal/gimbal/internal/xslices"
)

// conversation puts each answer after the prompt that the model would be served for it. With most templates every
// prompt extends the turn before, which gives one example. Where a template rewrites earlier turns, as Qwen3's
// drops their reasoning and Mistral's moves the system message, the answer starts an example of its own.
func (r reader) conversation(chat text.Chat, learn []bool) (examples []Example, _ error) {
	for i := range chat.Messages {
		if !learn[i] {
			continue
		}
		e, err := r.answer(chat.Messages[:i], chat.Messages[i], chat.Tools)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		if len(e.Tokens) > r.window {
			return nil, fmt.Errorf("the conversation has %d tokens by the end of message %d, and --window is %d: raise --window, or shorten it", len(e.Tokens), i+1, r.window)
		}
		if last := len(examples) - 1; last >= 0 && extends(e, examples[last]) {
			copy(e.Learn, examples[last].Learn)
			examples = examples[:last]
		}
		examples = append(examples, e)
	}
	return examples, nil
}

// extends reports whether the tokens before e's first target begin with all of earlier's.
func extends(e, earlier Example) bool {
	return xslices.CommonPrefix(e.Tokens[:slices.Index(e.Learn, true)], earlier.Tokens) == len(earlier.Tokens)
}

// answer returns an example whose targets are one reply, up to the token that ends it.
func (r reader) answer(before []text.Message, reply text.Message, tools []json.RawMessage) (Example, error) {
	stops := r.codec.Stops()
	for _, stop := range stops {
		if mark := r.codec.Piece(stop); r.codec.IsSpecial(stop) && strings.Contains(reply.Content, mark) {
			return Example{}, fmt.Errorf("it contains %s, which would end the answer: remove it, since the chat template adds its own", mark)
		}
	}
	prompt, answer, err := r.render(before, reply, tools)
	if err != nil {
		return Example{}, err
	}
	if r.dropsCalls(before, reply, tools, answer) {
		return Example{}, errors.New(`the model's chat template leaves out its tool calls: write them in "content", or choose a model that calls tools`)
	}
	given, err := r.codec.EncodeRendered(prompt)
	if err != nil {
		return Example{}, err
	}
	tokens, err := r.codec.EncodeRendered(prompt + answer)
	if err != nil {
		return Example{}, err
	}
	first := max(xslices.CommonPrefix(given, tokens), 1) // a token that straddles the seam is a target
	if first >= len(tokens) {
		return Example{}, errors.New(`the model's chat template leaves it out: use {"text": "..."} lines`)
	}
	if end := slices.IndexFunc(tokens[first:], func(id int32) bool { return r.codec.IsSpecial(id) && slices.Contains(stops, id) }); end >= 0 {
		tokens = tokens[:first+end+1]
	}
	return learning(tokens, first), nil
}

// dropsCalls reports whether the answer is the same without its tool calls. It would then teach the model to say nothing.
func (r reader) dropsCalls(before []text.Message, reply text.Message, tools []json.RawMessage, answer string) bool {
	if len(reply.ToolCalls) == 0 {
		return false
	}
	reply.ToolCalls = nil
	_, without, err := r.render(before, reply, tools)
	return err == nil && without == answer
}

// render returns the text that the model is given, and the text that the template writes for the reply.
func (r reader) render(before []text.Message, reply text.Message, tools []json.RawMessage) (prompt, answer string, err error) {
	through := func(last text.Message) (string, error) {
		closed := map[string]json.RawMessage{"add_generation_prompt": []byte("false")}
		return r.template(text.Chat{Messages: append(slices.Clip(before), last), Tools: tools, Variables: closed})
	}
	if prompt, err = r.template(text.Chat{Messages: before, Tools: tools}); err != nil {
		return "", "", err
	}
	whole, err := through(reply)
	if answer, ok := strings.CutPrefix(whole, prompt); ok || err != nil {
		return prompt, answer, err
	}
	// The template words the prompt differently once it is answered. Another reply shows where this one starts.
	other, err := through(text.Message{Role: assistant, Content: "\U0010ffff"})
	if err != nil {
		return "", "", err
	}
	opening := whole[:xslices.CommonPrefix([]byte(whole), []byte(other))]
	if strings.HasPrefix(prompt, opening) { // DeepSeek's prompt opens a thought that its answers lack
		return opening, whole[len(opening):], nil
	}
	if !strings.HasSuffix(prompt, " ") {
		opening = strings.TrimRight(opening, " ")
	}
	return prompt, whole[len(opening):], nil
}

// template replaces the codec's advice, which is for someone who chats.
func (r reader) template(chat text.Chat) (string, error) {
	rendered, err := r.codec.Render(chat, r.now)
	if errors.Is(err, text.ErrNoTemplate) {
		return "", errors.New(`the model has no chat template: train it on plain text or {"text": "..."} lines`)
	}
	if cause := errors.Unwrap(err); cause != nil {
		return "", fmt.Errorf("the model's chat template cannot write it (%w): change the conversation, or remove the line", cause)
	}
	return rendered, err
}
