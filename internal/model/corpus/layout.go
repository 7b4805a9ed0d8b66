package corpus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const layoutNames = `"messages", "conversations", "prompt" and "completion", "instruction" and "output", or "text"`

// A layout is a set of fields in which trainers keep an example.
type layout struct {
	name, learnt string
	// needs has the names of each field that it must have.
	needs [][]string
	fill  func(r *record, values []json.RawMessage) error
}

const answersLearnt = "the assistant's answers"

// layouts is in order of precedence: data sets often keep a prompt or a rendered text beside their messages.
var layouts = []layout{
	{"messages", answersLearnt, [][]string{{"messages"}}, (*record).fillMessages},
	{"ShareGPT conversations", answersLearnt, [][]string{{"conversations", "conversation"}}, (*record).fillMessages},
	{"prompts and completions", "the completions", [][]string{{"prompt"}, {"completion"}}, (*record).fillCompletion},
	{"Alpaca instructions", "the outputs, as the assistant's answers", [][]string{{"instruction", "question", "prompt", "input"}, {"output", "response", "answer"}}, (*record).fillAlpaca},
	{"texts", "every token", [][]string{{"text"}}, (*record).fillText},
}

func chooseLayout(has func(name string) bool) (layout, bool) {
	for _, l := range layouts {
		if !slices.ContainsFunc(l.needs, func(names []string) bool { return !slices.ContainsFunc(names, has) }) {
			return l, true
		}
	}
	return layout{}, false
}

// A record is a row, in whichever layout. It is a conversation if it has messages, and otherwise a prompt and what follows it.
type record struct {
	layout   layout
	messages []json.RawMessage
	// context counts the first messages, which are never learnt.
	context      int
	tools        []json.RawMessage
	variables    map[string]json.RawMessage
	prompt, text string

	written map[string]json.RawMessage
	// rest are the fields that have not been read.
	rest fields
}

const saveRecords = `save the data with to_json(FILE, orient="records", lines=True), or with to_parquet(FILE)`

var (
	wholeColumn = regexp.MustCompile(`^\{\s*"\d+"\s*:`)
	// pythonMessages finds a list of messages in a cell that pandas or datasets wrote, in Python's notation.
	pythonMessages = regexp.MustCompile(`(?s)^"\[\{'(role|from|content|value)': .*\}\]"$`)
)

const errNothingToLearn = leftOut("with no answer or text to learn")

func parseRecord(line string) (r record, err error) {
	var written map[string]json.RawMessage
	if r.rest, err = decode("a line", []byte(line), &written); err != nil {
		return r, err
	}
	r.written = map[string]json.RawMessage{}
	for name, value := range written {
		if _, filled := r.rest[fieldName(name)]; filled || r.written[fieldName(name)] == nil {
			r.written[fieldName(name)] = value
		}
	}
	var found bool
	if r.layout, found = chooseLayout(r.isFilled); !found || r.lacksAnswer() {
		if _, found := chooseLayout(r.isWritten); found {
			return r, errNothingToLearn
		}
		return r, errors.New("it has no " + layoutNames + ": rename its fields")
	}
	if learn, _, err := r.rest.takeLearn(); !learn {
		return r, cmp.Or[error](err, leftOut("marked as not to be learnt"))
	}
	var values []json.RawMessage
	for _, names := range r.layout.needs {
		if values = append(values, r.take(names...)); wholeColumn.Match(values[len(values)-1]) {
			return r, errors.New("it has whole columns, as pandas writes by default: " + saveRecords)
		}
	}
	if err := r.layout.fill(&r, values); err != nil {
		return r, err
	}
	if r.messages == nil {
		return r, r.rest.refuseRest("system", "completion", "tools", "chat_template_kwargs", "chosen", "rejected", "choices")
	}
	if err := r.takeChatFields(); err != nil {
		return r, err
	}
	return r, r.rest.refuseRest("completion", "functions", "documents", "image", "images", "chosen", "rejected", "choices")
}

// lacksAnswer finds a row whose answer is empty, which a "text" beside it must not stand in for.
func (r *record) lacksAnswer() bool {
	return r.layout.needs[0][0] == "text" && slices.ContainsFunc(layouts, func(l layout) bool {
		return len(l.needs) == 2 && slices.ContainsFunc(l.needs[0], r.isFilled) && slices.ContainsFunc(l.needs[1], r.isWritten)
	})
}

func (r *record) isFilled(name string) bool  { return r.rest[name] != nil }
func (r *record) isWritten(name string) bool { return r.written[name] != nil }

