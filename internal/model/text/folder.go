package text

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/gimbal/gimbal/internal/model/modelfile"
	"github.com/gimbal/gimbal/internal/model/text/tokenizer"
)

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
	if err := cmp.Or(a.readProcessorTemplate(dir), a.readStops(dir), a.readSampling(dir)); err != nil {
		return Assets{}, err
	}
	return a, nil
}

// readProcessorTemplate is for a model with vision whose tokenizer has no template.
func (a *Assets) readProcessorTemplate(dir string) error {
	if a.ChatTemplate != "" {
		return nil
	}
	var file struct {
		Template templates `json:"chat_template"`
	}
	err := readOptionalJSON(dir, "chat_template.json", &file)
	a.ChatTemplate, a.ToolTemplate = file.Template.chat, cmp.Or(a.ToolTemplate, file.Template.tools)
	return err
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
			EOS  idList `json:"eos_token_id"`
			Text struct {
				EOS idList `json:"eos_token_id"`
			} `json:"text_config"`
		}
		if err := readOptionalJSON(dir, name, &config); err != nil {
			return err
		}
		a.Stops = append(append(a.Stops, config.EOS...), config.Text.EOS...)
	}
	return nil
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
	return modelfile.Read(filepath.Join(dir, name), tokenizer.MaxFileBytes)
}
