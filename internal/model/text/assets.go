package text

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text/tokenizer"
)

const assetsVersion = 1

// Assets is all that a client needs to talk to a model. It travels as JSON.
type Assets struct {
	Version int `json:"version"`
	// Tokenizer is tokenizer.json.
	Tokenizer json.RawMessage `json:"tokenizer"`
	// AddedTokens are declared by tokenizer_config.json, and not by Tokenizer.
	AddedTokens []tokenizer.AddedToken `json:"added_tokens,omitempty"`
	// ChatTemplate is empty if the model has none.
	ChatTemplate string `json:"chat_template,omitempty"`
	// ToolTemplate, if the model has one, takes its place in a chat with tools.
	ToolTemplate string `json:"tool_template,omitempty"`
	// SpecialTokens are the template's variables, such as bos_token.
	SpecialTokens map[string]string `json:"special_tokens,omitempty"`
	// Stops are the tokens that end an answer, in ascending order.
	Stops []int32 `json:"stops"`
	// Sampling is for the caller who does not say how to sample.
	Sampling model.Sampling `json:"sampling,omitzero"`
	// Unapplied names the model's sampling settings that Sampling lacks. It is for the publisher, and does not travel.
	Unapplied []string `json:"-"`
}

// ReadAssets reads a model's folder or GGUF file, and checks that its tokenizer is supported.
func ReadAssets(path string) (Assets, error) {
	a, _, err := open(path)
	return a, err
}

func open(path string) (Assets, *Codec, error) {
	read := readFolder
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		read = readGGUF
	}
	a, err := read(path)
	if err != nil {
		return Assets{}, nil, err
	}
	codec, err := New(a)
	if err != nil {
		return Assets{}, nil, fmt.Errorf("%s: %w", path, err)
	}
	// Any one source may omit the end of a turn, so take their union.
	if id, ok := codec.words.ID(a.SpecialTokens["eos_token"]); ok {
		a.Stops = append(a.Stops, id)
	}
	if id, ok := codec.endOfTurn(); ok {
		a.Stops = append(a.Stops, id)
	}
	if codec.form == channelForm { // A call ends the answer, and the end of a thought does not, whatever a GGUF file says.
		between := codec.Markers(channelForm.End)
		a.Stops = slices.DeleteFunc(append(a.Stops, codec.Markers("<|call|>")...), func(id int32) bool { return slices.Contains(between, id) })
	}
	slices.Sort(a.Stops)
	a.Stops = slices.DeleteFunc(slices.Compact(a.Stops), func(id int32) bool { return id < 0 })
	codec.stops = a.Stops
	return a, codec, nil
}

func (a *Assets) parseTokenizer() (*tokenizer.Tokenizer, error) {
	extra := slices.Clone(a.AddedTokens)
	for _, token := range a.SpecialTokens {
		extra = append(extra, tokenizer.AddedToken{ID: -1, Content: token, Special: true})
	}
	words, err := tokenizer.Parse(a.Tokenizer, extra)
	if err != nil {
		return nil, fmt.Errorf("cannot use the tokenizer: %w", err)
	}
	return words, nil
}
