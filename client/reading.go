package client

import (
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text"
)

const space = " \t\r\n"

// A Reading turns the tokens of one answer into its reasoning and its text.
type Reading struct {
	codec   *text.Codec
	stream  *text.Stream
	markers []int32
	// flagged keeps the markers' flags in the text, and keepStop the stop text at its end.
	flagged, keepStop bool

	form  text.Form // flagged
	phase text.Phase
	// marks end the thought, and after it, they are the headers of gpt-oss's messages.
	marks, stops Cutter
	// held is what may yet be the start of a thought, or the space at its end. inThought says that it has had more than space.
	held      string
	inThought bool

	// Stop is the stop text that has ended the answer, if one has.
	Stop string
	// ReasoningTokens counts the thought's tags too.
	ReasoningTokens int
}

// NewReading starts on the answer to a question.
func NewReading(codec *text.Codec, q Question) *Reading {
	r := &Reading{codec: codec, stream: codec.NewStream(), phase: q.Phase, keepStop: q.KeepStopText, stops: Cutter{Marks: q.StopTexts}}
	if q.Raw || q.Phase != text.Opening {
		r.stream, r.inThought = codec.NewContinuation(), true
	} else {
		r.phase = codec.PhaseAfter(q.Prompt)
	}
	if q.Raw {
		r.phase = text.Answering
		return r
	}
	f := codec.Form()
	if r.markers = codec.Markers(f.Start, f.End, f.Lead); q.Grammar != nil {
		r.markers, r.flagged = append(r.markers, q.Grammar.Markers...), q.Flagged
	}
	flag := codec.Flagger(r.markers)
	r.form = text.Form{Start: flag(f.Start), End: flag(f.End), Aside: flag(f.Aside), Lead: flag(f.Lead)}
	for _, stop := range q.StopTexts {
		if flag(stop) != stop {
			r.stops.Marks = append(slices.Clip(r.stops.Marks), flag(stop))
		}
	}
	return r
}

// Push takes any token but the one that stops the answer.
func (r *Reading) Push(id int32) Piece {
	decoded := r.stream.Push(id)
	if before, whole := strings.CutSuffix(decoded, r.codec.Piece(id)); whole && slices.Contains(r.markers, id) {
		decoded = before + text.Flag + decoded[len(before):]
	}
	was := r.phase
	reasoning, answer := r.split(decoded)
	if was == text.Thinking || r.phase == text.Thinking {
		r.ReasoningTokens++
	}
	return r.piece(reasoning, r.untilStop(answer))
}

// Flush returns what was held back.
func (r *Reading) Flush() Piece {
	reasoning, answer := r.split(r.stream.Flush())
	switch rest := r.held + r.marks.Flush(); {
	case r.form.HasChannels() && strings.Contains(rest, text.Flag): // It was cut short in a header.
	case r.phase == text.Thinking:
		reasoning += rest
	default:
		answer += rest
	}
	return r.piece(reasoning, r.untilStop(answer)+r.stops.Flush())
}

func (r *Reading) piece(reasoning, answer string) Piece {
	if !r.flagged {
		answer = text.Unflag(answer)
	}
	return Piece{Reasoning: text.Unflag(reasoning), Text: answer}
}

// untilStop is not for the reasoning, in which a stop text would leave the caller with no answer at all.
func (r *Reading) untilStop(answer string) string {
	answer, mark, _ := r.stops.Push(answer)
	if mark >= 0 {
		if r.Stop = text.Unflag(r.stops.Marks[mark]); r.keepStop {
			answer += r.Stop
		}
	}
	return answer
}

func (r *Reading) split(rest string) (reasoning, answer string) {
	for rest != "" {
		var more string
		switch r.phase {
		case text.Opening:
			rest = r.open(rest)
		case text.Thinking:
			more, rest = r.think(rest)
			reasoning += more
		case text.Thought:
			if rest = strings.TrimLeft(rest, space); rest != "" {
				r.phase = text.Answering
			}
		case text.Answering:
			more, rest = r.answer(rest)
			answer += more
		}
	}
	return reasoning, answer
}

func (r *Reading) open(piece string) (rest string) {
	all := r.held + piece
	start := strings.TrimLeft(all, space)
	rest, opened := strings.CutPrefix(start, r.form.Start)
	switch r.held = ""; {
	case opened:
		r.phase = text.Thinking
		return rest
	case strings.HasPrefix(r.form.Start, start):
		r.held = all
		return ""
	}
	r.phase = text.Answering
	return all
}

func (r *Reading) think(piece string) (reasoning, rest string) {
	r.marks.Marks = []string{r.form.End}
	words, mark, rest := r.marks.Push(piece)
	if words = r.held + words; !r.inThought {
		words = strings.TrimLeft(words, space)
	}
	reasoning = strings.TrimRight(words, space)
	r.held, r.inThought = words[len(reasoning):], r.inThought || words != ""
	if mark >= 0 {
		if r.phase, r.held = text.Thought, ""; r.form.HasChannels() {
			r.phase = text.Answering
		}
	}
	return reasoning, rest
}

func (r *Reading) answer(piece string) (answer, rest string) {
	if !r.form.HasChannels() {
		return piece, ""
	}
	r.marks.Marks = []string{r.form.Start, r.form.End, r.form.Aside, r.form.Lead}
	answer, mark, rest := r.marks.Push(piece)
	if mark == 0 {
		r.phase = text.Thinking
	}
	return answer, rest
}