// take returns the first of the fields that is filled in, or nil.
func (r *record) take(names ...string) json.RawMessage {
	for _, name := range names {
		if r.rest[name] != nil {
			delete(r.rest, name)
			return r.written[name]
		}
	}
	return nil
}

// words reads a string, or a number as it is written, since a table's cell would give that. Nil is empty.
func words(what string, value json.RawMessage) (s string, _ error) {
	var number json.Number
	switch {
	case value == nil || json.Unmarshal(value, &s) == nil:
		return s, nil
	case json.Unmarshal(value, &number) == nil:
		return number.String(), nil
	}
	return "", fmt.Errorf("its %s is not text: write it as a string", what)
}

// structure reads a list or an object, which tables and some data sets keep in a string. Nil is empty.
func structure(what string, value json.RawMessage, into any) error {
	var inner string
	if json.Unmarshal(value, &inner) == nil {
		if value = []byte(inner); !json.Valid(value) {
			return fmt.Errorf("its %s is a string that does not hold JSON: write JSON there, with double quotes, or in Python %s", what, saveRecords)
		}
	}
	if value == nil {
		return nil
	}
	_, err := decode(what, value, into)
	return err
}

func newMessage(role, content string) json.RawMessage {
	written, _ := json.Marshal(map[string]string{"role": role, "content": content}) // Strings always encode.
	return written
}

func (r *record) fillText(values []json.RawMessage) (err error) {
	r.text, err = words(`"text"`, values[0])
	r.text = strings.TrimSpace(r.text)
	return err
}

func (r *record) fillMessages(values []json.RawMessage) error {
	r.messages = []json.RawMessage{}
	return structure("messages", values[0], &r.messages)
}

// fillCompletion follows TRL: strings are joined as they stand, and lists of messages go through the template.
func (r *record) fillCompletion(values []json.RawMessage) (err error) {
	var prompt, completion []json.RawMessage
	if prompt, r.prompt, err = turns("prompt", "user", values[0]); err != nil {
		return err
	}
	if completion, r.text, err = turns("completion", assistant, values[1]); err != nil {
		return err
	}
	if r.prompt == "" || r.text == "" || slices.ContainsFunc([]string{"system", "system_prompt", "tools"}, r.isFilled) {
		r.messages, r.context = append(prompt, completion...), len(prompt)
	}
	return nil
}

// turns reads a list of messages, or text, which it also returns as one message.
func turns(what, role string, value json.RawMessage) (messages []json.RawMessage, plain string, err error) {
	var speakers []struct{ Role, From string }
	isChat := structure(what, value, &speakers) == nil && len(speakers) > 0 && speakers[0].Role+speakers[0].From != ""
	if isChat || bytes.HasPrefix(value, []byte("[")) || pythonMessages.Match(value) {
		err = structure(what, value, &messages)
		return messages, "", err
	}
	plain, err = words(what, value)
	return []json.RawMessage{newMessage(role, plain)}, plain, err
}

func (r *record) fillAlpaca(values []json.RawMessage) error {
	instruction, errInstruction := words("instruction", values[0])
	input, errInput := words("input", r.take("input", "context"))
	output, errOutput := words("output", values[1])
	var history [][]string // LLaMA-Factory's earlier turns
	if err := cmp.Or(errInstruction, errInput, errOutput, structure("history", r.take("history"), &history)); err != nil {
		return err
	}
	if strings.TrimSpace(input) != "" {
		instruction += "\n\n" + input
	}
	for _, turn := range append(history, []string{instruction, output}) {
		if len(turn) != 2 {
			return errors.New(`its "history" is not a list of [instruction, output] pairs: write it so, or use "messages"`)
		}
		r.messages = append(r.messages, newMessage("user", turn[0]), newMessage(assistant, turn[1]))
	}
	return nil
}

// takeChatFields reads what any conversation may have beside its messages.
func (r *record) takeChatFields() error {
	system, err := words(`"system"`, r.take("system", "system_prompt"))
	if err := cmp.Or(err, structure("tools", r.take("tools"), &r.tools), structure("chat_template_kwargs", r.take("chat_template_kwargs"), &r.variables)); err != nil {
		return err
	}
	if strings.TrimSpace(system) == "" || len(r.messages) == 0 {
		return nil
	}
	first, _, err := parseMessage(r.messages[0])
	if err != nil || first.Role != "system" {
		r.messages, r.context = slices.Insert(r.messages, 0, newMessage("system", system)), r.context+1
	} else if first.Content != system {
		return errors.New(`its "system" differs from its system message: remove one`)
	}
	return nil
}
