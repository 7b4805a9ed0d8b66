package text

import (
	"slices"
	"strings"
)

// A Form is how a family sets its reasoning apart from its answer:
//
//	[Start REASONING End] [Aside WORDS End] Lead ANSWER
type Form struct {
	Start, End string
	// Only gpt-oss has these. An aside is what it tells the user before a call.
	Aside, Lead string
}

var (
	tagForm     = Form{Start: ThoughtStart, End: ThoughtEnd}
	channelForm = Form{
		Start: "<|channel|>analysis<|message|>", End: "<|end|><|start|>assistant",
		Aside: "<|channel|>commentary<|message|>", Lead: "<|channel|>final<|message|>",
	}
)

// Form returns the model's. A template need not know the tags for a model to have been tuned to write them.
func (c *Codec) Form() Form { return c.form }

// HasChannels reports whether even the answer has a header.
func (f Form) HasChannels() bool { return f.Lead != "" }

// A Phase is how far into its form a turn is.
type Phase int

// The phases, in order.
const (
	Opening   Phase = iota // A thought may begin.
	Thinking               // One has.
	Thought                // It has ended.
	Answering              // The answer has begun.
)

// PhaseAfter returns the phase in which a chat's prompt leaves the model: a template may open the thought, or close it too.
func (c *Codec) PhaseAfter(prompt []int32) Phase {
	const enough = 16
	switch end := strings.TrimSpace(c.Decode(prompt[max(len(prompt)-enough, 0):])); {
	case c.thinks && strings.HasSuffix(end, ThoughtStart):
		return Thinking
	case c.thinks && strings.HasSuffix(end, ThoughtEnd):
		return Thought
	}
	return Opening
}

// Markers returns the markers that some texts spell.
func (c *Codec) Markers(texts ...string) (ids []int32) {
	for _, text := range texts {
		tokens, _ := c.EncodeRendered(text) // A failure finds none.
		ids = append(ids, slices.DeleteFunc(tokens, func(id int32) bool { return !c.words.IsMarker(c.Piece(id)) })...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Flag comes before a marker's own token in an answer, so that a reader can tell it from text that spells it.
// It is not UTF-8, so decoding never gives it.
const Flag = "\xff"

// Flagger returns a function that flags these markers wherever a text spells them.
func (c *Codec) Flagger(markers []int32) func(string) string {
	var pairs []string
	for _, id := range markers {
		pairs = append(pairs, c.Piece(id), Flag+c.Piece(id))
	}
	return strings.NewReplacer(pairs...).Replace
}

// Unflag returns the plain text.
func Unflag(flagged string) string { return strings.ReplaceAll(flagged, Flag, "") }
