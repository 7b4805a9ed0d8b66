package corpus

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// fields are those of a line, a message, a part or a call. Every trainer has its own, so they are judged by name.
type fields map[string]any

// readFields leaves out those that are null or empty, as a table's unused columns are.
func readFields(object []byte) fields {
	var written map[string]any
	_ = json.Unmarshal(object, &written) // What is not an object is refused where it is decoded.
	f := fields{}
	for name, value := range written {
		list, isList := value.([]any)
		inner, isObject := value.(map[string]any)
		if value != nil && value != "" && (!isList || len(list) > 0) && (!isObject || len(inner) > 0) {
			f[fieldName(name)] = value
		}
	}
	return f
}

// fieldName puts a name in snake_case.
func fieldName(name string) string {
	return strings.ToLower(strings.Join(strings.Fields(wordBreak.ReplaceAllString(name, "${1}_$2")), "_"))
}

var (
	wordBreak = regexp.MustCompile(`([a-z])[ -]?([A-Z])`)
	// learnFlags maps each field that says whether to learn to the value that says yes. torchtune's "masked" is the other way round.
	learnFlags = map[string]bool{
		"weight": true, "loss_weight": true, "train": true, "training": true, "trainable": true, "train_on_turn": true,
		"learn": true, "loss": true, "loss_mask": true, "step_loss_mask": true, "masked": false,
	}
	// steering finds the fields that choose the targets in some other way, or hold reasoning.
	steering = regexp.MustCompile(`(^|[^a-z])(train(ing|able)?|learn|weights?|loss|mask(s|ed)?|ignore|skip|reasoning|think(ing)?|thoughts?)($|[^a-z])`)
)

// takeLearn removes the flags that say whether to learn, and returns what they say and the name of one, or true and none.
func (f fields) takeLearn() (learn bool, name string, _ error) {
	learn = true
	for _, flag := range slices.Sorted(maps.Keys(f)) {
		yes, isFlag := learnFlags[flag]
		if !isFlag {
			continue
		}
		set := f[flag] == true || f[flag] == 1.0
		if !set && f[flag] != false && f[flag] != 0.0 {
			written, _ := json.Marshal(f[flag]) // It came from JSON.
			return false, "", fmt.Errorf(`its %q is %.40s: use 1 or true, or 0 or false, since a message is learnt wholly or not at all`, flag, written)
		}
		if name != "" && learn != (set == yes) {
			return false, "", fmt.Errorf("its %q and %q disagree: remove one", name, flag)
		}
		learn, name = set == yes, flag
		delete(f, flag)
	}
	return learn, name, nil
}

// takeReasoning removes the fields that hold an answer's reasoning, and returns it.
func (f fields) takeReasoning() (reasoning string, _ error) {
	var name string
	for _, field := range []string{"reasoning_content", "reasoning", "thinking"} {
		written, ok := f[field].(string)
		if !ok {
			continue
		}
		if name != "" && written != reasoning {
			return "", fmt.Errorf("its %q and %q differ: remove one", name, field)
		}
		reasoning, name = written, field
		delete(f, field)
	}
	return reasoning, nil
}

// refuseRest names a field that another trainer would obey, or that is among unread. The others are notes about the data.
func (f fields) refuseRest(unread ...string) error {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if steering.MatchString(name) || slices.Contains(unread, name) || (name == "label" || name == "labels") && excludes(f[name]) {
			return fmt.Errorf(`its %.40q would change what is learnt, and is not supported there: remove it. `+
				`What is learnt is each answer's "reasoning_content", "content" and "tool_calls", unless it has "weight": 0`, name)
		}
	}
	return nil
}

// excludes tells a label that marks text as bad or as not to be learnt, as TRL's and axolotl's do, from a class.
func excludes(label any) bool {
	list, _ := label.([]any)
	return label == false || label == -100.0 || slices.ContainsFunc(list, excludes)
}
