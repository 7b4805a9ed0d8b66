package tokenizer

import (
	"golang.org/x/text/unicode/norm"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

type normalizer func(text origin.Text, limit *allowance) (origin.Text, error)

func (t *Tokenizer) loadNormalizers(steps []component) error {
	forms := map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}
	for _, step := range steps {
		var n normalizer
		switch form, isForm := forms[step.Type]; {
		case isForm:
			n = func(text origin.Text, _ *allowance) (origin.Text, error) { return inForm(form, text), nil }
		case step.Type == "Prepend":
			n = func(text origin.Text, _ *allowance) (origin.Text, error) {
				return origin.Concat(origin.Own(step.Prepend), text), nil
			}
		case step.Type == "Replace":
			find, err := step.Pattern.compile(t.patience)
			if err != nil {
				return err
			}
			n = replacer(find, step.Content)
		default:
			return unsupported("the normaliser", step.Type)
		}
		t.normalizers = append(t.normalizers, n)
	}
	return nil
}

func (t *Tokenizer) normalize(text origin.Text, limit *allowance) (_ origin.Text, err error) {
	for _, n := range t.normalizers {
		if text.Len() == 0 {
			break
		}
		if text, err = n(text, limit); err != nil {
			return origin.Text{}, err
		}
		if text.Len() > limit.bytes {
			return origin.Text{}, errGrown
		}
		if limit.expired() {
			return origin.Text{}, errSlow
		}
	}
	return text, nil
}

// inForm normalises each run by itself, with the marks of the next one that combine with its end.
func inForm(form norm.Form, text origin.Text) origin.Text {
	var out origin.Builder
	done, end := 0, 0
	for run := range text.Runs() {
		if end += run.Len(); end <= done {
			continue
		}
		cut := text.Len()
		if marks := form.FirstBoundaryInString(text.String()[end:]); marks >= 0 {
			cut = end + marks
		}
		out.Add(run.Derive(form.String(text.String()[done:cut])))
		done = cut
	}
	return out.Text()
}

func replacer(find finder, content string) normalizer {
	return func(text origin.Text, limit *allowance) (origin.Text, error) {
		found, err := find(text.String(), limit)
		if err != nil {
			return origin.Text{}, err
		}
		var out origin.Builder
		done := 0
		for _, match := range found {
			out.Add(text.Slice(done, match.start))
			// A marker may take in the space before it, whoever wrote that.
			if old := text.Slice(match.start, match.end); old.String() == " " {
				out.Add(origin.Own(content))
			} else {
				out.Add(old.Derive(content))
			}
			if done = match.end; out.Len() > limit.bytes {
				return origin.Text{}, errGrown
			}
		}
		out.Add(text.From(done))
		return out.Text(), nil
	}
}
