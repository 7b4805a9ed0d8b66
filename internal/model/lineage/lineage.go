// Package lineage reads which other models a model says that it was made from.
package lineage

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/model/modelfile"
)

// The files of a model's folder that may name a base.
const (
	CardFile    = "README.md"
	ConfigFile  = "config.json"
	AdapterFile = "adapter_config.json"
)

const maxFile = 16 << 20

// ErrUnreadable marks a file that may name a base, and is malformed.
var ErrUnreadable = errors.New("cannot be read")

// A Base is a model that another was made from. The zero Base is none.
type Base struct {
	Name string
	// Where is the file and the key that name it.
	Where string
}

// Read returns the first base that a folder or a GGUF file names. hubName is the model's own, if it came from a hub.
func Read(location, hubName string) (Base, error) {
	if info, err := os.Stat(location); err == nil && !info.IsDir() {
		return readGGUF(location)
	}
	files, err := os.ReadDir(location)
	if err != nil {
		return Base{}, err
	}
	for _, reader := range []struct {
		file string
		read func([]byte) (Base, error)
	}{
		{CardFile, parseCard},
		{AdapterFile, parseAdapter},
		{ConfigFile, func(data []byte) (Base, error) { return parseConfig(data, location, hubName), nil }},
	} {
		for _, file := range files {
			if !strings.EqualFold(file.Name(), reader.file) || file.IsDir() {
				continue
			}
			data, err := modelfile.Read(filepath.Join(location, file.Name()), maxFile)
			if errors.Is(err, fs.ErrNotExist) { // a link to a blob that was deleted
				continue
			}
			var base Base
			if err == nil {
				base, err = reader.read(data)
			}
			if err != nil {
				return Base{}, fmt.Errorf("%s %w (%w)", filepath.Join(location, file.Name()), ErrUnreadable, err)
			} else if base.Name != "" {
				return Base{base.Name, base.Where + " in " + file.Name()}, nil
			}
		}
	}
	return Base{}, nil
}

const adapterKey = "base_model_name_or_path"

// parseAdapter reads PEFT's settings, which are often left beside the weights that an adapter was merged into.
func parseAdapter(data []byte) (Base, error) {
	var settings map[string]any
	err := json.Unmarshal(data, &settings)
	return Base{text(settings[adapterKey]), adapterKey}, err
}

// parseConfig leaves a broken config to the model's reader. transformers once saved where it had loaded a model from as _name_or_path.
func parseConfig(data []byte, dir, hubName string) Base {
	var settings map[string]any
	_ = json.Unmarshal(data, &settings)
	for _, key := range []string{adapterKey, cardKey} {
		if name := text(settings[key]); name != "" {
			return Base{name, key}
		}
	}
	if name := text(settings["_name_or_path"]); name != "" && !isItself(name, dir, hubName) {
		return Base{name, "_name_or_path"}
	}
	return Base{}
}

func text(value any) string {
	s, _ := value.(string)
	return strings.TrimSpace(s)
}

func isItself(loadedFrom, dir, hubName string) bool {
	from := strings.ToLower(path.Clean(strings.ReplaceAll(loadedFrom, `\`, "/")))
	if path.Base(from) == ConfigFile {
		from = path.Dir(from)
	}
	if looksLikeHubName := strings.Count(from, "/") == 1 && !strings.ContainsAny(loadedFrom[:1], `./\~`); looksLikeHubName && hubName != "" {
		return strings.EqualFold(from, hubName) // Another owner's model of the same name is a base.
	}
	own := cmp.Or(hubName, filepath.ToSlash(dir))
	return from == "." || strings.EqualFold(path.Base(from), path.Base(own))
}

// readGGUF leaves out general.source, which is the same model before it was converted.
func readGGUF(file string) (Base, error) {
	m, err := gguf.Open(file)
	if err != nil {
		return Base{}, err
	}
	defer func() { _ = m.Close() }()
	get := func(key string) string { return strings.TrimSpace(gguf.Get(m.Settings, "general."+key, "")) }
	for _, field := range []string{"repo_url", "name", "url", "doi", "uuid"} {
		if key := "base_model.0." + field; get(key) != "" {
			return Base{get(key), "the key general." + key}, nil
		}
	}
	switch {
	case gguf.Get(m.Settings, "general.base_model.count", 0) > 0:
		return Base{"another model", "the key general.base_model.count"}, nil
	case get("basename") != "" && get("finetune") != "":
		return Base{strings.TrimSpace(get("basename") + " " + get("size_label")), "the keys general.basename and general.finetune"}, nil
	}
	return Base{}, nil
}
