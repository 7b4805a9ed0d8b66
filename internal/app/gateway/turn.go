package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/model/text/origin"
)

const noEffort = "none"

var (
	anyObject = json.RawMessage(`{"type":"object"}`)
	efforts   = []string{noEffort, "minimal", "low", "medium", "high", "xhigh", "max"}
)

// A turn asks for the next message of a chat. Each of the APIs for chats is read into one.
type turn struct {
	param string // the option that holds the messages
	chat  text.Chat
	box   toolbox
	// schema, or else choices, is what an answer in words must follow. instruction tells the model.
	schema      json.RawMessage
	choices     []string
	instruction string
	// effort is empty, and budget 0, for a model that is left to think as it will.
	effort string
	budget int
}

// newTurn takes the options that other servers have added to all of those APIs.
func newTurn(f *fields, param string) *turn {
	t := &turn{param: param, chat: text.Chat{Variables: map[string]json.RawMessage{}}, box: toolbox{several: true}}
	f.take("chat_template_kwargs", &t.chat.Variables)
	budget := -1
	for _, name := range []string{"thinking_budget_tokens", "reasoning_budget_tokens", "thinking_token_budget"} { // llama.cpp's two, and vLLM's
		budget = within(f, name, budget, -1, math.MaxInt32)
	}
	if t.budget = max(budget, 0); budget == 0 {
		t.effort = noEffort
	}
	return t
}

// setEffort yields to a budget of no tokens.
func (t *turn) setEffort(f *fields, param, effort string) {
	if t.effort = cmp.Or(t.effort, effort); effort != "" && !slices.Contains(efforts, effort) {
		f.invalid(param, "%s is %.40q, and must be one of %s", param, effort, strings.Join(efforts, ", "))
	}
}

// setFormat takes a format of OpenAI's. The model is shown a schema, since its descriptions are instructions.
func (t *turn) setFormat(f *fields, param, kind, description string, schema json.RawMessage) {
	switch {
	case kind == "text" || kind == "" && isAbsent(schema):
	case kind != "json_object" && kind != "json_schema":
		f.unsupported(param+".type", "use text, json_object or json_schema")
	case !isAbsent(schema):
		t.schema = compact(schema)
		if err := grammar.JSON(t.schema).Check(); err != nil {
			f.fail("invalid_json_schema", param, "%s: %v", param, err)
		}
		t.instruction = strings.TrimSpace(fmt.Sprintf("Answer with JSON that follows this schema: %s\n%s", t.schema, description))
	case kind == "json_object":
		t.schema = anyObject
	default:
		f.fail("missing_required_parameter", param, "%s needs a schema", param)
	}
}

// add appends a message, or a part of one: an assistant's reasoning, words and calls may each come by themselves.
func (t *turn) add(f *fields, part text.Message) {
	for _, c := range part.ToolCalls {
		_, values := countValues(c.Arguments) // The template gets them decoded.
		if f.spend(t.param, values); c.Name == "" {
			f.invalid(t.param, "each call in %s must name a function", t.param)
		}
	}
	if n := len(t.chat.Messages); n > 0 && part.Role == "assistant" {
		switch last := &t.chat.Messages[n-1]; {
		case last.Role != part.Role:
		case part.Content+part.Reasoning == "" && part.ToolCalls != nil:
			last.ToolCalls = append(last.ToolCalls, part.ToolCalls...)
			return
		case last.Content == "" && last.ToolCalls == nil && last.Reasoning != "" && part.Reasoning == "":
			last.Content, last.ToolCalls = part.Content, part.ToolCalls
			return
		}
	}
	t.chat.Messages = append(t.chat.Messages, part)
}

// instruct adds to the system message.
func instruct(chat *text.Chat, instruction string) {
	switch {
	case len(chat.Messages) == 0 || instruction == "": // The codec refuses an empty chat.
	case chat.Messages[0].Role == "system":
		chat.Messages[0].Content += "\n\n" + instruction
	default:
		chat.Messages = slices.Insert(chat.Messages, 0, text.Message{Role: "system", Content: instruction})
	}
}

// prepare gives a job its prompt, and the means to keep the answer to a form that can be read back.
func (g *gateway) prepare(f *fields, j *job, t *turn) *job {
	if f.err != nil {
		return j
	}
	h, q, last := g.habits(), &j.question, len(t.chat.Messages)-1
	if h.dialect == generic && !g.Codec.UsesTools() && !t.box.forced && last >= 0 && t.chat.Messages[last].Role == "tool" {
		t.box = toolbox{} // An untrained model would copy its earlier call, and an agent would loop for ever.
	}
	var begun string // the answer that is to be continued
	if t.chat.Continue && last >= 0 {
		m := t.chat.Messages[last]
		switch _, begun = g.Codec.CutThought(m); {
		case len(m.ToolCalls) > 0:
			f.invalid(t.param, "a message with calls cannot be continued; add their results")
		case m.Role == "assistant" && m.Content+m.Reasoning == "": // It is a new turn, which may open with a thought.
			t.chat.Messages, t.chat.Continue, t.chat.Variables["add_generation_prompt"] = t.chat.Messages[:last], false, marshal(true)
		}
	}
	instruct(&t.chat, t.instruction)
	h.fit(&t.chat, g.Codec.Form(), t.box.shown)
	g.passEffort(t)

	ids, phase, err := g.encodeTurn(t, j.tokenLimit(g.Manifest.Config.Context))
	if errors.Is(err, text.ErrNoTemplate) {
		err = errors.New("this model has no chat template, so it is probably a base model: use /v1/completions")
	}
	if q.Phase = phase; err == nil {
		if phase == text.Opening {
			phase = g.Codec.PhaseAfter(ids)
		}
		g.shapeAnswer(f, j, t, phase)
	}
	if t.schema != nil || t.choices != nil { // The grammar goes on from what the answer already has.
		q.Answered = g.tokensOfEnd(ids, begun)
	}
	g.addPrompt(f, j, t.param, prompt{ids: ids}, err)
	return j
}

