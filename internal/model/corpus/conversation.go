package corpus

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// conversation puts each answer after the prompt that the model would be served for it. With most templates every
// prompt extends the turn before, which gives one example. Where a template rewrites earlier turns, as Qwen3's
// drops their reasoning and Mistral's moves the system message, the answer starts an example of its own.
func (r reader) conversation(chat text.Chat, learn []bool) (examples []Example, _ error) {
	for i, m := range chat.Messages {
		// An answer that was copied from a model whose prompt opens the thought has only the closing tag.
		if thought, _ := r.codec.CutThought(m); learn[i] && thought != "" && !strings.HasPrefix(strings.TrimSpace(thought), text.ThoughtStart) {
			chat.Messages[i].Content = text.ThoughtStart + "\n" + m.Content
		}
	}
	if len(chat.Tools) > 0 && !r.codec.UsesTools() {
		return nil, errors.New(`the model's chat template leaves out its "tools": describe them in a message, remove them, or choose a model that calls tools`)
	}
	for i := range chat.Messages {
		if !learn[i] {
			continue
		}
		answered := chat
		answered.Messages = chat.Messages[:i+1]
		write, err := r.faithfulWriter(answered)
		if err != nil {
			return nil, err
		}
		e, err := r.answer(answered, write)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		if len(e.Tokens) > r.window {
			return nil, r.tooLong()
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

// A writer returns the text that the model is given, and the text that it should write for a chat's last message.
type writer func(text.Chat) (prompt, answer origin.Text, err error)

// faithfulWriter returns one that leaves out nothing of a chat.
func (r reader) faithfulWriter(chat text.Chat) (writer, error) {
	err := r.findDropped(chat, r.render)
	if _, isDropped := errors.AsType[*dropped](err); isDropped && r.codec.Thinks() {
		return r.renderWithThought, r.findDropped(chat, r.renderWithThought)
	}
	return r.render, err
}

// answer returns an example whose targets are a chat's last message, up to the token that ends it.
func (r reader) answer(chat text.Chat, write writer) (Example, error) {
	stops := r.codec.Stops()
	prompt, answer, err := write(chat)
	if err != nil {
		return Example{}, err
	}
	given, err := r.codec.EncodeLayout(prompt)
	if err != nil {
		return Example{}, err
	}
	tokens, err := r.codec.EncodeLayout(origin.Concat(prompt, answer))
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

// render is the writer that follows the template.
func (r reader) render(chat text.Chat) (prompt, answer origin.Text, err error) {
	before, reply := cutReply(chat)
	through := func(last text.Message) (origin.Text, error) {
		variables := map[string]json.RawMessage{}
		maps.Copy(variables, chat.Variables)
		variables["add_generation_prompt"] = []byte("false")
		return r.template(text.Chat{Messages: append(before.Messages, last), Tools: chat.Tools, Variables: variables})
	}
	if prompt, err = r.template(before); err != nil {
		return prompt, answer, err
	}
	whole, err := through(reply)
	if err != nil {
		return prompt, answer, err
	}
	if strings.HasPrefix(whole.String(), prompt.String()) {
		return prompt, whole.From(prompt.Len()), nil
	}
	// The template words the prompt differently once it is answered. Another reply shows where this one starts.
	other, err := through(text.Message{Role: assistant, Content: "\U0010ffff"})
	if err != nil {
		return prompt, answer, err
	}
	opening := whole.String()[:xslices.CommonPrefix([]byte(whole.String()), []byte(other.String()))]
	if strings.HasPrefix(prompt.String(), opening) { // DeepSeek's prompt opens a thought that its answers lack
		return whole.Slice(0, len(opening)), whole.From(len(opening)), nil
	}
	if !strings.HasSuffix(prompt.String(), " ") {
		opening = strings.TrimRight(opening, " ")
	}
	return prompt, whole.From(len(opening)), nil
}

// renderWithThought is the writer for a template that drops even the last answer's reasoning, as DeepSeek-R1's does.
// It puts the thought where the model writes one, before the rest of the answer.
func (r reader) renderWithThought(chat text.Chat) (prompt, answer origin.Text, err error) {
	const opening = text.ThoughtStart + "\n"
	before, reply := cutReply(chat)
	thought, content := r.codec.CutThought(reply)
	reasoning := strings.Trim(cmp.Or(reply.Reasoning, withoutOpening(strings.TrimSuffix(thought, text.ThoughtEnd))), "\n")
	// With a blank field for reasoning, a closing tag in the rest is not taken for the end of another thought.
	reply.Reasoning, reply.Content = "\n", strings.TrimLeft(content, "\n")
	chat.Messages = append(before.Messages, reply)
	if prompt, answer, err = r.render(chat); err != nil {
		return prompt, answer, err
	}
	answer = origin.Concat(text.MarkThought(opening+reasoning+"\n"+text.ThoughtEnd), origin.Own("\n\n"), answer)
	served, err := r.template(before)
	if strings.HasPrefix(served.String(), prompt.String()+opening) {
		return served.Slice(0, prompt.Len()+len(opening)), answer.From(len(opening)), err
	}
	return prompt, answer, err
}

func cutReply(chat text.Chat) (before text.Chat, reply text.Message) {
	last := len(chat.Messages) - 1
	before, reply = chat, chat.Messages[last]
	before.Messages = chat.Messages[:last:last]
	return before, reply
}

// template replaces the codec's advice, which is for someone who chats.
func (r reader) template(chat text.Chat) (origin.Text, error) {
	rendered, err := r.codec.Layout(chat, r.now)
	if errors.Is(err, text.ErrNoTemplate) {
		return rendered, errors.New(`the model has no chat template: train it on plain text or {"text": "..."} lines`)
	}
	if cause := errors.Unwrap(err); cause != nil {
		return rendered, fmt.Errorf("the model's chat template cannot write it (%w): change the conversation, or remove the line", cause)
	}
	return rendered, err
}
