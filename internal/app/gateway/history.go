package gateway

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/model/text"
)

// habits are what a chat template does with each part of a chat. Many leave some out without a word.
type habits struct {
	dialect *dialect
	// These say what it shows.
	calls, results, firstSystem, laterSystem bool
}

// findHabits has the template write some chats.
func findHabits(codec *text.Codec) habits {
	const id, word = "123456789", "probe_word"
	render := func(tools []json.RawMessage, messages ...text.Message) string {
		written, _ := codec.Render(text.Chat{Messages: messages, Tools: tools}, time.Time{}) // A failure shows nothing.
		return written
	}
	hello, system := text.Message{Role: "user", Content: "Hello"}, text.Message{Role: "system", Content: word}
	called := render([]json.RawMessage{[]byte(`{"type": "function", "function": {"name": "probe", "description": "A tool",
			"parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "A word"}}}}}`)},
		hello,
		text.Message{Role: "assistant", ToolCalls: []text.ToolCall{{ID: id, Name: "probe", Arguments: `{"a": "probe_argument"}`}}},
		text.Message{Role: "tool", Content: word, ToolCallID: id})
	h := habits{
		dialect: generic, calls: strings.Contains(called, "probe_argument"), results: strings.Contains(called, word),
		firstSystem: strings.Contains(render(nil, system, hello), word),
		laterSystem: strings.Count(render(nil, system, hello, text.Message{Role: "assistant", Content: "Hi"}, system, hello), word) == 2,
	}
	if !codec.UsesTools() {
		called = render(nil, text.Message{Role: "system", Content: word, Tools: "[]"}, hello)
	}
	for _, d := range dialects {
		if slices.ContainsFunc(d.signs, func(sign string) bool { return strings.Contains(called, sign) }) && d.inSystem != codec.UsesTools() {
			h.dialect = d
			break
		}
	}
	return h
}

// fit rewrites a chat so that the template shows all of it, and these tools.
func (h habits) fit(chat *text.Chat, form text.Form, tools []json.RawMessage) {
	for _, m := range chat.Messages {
		for i, c := range m.ToolCalls {
			m.ToolCalls[i].Arguments = asObject(c.Arguments)
		}
	}
	if h.dialect == generic {
		explainTools(chat, tools)
	} else {
		h.fitCalls(chat, form)
		h.showTools(chat, form, tools)
	}
	h.fitSystem(chat)
}

func (h habits) showTools(chat *text.Chat, form text.Form, tools []json.RawMessage) {
	if chat.Tools = tools; len(tools) == 0 || len(chat.Messages) == 0 {
		return
	}
	var functions []string
	for i, written := range tools {
		var t tool
		_ = json.Unmarshal(written, &t) // It has been read once.
		if form.HasChannels() {         // gpt-oss's template fails without a description.
			tools[i] = marshal(t)
		}
		t.Function.Strict = false
		functions = append(functions, string(marshal(t.Function)))
	}
	if h.dialect.inSystem {
		if chat.Messages[0].Role != "system" {
			instruct(chat, "You are a helpful assistant with some tools.") // as in Phi-4-mini's model card
		}
		chat.Messages[0].Tools = "[" + strings.Join(functions, ", ") + "]"
	}
}

func (h habits) fitCalls(chat *text.Chat, form text.Form) {
	if h.dialect.shortIDs {
		shortenIDs(chat.Messages)
	}
	if h.dialect.between == "" {
		chat.Messages = oneCallEach(chat.Messages)
	}
	for i := range chat.Messages {
		switch m := &chat.Messages[i]; {
		case m.Role == "tool" && !h.results:
			m.Role = "user"
		case len(m.ToolCalls) == 0:
		case !h.calls:
			var calls []call
			for _, c := range m.ToolCalls {
				calls = append(calls, call{name: c.Name, arguments: c.Arguments})
			}
			if m.Suffix, m.ToolCalls = h.dialect.spell(calls...), nil; m.Content != "" {
				m.Content += "\n"
			}
		case form.HasChannels(): // gpt-oss's template refuses a call with both.
			m.Reasoning, m.Content = joined(m.Reasoning, m.Content), ""
		}
	}
}

func joined(paragraphs ...string) string {
	return strings.Join(slices.DeleteFunc(paragraphs, func(s string) bool { return s == "" }), "\n\n")
}

