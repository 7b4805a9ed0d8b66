package text

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/gimbal/gimbal/internal/model/text/origin"
	"github.com/gimbal/gimbal/internal/model/text/template"
)

// ErrNoTemplate is the error for a chat with a model that cannot chat.
var ErrNoTemplate = errors.New("this model has no chat template, so it is probably a base model: use --raw to have it continue your text, or choose an instruct model")

// Chat holds the arguments of transformers' apply_chat_template.
type Chat struct {
	Messages []Message `json:"messages"`
	// Tools are passed on as they are, each {"type": "function", "function": {...}}.
	Tools []json.RawMessage `json:"tools,omitempty"`
	// Variables are further names for the template, such as enable_thinking.
	Variables map[string]json.RawMessage `json:"variables,omitempty"`
	// Continue leaves the last message open, for the model to go on with.
	Continue bool `json:"continue,omitempty"`
}

// Message is one turn of a chat. The template sees only the optional fields that are set.
type Message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Reasoning  string     `json:"reasoning_content,omitempty"`
	Name       string     `json:"name,omitempty"`
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
	// Suffix follows the content, and may have markers. It holds the calls that a template has no place for.
	Suffix origin.Text `json:"-"`
	// Tools is the JSON that Phi-4-mini's template looks for in a system message.
	Tools string `json:"-"`
}

// ToolCall is a call that the assistant made earlier.
type ToolCall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is JSON. An empty string stands for no arguments.
	Arguments string `json:"arguments"`
}

// EncodeChat tokenizes a chat without tools, up to where the assistant's answer starts.
func (c *Codec) EncodeChat(messages []Message) ([]int32, error) {
	return c.EncodePrompt(Chat{Messages: messages})
}

// EncodePrompt tokenizes a chat, up to where the assistant's answer starts.
func (c *Codec) EncodePrompt(chat Chat) ([]int32, error) {
	prompt, err := c.Layout(chat, time.Now())
	if err != nil {
		return nil, err
	}
	return c.EncodeLayout(prompt)
}

// EncodeLayout tokenizes what Layout returned. Only the template's own markers become control tokens.
func (c *Codec) EncodeLayout(prompt origin.Text) ([]int32, error) { return c.words.EncodeMixed(prompt) }

// EncodeRendered tokenizes text in which every marker counts, so never a chat with a caller's words. It adds no BOS.
func (c *Codec) EncodeRendered(prompt string) ([]int32, error) { return c.words.Encode(prompt, false) }

// Render returns a chat's prompt as text.
func (c *Codec) Render(chat Chat, now time.Time) (string, error) {
	prompt, err := c.Layout(chat, now)
	return prompt.String(), err
}

// Layout returns a chat's prompt, and which parts of it the template wrote. Some templates print the date.
func (c *Codec) Layout(chat Chat, now time.Time) (origin.Text, error) {
	var style callStyle
	for _, m := range chat.Messages {
		if len(m.ToolCalls) > 0 {
			style = c.callStyle()
		}
	}
	if chat.Continue && len(chat.Messages) > 0 {
		return c.renderOpen(chat, style, now)
	}
	return c.render(chat, style, now)
}

// renderOpen cuts the prompt where the last message ends, as transformers' continue_final_message does.
func (c *Codec) renderOpen(chat Chat, style callStyle, now time.Time) (origin.Text, error) {
	const tag = "GO_ON_FROM_HERE"
	variables := map[string]json.RawMessage{}
	maps.Copy(variables, chat.Variables)
	variables["add_generation_prompt"] = []byte("false")
	chat.Messages, chat.Variables = slices.Clone(chat.Messages), variables
	chat.Messages[len(chat.Messages)-1].Content += tag + " "
	prompt, err := c.render(chat, style, now)
	if err != nil {
		return prompt, err
	}
	at := strings.LastIndex(prompt.String(), tag)
	if at < 0 {
		return origin.Text{}, errors.New("the model's chat template leaves out the last message, so it cannot be continued")
	}
	before := prompt.String()[:at]
	if !strings.HasPrefix(prompt.String()[at:], tag+" ") { // The template trims its messages.
		before = strings.TrimRightFunc(before, unicode.IsSpace)
	}
	return prompt.Slice(0, len(before)), nil
}