// tokensOfEnd counts the tokens that spell the end of a prompt. Its template may or may not have trimmed that.
func (g *gateway) tokensOfEnd(ids []int32, end string) (count int) {
	whole := len(strings.TrimSpace(end))
	for left := whole; left > 0 && count < len(ids)-1; count++ {
		piece := g.Codec.Piece(ids[len(ids)-1-count])
		if left == whole {
			piece = strings.TrimRightFunc(piece, unicode.IsSpace)
		}
		left -= len(piece)
	}
	return count
}

func (g *gateway) shapeAnswer(f *fields, j *job, t *turn, phase text.Phase) {
	d, q := g.habits().dialect, &j.question
	for i, tool := range t.box.callable {
		// A schema fixes the order of arguments, which can cost an optional one. A model that knows tools is better without.
		if d != generic && !t.box.forced && !tool.Function.Strict {
			t.box.callable[i].enforced = anyObject
		}
	}
	if q.Grammar = g.constrain(t, d, phase); q.Grammar == nil {
		return
	}
	if err := q.Grammar.Check(); err != nil {
		f.invalid("tools", "tools: %v", err)
	}
	if tools, isJSON, flag := t.box.callable, t.schema != nil, g.Codec.Flagger(q.Grammar.Markers); len(tools) > 0 {
		q.Flagged, j.toolFormat = true, d.name
		j.newCallReader = func() *callReader { return d.reader(tools, isJSON, flag) }
	}
}

// passEffort sets the template's variables, unless the caller has.
func (g *gateway) passEffort(t *turn) {
	if t.effort == "" {
		return
	}
	effort := t.effort
	if g.Codec.Form().HasChannels() { // gpt-oss knows three.
		effort = efforts[min(max(slices.Index(efforts, effort), slices.Index(efforts, "low")), slices.Index(efforts, "high"))]
	}
	for name, value := range map[string]any{"reasoning_effort": effort, "enable_thinking": t.effort != noEffort} {
		if t.chat.Variables[name] == nil {
			t.chat.Variables[name] = marshal(value)
		}
	}
}

// layOutRefused rewrites a chat that the template has refused: its tools if they are a cause, and then its turns.
func (g *gateway) layOutRefused(chat text.Chat) (origin.Text, error) {
	greeting := text.Chat{Messages: []text.Message{{Role: "user", Content: "Hello"}}, Tools: chat.Tools}
	if _, err := g.Codec.Layout(greeting, time.Now()); err != nil {
		chat.Tools = plainTools(chat.Tools)
		if prompt, err := g.Codec.Layout(chat, time.Now()); err == nil {
			return prompt, nil
		}
	}
	chat.Messages = alternate(chat.Messages)
	return g.Codec.Layout(chat, time.Now())
}

// encodeTurn returns the phase of a message that is continued.
func (g *gateway) encodeTurn(t *turn, limit int) (_ []int32, phase text.Phase, _ error) {
	chat, form, thought := t.chat, g.Codec.Form(), ""
	if last := len(chat.Messages) - 1; chat.Continue && last >= 0 {
		m := chat.Messages[last]
		tagged, answer := g.Codec.CutThought(m)
		// A template would close a thought that is unfinished.
		if phase = text.Answering; answer == "" && tagged+m.Reasoning != "" && !strings.HasSuffix(tagged, text.ThoughtEnd) {
			phase, thought = text.Thinking, m.Reasoning+strings.TrimPrefix(strings.TrimLeft(tagged, " \n"), text.ThoughtStart)
			chat.Messages, chat.Continue = chat.Messages[:last], false
			chat.Variables["enable_thinking"], chat.Variables["add_generation_prompt"] = marshal(true), marshal(true)
		}
	}
	prompt, err := g.Codec.Layout(chat, time.Now())
	if err != nil && !errors.Is(err, text.ErrNoTemplate) {
		if g.saysTooMuch(chat, limit) { // A template has limits of its own.
			return nil, phase, text.ErrTooLong
		}
		prompt, err = g.layOutRefused(chat)
	}
	if err != nil {
		return nil, phase, err
	}
	switch opened := strings.HasSuffix(strings.TrimSpace(prompt.String()), form.Start); {
	case phase == text.Thinking && opened:
		prompt = origin.Concat(prompt, origin.Given(strings.TrimLeft(thought, "\n")))
	case phase == text.Thinking:
		prompt = origin.Concat(prompt, origin.Own(form.Start), origin.Given(thought))
	case phase == text.Opening && opened && t.effort == noEffort: // The template has no switch.
		prompt = origin.Concat(prompt, origin.Own("\n"+form.End+"\n\n"))
	}
	if err := g.Codec.CheckLength(prompt, limit); err != nil {
		return nil, phase, err
	}
	ids, err := g.Codec.EncodeLayout(prompt)
	return ids, phase, err
}