// oneCallEach gives each of several calls a message of its own, with its result after it.
func oneCallEach(messages []text.Message) (split []text.Message) {
	for len(messages) > 0 {
		m, end := messages[0], 1
		if len(m.ToolCalls) < 2 {
			split, messages = append(split, m), messages[1:]
			continue
		}
		results := map[string][]text.Message{}
		for ; end < len(messages) && messages[end].Role == "tool"; end++ {
			results[messages[end].ToolCallID] = append(results[messages[end].ToolCallID], messages[end])
		}
		for _, c := range m.ToolCalls {
			m.ToolCalls = []text.ToolCall{c}
			split = append(append(split, m), results[c.ID]...)
			m = text.Message{Role: m.Role}
			delete(results, c.ID)
		}
		split = append(split, slices.DeleteFunc(slices.Clone(messages[1:end]), func(r text.Message) bool { return results[r.ToolCallID] == nil })...)
		messages = messages[end:]
	}
	return split
}

// fitSystem joins the system messages that open a chat, and makes a user's of any other that the template has no place for.
func (h habits) fitSystem(chat *text.Chat) {
	if h.laterSystem {
		return
	}
	var opening []string
	for _, m := range chat.Messages {
		if m.Role != "system" {
			break
		}
		opening = append(opening, m.Content)
	}
	if n := len(opening); n > 1 {
		chat.Messages[0].Content = joined(opening...)
		chat.Messages = slices.Delete(chat.Messages, 1, n)
	}
	for i, m := range chat.Messages {
		if m.Role == "system" && (i > 0 || !h.firstSystem) {
			chat.Messages[i].Role = "user"
		}
	}
}

// alternate is for a template that insists that the user and the assistant take turns.
func alternate(messages []text.Message) (turns []text.Message) {
	var contents [][]string // of each turn
	for _, m := range messages {
		last := len(turns) - 1
		switch {
		case last < 0:
		case m.Role == turns[last].Role && m.Role != "tool" && len(turns[last].ToolCalls)+turns[last].Suffix.Len() == 0:
			turns[last].ToolCalls, turns[last].Suffix, contents[last] = m.ToolCalls, m.Suffix, append(contents[last], m.Content)
			continue
		case m.Role == "user" && (turns[last].Role == "tool" || len(turns[last].ToolCalls) > 0):
			turns, contents = append(turns, text.Message{Role: "assistant"}), append(contents, nil)
		}
		turns, contents = append(turns, m), append(contents, []string{m.Content})
	}
	for i := range turns {
		turns[i].Content = joined(contents[i]...)
	}
	return turns
}

// explainTools does in plain messages what a template that knows tools would do.
func explainTools(chat *text.Chat, tools []json.RawMessage) {
	var messages []text.Message
	var lines [][]string // of each message
	for i, m := range chat.Messages {
		written := []string{m.Content}
		if m.Role == "tool" {
			m, written[0] = text.Message{Role: "user"}, "The tool returned: "+m.Content
			if i > 0 && chat.Messages[i-1].Role == "tool" { // Many templates insist that turns alternate.
				lines[len(lines)-1] = append(lines[len(lines)-1], written[0])
				continue
			}
		}
		if len(m.ToolCalls) > 0 {
			written = slices.DeleteFunc([]string{strings.TrimSpace(m.Content)}, func(s string) bool { return s == "" })
		}
		for _, c := range m.ToolCalls {
			if len(tools) > 0 {
				written = append(written, generic.spell(call{name: c.Name, arguments: c.Arguments}).String())
			} else { // A copy of that form would not be read as a call.
				written = append(written, fmt.Sprintf("I will ask %s about %s.", c.Name, c.Arguments))
			}
		}
		m.ToolCalls = nil
		messages, lines = append(messages, m), append(lines, written)
	}
	for i := range messages {
		messages[i].Content = strings.Join(lines[i], "\n")
	}
	if chat.Messages = messages; len(tools) > 0 {
		list := "You can use these tools:\n"
		for _, t := range tools {
			list += string(compact(t)) + "\n"
		}
		instruct(chat, list+"To use one, answer in this form:\n"+generic.spell(call{name: "TOOL", arguments: `{"ARGUMENT": "VALUE"}`}).String())
	}
}

// shortenIDs keeps a chat that began with another model acceptable.
func shortenIDs(messages []text.Message) {
	shorten := func(id *string) {
		if *id != "" && len(*id) != callIDLength {
			*id = fmt.Sprintf("%x", sha256.Sum256([]byte(*id)))[:callIDLength]
		}
	}
	for i, m := range messages {
		shorten(&messages[i].ToolCallID)
		for k := range m.ToolCalls {
			shorten(&m.ToolCalls[k].ID)
		}
	}
}
