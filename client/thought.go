package client

import (
	"slices"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model/text"
)

// LeadToAnswer puts the header of an answer before some steps, if the model's form has one.
func LeadToAnswer(codec *text.Codec, spec *grammar.Spec, answer []int) []int {
	form := codec.Form()
	if !form.HasChannels() {
		return answer
	}
	spec.Mark(codec.Markers(form.Start, form.End, form.Lead))
	return spec.Add(grammar.Step{Text: []string{form.Lead}, Next: answer})
}

// AllowThought has a spec begin after the model's reasoning, which may take so many tokens, or with 0 any number.
func AllowThought(codec *text.Codec, spec *grammar.Spec, phase text.Phase, tokens int32) {
	form := codec.Form()
	// A model that only spells the opening tag might be led into it by chance, and never close it.
	mayOpen := (codec.Thinks() || form.HasChannels()) && len(codec.Markers(form.Start)) > 0
	if phase != text.Thinking && (phase != text.Opening || !mayOpen) {
		return
	}
	spec.Mark(codec.Markers(form.Start, form.End))
	answer := spec.First
	after := answer
	if !form.HasChannels() {
		after = slices.Concat(answer, spec.Add(grammar.Step{Text: []string{"\n", "\n\n"}, Next: answer}))
	}
	spec.First = spec.Add(grammar.Step{Until: []string{form.End}, Closed: true, Deadline: tokens, Next: after})
	if phase == text.Opening {
		spec.First = append(spec.Add(grammar.Step{Text: []string{form.Start}, Next: spec.First}), answer...)
	}
}
