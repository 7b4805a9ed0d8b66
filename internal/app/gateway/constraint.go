package gateway

import (
	"slices"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model/text"
)

var theEnd = []int{grammar.End}

// constrain returns the grammar of a turn, or nil if the model may write what it likes.
func (g *gateway) constrain(t *turn, d *dialect, phase text.Phase) *grammar.Spec {
	spec, form := &grammar.Spec{}, g.Codec.Form()
	var calls, answer []int
	if len(t.box.callable) > 0 {
		if calls = d.addCalls(spec, t.box); d != generic { // A model that is shown a mark as plain text copies it as such.
			spec.Mark(g.Codec.Markers(d.words()...))
		}
	}
	marked := literal(spec, d.marks, calls)
	switch {
	case t.box.forced:
	case t.schema != nil:
		answer = spec.Add(grammar.Step{Schema: t.schema, Next: theEnd})
	case t.choices != nil:
		answer = spec.Add(grammar.Step{Text: t.choices, Next: theEnd})
	case calls == nil || form.HasChannels():
		answer = spec.Add(grammar.Step{Unless: []string{form.Start}})
	case !d.atStart:
		answer, marked = spec.Add(grammar.Step{Until: d.marks, Next: calls}), nil
	case d.marks[0] != "":
		answer = spec.Add(grammar.Step{Unless: d.marks})
	default:
		answer = spec.Add(grammar.Step{Unless: d.firstHeads(t.box.callable)})
	}
	if answer != nil && phase != text.Answering {
		answer = client.LeadToAnswer(g.Codec, spec, answer)
	}
	spec.First = slices.Concat(answer, marked)
	if form.HasChannels() && calls != nil && t.schema == nil && !t.box.forced {
		aside := spec.Add(grammar.Step{Until: []string{form.End}, Closed: true, Next: marked})
		spec.First = append(spec.First, literal(spec, []string{form.Aside}, aside)...)
	}
	steps := len(spec.Steps)
	if t.effort != noEffort || phase == text.Thinking {
		client.AllowThought(g.Codec, spec, phase, int32(t.budget))
	}
	isFree := calls == nil && t.schema == nil && t.choices == nil
	if rationed := t.budget > 0 && len(spec.Steps) > steps; isFree && !rationed && (!form.HasChannels() || t.effort != noEffort) {
		return nil
	}
	return spec
}

// literal adds a step for one of some texts, of which one may be empty.
func literal(spec *grammar.Spec, texts []string, next []int) (first []int) {
	if slices.Contains(texts, "") {
		first = slices.Clone(next)
	}
	if texts = slices.DeleteFunc(slices.Clone(texts), func(s string) bool { return s == "" }); len(texts) > 0 && next != nil {
		first = append(first, spec.Add(grammar.Step{Text: texts, Next: next})...)
	}
	return first
}

func (d *dialect) firstHeads(tools []tool) (heads []string) {
	for _, t := range tools {
		heads = append(heads, product(d.openers, d.headsOf(t.Function.Name))...)
	}
	return heads
}

// addCalls adds all that follows a mark.
func (d *dialect) addCalls(spec *grammar.Spec, box toolbox) []int {
	var heads, unnamed []int
	after := literal(spec, []string{d.closer + d.end}, theEnd)
	var between []int
	if box.several && d.between != "" {
		between = spec.Add(grammar.Step{Text: []string{d.closer + d.between}})
	}
	after = append(after, between...)

	// Tools with one schema share its steps, so that a call with no name yet is followed in few ways.
	arguments, tails := map[string][]int{}, map[string][]int{}
	for _, t := range box.callable {
		schema, name := string(t.enforced), t.Function.Name
		if arguments[schema] == nil {
			arguments[schema] = d.addArguments(spec, t, after)
		}
		heads = append(heads, literal(spec, d.headsOf(name), arguments[schema])...)
		if !d.nameLast {
			continue
		}
		if tails[schema] == nil {
			tails[schema] = spec.Add(grammar.Step{Next: after})
			unnamed = append(unnamed, d.addArguments(spec, t, tails[schema])...)
		}
		tail := &spec.Steps[tails[schema][0]]
		tail.Text = append(tail.Text, trailingName.before+name+trailingName.after)
	}
	heads = append(heads, literal(spec, []string{argumentsFirst}, unnamed)...)
	for _, step := range between {
		spec.Steps[step].Next = heads
	}
	return literal(spec, d.openers, heads)
}

func (d *dialect) addArguments(spec *grammar.Spec, t tool, next []int) []int {
	step := grammar.Step{Schema: t.enforced, Tags: d.tags, Next: theEnd}
	if d.tags == nil || (&grammar.Spec{First: []int{0}, Steps: []grammar.Step{step}}).Check() == nil {
		step.Next = next
		return spec.Add(step)
	}
	// The schema names no properties, so any will do.
	value := spec.Add(grammar.Step{Until: []string{d.tags.Close}, Closed: true})
	key := spec.Add(grammar.Step{Until: []string{d.tags.Opened}, Closed: true, Next: value})
	first := slices.Concat(literal(spec, []string{d.tags.Open}, key), literal(spec, []string{d.tags.End}, next))
	spec.Steps[value[0]].Next = first
	return first
}