func (c *Codec) render(chat Chat, style callStyle, now time.Time) (origin.Text, error) {
	load := c.chatTemplate
	if len(chat.Tools) > 0 {
		load = c.toolTemplate
	}
	layout, err := load()
	if err != nil {
		return origin.Text{}, err
	}
	variables, err := c.variables(chat, style)
	if err != nil {
		return origin.Text{}, err
	}
	prompt, err := layout.Render(variables, now, c.isMarker)
	if err != nil {
		return origin.Text{}, fmt.Errorf("the model's chat template failed (%w): change the messages, or use --raw", err)
	}
	return prompt, nil
}

func parseTemplate(source string) (*template.Template, error) {
	if source == "" {
		return nil, ErrNoTemplate
	}
	parsed, err := template.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("cannot read the model's chat template (%w): use --raw and format the prompt yourself", err)
	}
	return parsed, nil
}

func (c *Codec) variables(chat Chat, style callStyle) (_ map[string]any, err error) {
	if len(chat.Messages) == 0 {
		return nil, errors.New("the chat is empty: send at least one message")
	}
	variables := c.defaultVariables()
	for name, value := range chat.Variables {
		if name == "messages" || name == "tools" {
			return nil, fmt.Errorf("%q cannot be a template variable: send it as part of the chat", name)
		}
		if variables[name], err = template.FromJSON(value); err != nil {
			return nil, fmt.Errorf("the template variable %.60q is not valid JSON: %w", name, err)
		}
	}
	turns, tools := make([]any, len(chat.Messages)), make([]any, len(chat.Tools))
	for i, m := range chat.Messages {
		var content any = c.content(m)
		if c.wantsParts() {
			content = asParts(content)
		}
		if turns[i], err = style.turn(m, content); err != nil {
			return nil, fmt.Errorf("messages[%d]: %w", i, err)
		}
	}
	for i, tool := range chat.Tools {
		if tools[i], err = template.FromJSON(tool); err != nil {
			return nil, fmt.Errorf("tools[%d] is not valid JSON: %w", i, err)
		}
	}
	if variables["messages"] = turns; len(tools) > 0 {
		variables["tools"] = tools
	}
	return variables, nil
}

func (c *Codec) defaultVariables() map[string]any {
	variables := map[string]any{"add_generation_prompt": true, "tools": nil, "documents": nil}
	for name, token := range c.special {
		variables[name] = origin.Own(token)
	}
	return variables
}

func asParts(content any) []any { return []any{template.NewDict("type", "text", "text", content)} }

// findWantsParts reports whether the template reads content only as a list of parts. LLaVA's and SmolVLM's would leave out a string.
func (c *Codec) findWantsParts() bool {
	const words = "gimbal0probe"
	layout, err := c.chatTemplate()
	shows := func(content any) bool {
		variables := c.defaultVariables()
		variables["messages"] = []any{template.NewDict("role", "user", "content", content)}
		prompt, err := layout.Render(variables, time.Time{}, c.isMarker)
		return err == nil && strings.Contains(prompt.String(), words)
	}
	return err == nil && !shows(words) && shows(asParts(words))
}

// callStyle is how a template wants earlier tool calls. Most take the zero
// value; DeepSeek's skips a call unless its content is none, and joins its
// arguments as a string.
type callStyle struct{ noneContent, stringArguments bool }

func (s callStyle) turn(m Message, content any) (*template.Dict, error) {
	if s.noneContent && m.Content == "" && len(m.ToolCalls) > 0 {
		content = nil
	}
	role := origin.Given(m.Role)
	if slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, m.Role) {
		role = origin.Own(m.Role) // Some templates make a marker of it.
	}
	fields := []any{"role", role, "content", content}
	for _, optional := range [][2]string{
		{"reasoning_content", m.Reasoning}, {"thinking", m.Reasoning}, {"name", m.Name}, {"tool_call_id", m.ToolCallID}, {"tools", m.Tools},
	} {
		if optional[1] != "" {
			fields = append(fields, optional[0], optional[1])
		}
	}
	var calls []any
	for i, call := range m.ToolCalls {
		source := cmp.Or(strings.TrimSpace(call.Arguments), "{}")
		arguments, err := template.FromJSON([]byte(source))
		if err != nil {
			return nil, fmt.Errorf("the arguments of tool_calls[%d] are not valid JSON: %w", i, err)
		}
		if s.stringArguments {
			arguments = source
		}
		function := template.NewDict("name", call.Name, "arguments", arguments)
		calls = append(calls, template.NewDict("id", call.ID, "type", "function", "function", function))
	}
	if calls != nil {
		fields = append(fields, "tool_calls", calls)
	}
	return template.NewDict(fields...), nil
}
