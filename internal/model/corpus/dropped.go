package corpus

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/model/text/origin"
)

// A dropped is a part of a conversation that the chat template leaves out.
type dropped struct {
	message      int
	part, remedy string
}

func (d *dropped) Error() string {
	return fmt.Sprintf("message %d: the model's chat template leaves out its %s: %s", d.message+1, d.part, d.remedy)
}

// findDropped has a copy of a chat written with a tracer at both ends of each part, and returns a *dropped if one is missing.
// It passes over the reasoning of earlier answers, which is left out when the model is served too, and learnt in its own turn.
func (r reader) findDropped(chat text.Chat, write writer) error {
	var parts []dropped
	tracer := func(number int) string { return fmt.Sprintf("gimbal%dtracer", number) }
	chat.Messages = slices.Clone(chat.Messages)
	for i := range chat.Messages {
		trace := func(value, part, remedy string) string {
			if strings.TrimSpace(value) == "" {
				return value
			}
			parts = append(parts, dropped{i, part, remedy}, dropped{i, part, remedy})
			return tracer(len(parts)-2) + value + tracer(len(parts)-1)
		}
		m := &chat.Messages[i]
		thought, content := r.codec.CutThought(*m)
		if i == len(chat.Messages)-1 {
			const remedy = `write it at the start of "content" as <think>...</think>, remove it, or choose a model that reasons`
			m.Reasoning = trace(m.Reasoning, "reasoning", remedy)
			if inside, closed := strings.CutSuffix(thought, text.ThoughtEnd); closed {
				thought = text.ThoughtStart + trace(withoutOpening(inside), "reasoning", remedy) + text.ThoughtEnd
			}
		}
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for k, call := range m.ToolCalls {
			m.ToolCalls[k].Name = trace(call.Name, "tool calls", `write them in "content", or choose a model that calls tools`)
		}
		if len(m.ToolCalls) > 0 {
			content = trace(content, `"content", since it has tool calls`, `remove the "content", or choose another model`)
		} else {
			content = trace(content, `"content", as that of the role `+m.Role, "move it into a message of the user's, or remove it")
		}
		if m.Content = thought + content; m.Role != "tool" { // A result's name only says which call it answers.
			m.Name = trace(m.Name, `"name"`, `write it in "content", or remove it`)
		}
	}
	prompt, answer, err := write(chat)
	if err != nil {
		return fmt.Errorf("message %d: %w", len(chat.Messages), err)
	}
	written := strings.ToLower(prompt.String() + r.beforeStop(answer))
	for number := range parts {
		if !strings.Contains(written, tracer(number)) {
			return &parts[number]
		}
	}
	return nil
}

func withoutOpening(thought string) string {
	return strings.TrimPrefix(strings.TrimSpace(thought), text.ThoughtStart)
}

// beforeStop returns as much of an answer as is learnt.
func (r reader) beforeStop(answer origin.Text) string {
	at := 0
	for run := range answer.Runs() {
		if run.IsOwn() && slices.ContainsFunc(r.codec.Stops(), func(id int32) bool {
			return r.codec.IsSpecial(id) && strings.Contains(run.String(), r.codec.Piece(id))
		}) {
			break
		}
		at += run.Len()
	}
	return answer.String()[:at]
}
