package text

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gimbal/gimbal/internal/text/tokenizer"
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
	slices.Sort(a.Stops)
	a.Stops = slices.DeleteFunc(slices.Compact(a.Stops), func(id int32) bool { return id < 0 })
	codec.stops = a.Stops
	return a, codec, nil
}

func readFolder(dir string) (Assets, error) {
	data, err := readFile(dir, "tokenizer.json")
	if errors.Is(err, fs.ErrNotExist) {
		return Assets{}, fmt.Errorf("%s has no tokenizer.json: copy it from the model's repository, or write one with transformers' save_pretrained", dir)
	} else if err != nil {
		return Assets{}, err
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, data); err != nil {
		return Assets{}, malformed(dir, "tokenizer.json", err)
	}
	a := Assets{Version: assetsVersion, Tokenizer: compact.Bytes()}
	if err := a.readTokenizerConfig(dir); err != nil {
		return Assets{}, err
	}
	for name, source := range map[string]*string{
		"chat_template.jinja": &a.ChatTemplate, "additional_chat_templates/tool_use.jinja": &a.ToolTemplate,
	} {
		if data, err := readFile(dir, name); err == nil {
			*source = string(data)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return Assets{}, err
		}
	}
	if err := a.readStops(dir); err != nil {
		return Assets{}, err
	}
	return a, nil
}

// tokenName is a token written as a string or as an object.
type tokenName string

func (t *tokenName) UnmarshalJSON(data []byte) error {
	var object struct{ Content tokenName }
	if !bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, (*string)(t))
	}
	err := json.Unmarshal(data, &object)
	*t = object.Content
	return err
}

// templates holds one template, written alone, or a list of named ones.
type templates struct{ chat, tools string }

func (t *templates) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) {
		return json.Unmarshal(data, &t.chat)
	}
	var list []struct{ Name, Template string }
	err := json.Unmarshal(data, &list)
	for _, named := range list {
		switch named.Name {
		case "default":
			t.chat = named.Template
		case "tool_use":
			t.tools = named.Template
		}
	}
	return err
}

// idList is one id or several.
type idList []int32

func (l *idList) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) && string(data) != "null" {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int32)(l))
}

func (a *Assets) readTokenizerConfig(dir string) error {
	var config struct {
		BOS      tokenName                      `json:"bos_token"`
		EOS      tokenName                      `json:"eos_token"`
		Unknown  tokenName                      `json:"unk_token"`
		Pad      tokenName                      `json:"pad_token"`
		Sep      tokenName                      `json:"sep_token"`
		Template templates                      `json:"chat_template"`
		Added    map[int32]tokenizer.AddedToken `json:"added_tokens_decoder"`
	}
	err := readOptionalJSON(dir, "tokenizer_config.json", &config)
	// As in transformers, the older file counts only if the config lists no added tokens.
	if err == nil && config.Added == nil {
		err = readOptionalJSON(dir, "special_tokens_map.json", &config)
	}
	if err != nil {
		return err
	}
	a.ChatTemplate, a.ToolTemplate = config.Template.chat, config.Template.tools
	a.SpecialTokens = map[string]string{}
	for variable, token := range map[string]tokenName{
		"bos_token": config.BOS, "eos_token": config.EOS, "unk_token": config.Unknown, "pad_token": config.Pad, "sep_token": config.Sep,
	} {
		if token != "" {
			a.SpecialTokens[variable] = string(token)
		}
	}
	var file struct {
		Added []tokenizer.AddedToken `json:"added_tokens"`
	}
	if err := json.Unmarshal(a.Tokenizer, &file); err != nil {
		return malformed(dir, "tokenizer.json", err)
	}
	for _, token := range file.Added {
		delete(config.Added, token.ID)
	}
	for id, token := range config.Added {
		token.ID = id
		a.AddedTokens = append(a.AddedTokens, token)
	}
	slices.SortFunc(a.AddedTokens, func(x, y tokenizer.AddedToken) int { return cmp.Compare(x.ID, y.ID) })
	return nil
}

func (a *Assets) readStops(dir string) error {
	a.Stops = []int32{}
	for _, name := range []string{"config.json", "generation_config.json"} {
		var config struct {
			EOS idList `json:"eos_token_id"`
		}
		if err := readOptionalJSON(dir, name, &config); err != nil {
			return err
		}
		a.Stops = append(a.Stops, config.EOS...)
	}
	return nil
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

func readOptionalJSON(dir, name string, into any) error {
	data, err := readFile(dir, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return malformed(dir, name, err)
	}
	return nil
}

func malformed(dir, name string, err error) error {
	return fmt.Errorf("%s is malformed (%w): repair it or download it again", filepath.Join(dir, name), err)
}

func readFile(dir, name string) ([]byte, error) {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, tokenizer.MaxFileBytes+1))
	if len(data) > tokenizer.MaxFileBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", file.Name(), tokenizer.MaxFileBytes>>20)
	}
	return trimBOM(data), err
}

func trimBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }
