package tokenizer

import (
	"strings"

	"golang.org/x/text/unicode/norm"
)

type normalizer func(text string, limit *allowance) (string, error)

func (t *Tokenizer) loadNormalizers(steps []component) error {
	forms := map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}
	for _, step := range steps {
		var n normalizer
		switch form, isForm := forms[step.Type]; {
		case isForm:
			n = func(text string, _ *allowance) (string, error) { return form.String(text), nil }
		case step.Type == "Prepend":
			n = func(text string, _ *allowance) (string, error) { return step.Prepend + text, nil }
		case step.Type == "Replace":
			find, err := step.Pattern.compile()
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

func (t *Tokenizer) normalize(text string, limit *allowance) (_ string, err error) {
	for _, n := range t.normalizers {
		if text == "" {
			break
		}
		if text, err = n(text, limit); err != nil {
			return "", err
		}
		if len(text) > limit.bytes {
			return "", errGrown
		}
		if limit.expired() {
			return "", errSlow
		}
	}
	return text, nil
}

func replacer(find finder, content string) normalizer {
	return func(text string, limit *allowance) (string, error) {
		found, err := find(text, limit)
		if err != nil {
			return "", err
		}
		var out strings.Builder
		done := 0
		for _, match := range found {
			out.WriteString(text[done:match.start])
			out.WriteString(content)
			if done = match.end; out.Len() > limit.bytes {
				return "", errGrown
			}
		}
		out.WriteString(text[done:])
		return out.String(), nil
	}
}
