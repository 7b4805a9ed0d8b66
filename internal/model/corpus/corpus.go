// Package corpus turns a file of training data into tokens, and marks those that the loss is taken on.
//
// The file is plain text, or JSON Lines in which each line is {"messages": [...]} or {"text": "..."}.
package corpus

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/bom"
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/model/text/origin"
)

const (
	// MaxFileBytes bounds a file. One text or conversation in it is also held to the tokenizer's limit of 8 MiB.
	MaxFileBytes = 64 << 20
	// maxTokens bounds the examples, which can outgrow the file: a template adds tokens, and may need a turn repeated.
	maxTokens = 32 << 20
)

// Example is one sequence to train on.
type Example struct {
	Tokens []int32
	// Learn says of each token whether it is a target. The first never is, and the last always.
	Learn []bool
}

// targets returns the positions of the targets.
func (e Example) targets() (positions []int) {
	for i, learn := range e.Learn {
		if learn {
			positions = append(positions, i)
		}
	}
	return positions
}

// learning returns an example whose targets are the tokens from first on.
func learning(tokens []int32, first int) Example {
	return Example{tokens, append(make([]bool, first), slices.Repeat([]bool{true}, len(tokens)-first)...)}
}

// Read returns a file's examples, in its order, each of at most window tokens. They have two targets or more in all,
// so that Split can hold one out. The name is for errors, and its extension can say that the file is JSON Lines.
func Read(name string, data []byte, codec *text.Codec, window int) ([]Example, error) {
	if window < 2 {
		return nil, fmt.Errorf("--window is %d, and must be at least 2", window)
	}
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB: train on a part of it", name, MaxFileBytes>>20)
	}
	content, err := text.Plain(name, data)
	if err != nil {
		return nil, err
	}
	r := reader{codec: codec, window: window, now: time.Now()}
	examples, err := r.file(name, content)
	if err != nil {
		return nil, err
	}
	if len(examples) == 0 || len(examples) == 1 && len(examples[0].targets()) < 2 {
		return nil, fmt.Errorf("%s has too little to learn from: give it some text, or conversations with answers", name)
	}
	return examples, nil
}

type reader struct {
	codec  *text.Codec
	window int
	now    time.Time // some chat templates print the date
}

var (
	jsonExtensions  = []string{".jsonl", ".ndjson", ".json"}
	tableExtensions = []string{".csv", ".tsv"}
	// These find JSON under any name, even when it is cut short or has Python's quotes.
	objectStart = regexp.MustCompile(`^\{\s*["']`)
	arrayStart  = regexp.MustCompile(`^\[[\s[]*\{\s*["']`)
)

func (r reader) file(name, content string) ([]Example, error) {
	extension, trimmed := strings.ToLower(filepath.Ext(name)), strings.TrimSpace(content)
	switch {
	case arrayStart.MatchString(trimmed), strings.HasPrefix(trimmed, "[") && json.Valid([]byte(trimmed)):
		return nil, fmt.Errorf("%s is a JSON array: put one object on each line, for example with jq -c '.[]'", name)
	case slices.Contains(tableExtensions, extension):
		return nil, fmt.Errorf("%s is a table: write each row as a line of %s, or name the file .txt to learn it as it stands", name, lineForms)
	case slices.Contains(jsonExtensions, extension), objectStart.MatchString(trimmed):
		return r.lines(name, content)
	}
	examples, err := r.plain(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return examples, nil
}

func (r reader) lines(name, content string) (all []Example, _ error) {
	number, tokens := 0, 0
	for line := range strings.Lines(content) {
		number++
		// Files that were joined have a byte order mark at each seam.
		if line = strings.TrimSpace(string(bom.Decode([]byte(line)))); line == "" {
			continue
		}
		examples, err := r.line(line)
		for _, e := range examples {
			if tokens += len(e.Tokens); tokens > maxTokens {
				err = fmt.Errorf("the examples so far are over the limit of %d tokens: train on a part of the file", maxTokens)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", name, number, err)
		}
		all = append(all, examples...)
	}
	return all, nil
}

func (r reader) line(line string) ([]Example, error) {
	record, err := parseRecord(line)
	switch {
	case err != nil || record.skipped:
		return nil, err
	case record.Messages != nil:
		chat, learn, err := record.chat()
		if err != nil {
			return nil, err
		}
		return r.conversation(chat, learn)
	case record.Text != nil:
		return r.document(*record.Text)
	}
	return nil, errors.New(`it has neither "messages" nor "text": write it as ` + lineForms)
}

// plain reads a file of text, in which a marker is only words.
func (r reader) plain(content string) ([]Example, error) {
	tokens, err := r.codec.EncodeLayout(origin.Given(strings.TrimSpace(content)))
	if err != nil {
		return nil, err
	}
	return r.windows(tokens), nil
}

// document reads a "text" record, which may have markers, and ends it with one EOS.
func (r reader) document(passage string) ([]Example, error) {
	tokens, err := r.codec.EncodeRendered(strings.TrimSpace(passage))
	if err != nil || len(tokens) == 0 {
		return nil, err
	}
	if eos, ok := r.codec.EOS(); ok && tokens[len(tokens)-1] != eos {
		tokens = append(tokens, eos)
	}
	return r.windows(tokens), nil
}

// windows makes every token but the first a target once. Each opens with one BOS if the
// model has one, as a raw prompt does, and otherwise with the last token of the one before.
func (r reader) windows(tokens []int32) (examples []Example) {
	if len(tokens) == 0 {
		return nil
	}
	bos := r.codec.Opening()
	tokens = slices.Concat(bos, tokens[xslices.CommonPrefix(bos, tokens):])
	opening, hasBOS := tokens[0], len(bos) > 0
	for targets := range slices.Chunk(tokens[1:], r.window-1) {
		examples = append(examples, learning(append([]int32{opening}, targets...), 1))
		if !hasBOS {
			opening = targets[len(targets)-1]
		}
	}
	return examples
}
