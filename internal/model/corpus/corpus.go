// Package corpus turns a file of training data into tokens, and marks those that the loss is taken on.
//
// A file of any format is first cut into rows, a row of any layout becomes a record, and a record becomes examples.
package corpus

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/model/text/origin"
)

const (
	// MaxFileBytes bounds a file that is read whole.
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

// Marked writes the example as text, with « and » round each run of targets.
func (e Example) Marked(codec *text.Codec) string {
	var out strings.Builder
	for i, id := range e.Tokens {
		if e.Learn[i] && !e.Learn[i-1] {
			out.WriteString("«")
		}
		out.WriteString(codec.Piece(id))
		if e.Learn[i] && (i+1 == len(e.Learn) || !e.Learn[i+1]) {
			out.WriteString("»")
		}
	}
	return out.String()
}

// learning returns an example whose targets are the tokens from first on.
func learning(tokens []int32, first int) Example {
	return Example{tokens, append(make([]bool, first), slices.Repeat([]bool{true}, len(tokens)-first)...)}
}

// Read returns a file's examples, in its order, each of at most window tokens. They have two targets or more in all,
// so that Split can hold one out. The name is for errors, and its extensions can give the format and the compression.
func Read(name string, data []byte, codec *text.Codec, window int) (examples []Example, _ Summary, _ error) {
	r, err := newReader(codec, window)
	if err != nil {
		return nil, Summary{}, err
	}
	tooLarge := fmt.Errorf("%s is over the limit of %d MiB or %d tokens: use a part of it", name, MaxFileBytes>>20, maxTokens)
	if len(data) > MaxFileBytes {
		return nil, Summary{}, tooLarge
	}
	next, err := openSource(name, bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, Summary{}, err
	}
	summary := Summary{Name: name}
	for size := 0; ; {
		row, err := next()
		if errors.Is(err, io.EOF) {
			return examples, summary, summary.checkEnough()
		}
		if err != nil {
			return nil, summary, err
		}
		more, err := r.read(row, &summary)
		if err != nil {
			return nil, summary, row.fail(err)
		}
		// A row in JSON is longer than it was in a table.
		if size += len(row.text); size > 4*MaxFileBytes || summary.Tokens > maxTokens {
			return nil, summary, tooLarge
		}
		examples = append(examples, more...)
	}
}

type reader struct {
	codec  *text.Codec
	window int
	now    time.Time // some chat templates print the date
}

func newReader(codec *text.Codec, window int) (reader, error) {
	if window < 2 {
		return reader{}, fmt.Errorf("--window is %d, and must be at least 2", window)
	}
	return reader{codec: codec, window: window, now: time.Now()}, nil
}

// read returns a row's examples, and notes in the summary what became of it.
func (r reader) read(row row, summary *Summary) (examples []Example, err error) {
	var record record
	switch {
	case row.fault != nil:
		err = row.fault
	case row.format == plainText:
		examples, err = r.plain(row.text)
	default:
		if record, err = parseRecord(row.text); err == nil {
			examples, err = r.record(record)
		}
	}
	if reason, ok := errors.AsType[leftOut](err); ok {
		summary.leaveOut(row, reason)
		return nil, nil
	}
	if err == nil {
		summary.use(row, record, examples)
	}
	return examples, err
}

func (r reader) record(record record) ([]Example, error) {
	if record.messages != nil {
		chat, learn, err := record.chat()
		if err != nil {
			return nil, err
		}
		return r.conversation(chat, learn)
	}
	if strings.TrimSpace(record.text) == "" {
		return nil, errNothingToLearn
	}
	// Unlike a message, a record's text may have markers. It ends with one EOS.
	tokens, err := r.codec.EncodeRendered(record.prompt + record.text)
	if err != nil || len(tokens) == 0 {
		return nil, cmp.Or[error](err, errNothingToLearn)
	}
	if eos, ok := r.codec.EOS(); ok && tokens[len(tokens)-1] != eos {
		tokens = append(tokens, eos)
	}
	if record.prompt == "" {
		return r.windows(tokens), nil
	}
	given, err := r.codec.EncodeRendered(record.prompt)
	tokens = r.withBOS(tokens)
	first := max(xslices.CommonPrefix(r.withBOS(given), tokens), 1) // a token that straddles the seam is a target
	switch {
	case len(tokens) > r.window:
		return nil, r.tooLong()
	case err != nil || first >= len(tokens):
		return nil, cmp.Or[error](err, errNothingToLearn)
	}
	return []Example{learning(tokens, first)}, nil
}

func (r reader) tooLong() error {
	return leftOut(fmt.Sprintf("of over %d tokens (raise --window to keep them)", r.window))
}

// plain reads a passage of a file of text, in which a marker is only words.
func (r reader) plain(passage string) ([]Example, error) {
	tokens, err := r.codec.EncodeLayout(origin.Given(strings.TrimSpace(passage)))
	if err != nil {
		return nil, err
	}
	return r.windows(tokens), nil
}

// withBOS opens tokens with one BOS, if the model has one.
func (r reader) withBOS(tokens []int32) []int32 {
	bos := r.codec.Opening()
	return slices.Concat(bos, tokens[xslices.CommonPrefix(bos, tokens):])
}

// windows makes every token but the first a target once. Each opens with one BOS if the
// model has one, as a raw prompt does, and otherwise with the last token of the one before.
func (r reader) windows(tokens []int32) (examples []Example) {
	if len(tokens) == 0 {
		return nil
	}
	tokens = r.withBOS(tokens)
	opening, hasBOS := tokens[0], len(r.codec.Opening()) > 0
	for targets := range slices.Chunk(tokens[1:], r.window-1) {
		examples = append(examples, learning(append([]int32{opening}, targets...), 1))
		if !hasBOS {
			opening = targets[len(targets)-1]
		}
	}
	return examples
}
