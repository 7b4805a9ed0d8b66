package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/gimbal/gimbal/internal/model/modelfile"
)

const (
	configFile  = "config.json"
	weightsFile = "model.safetensors"
	indexFile   = weightsFile + ".index.json"
	maxFiles    = 1000 // Llama 3.1 405B has 191
	// maxJSON bounds config.json, an index and a safetensors header. Llama 3.1 405B's index has 94 kB.
	maxJSON = 16 << 20
)

// ReadConfig reads a folder's config.json, and checks that the model is supported. It needs no weights.
func ReadConfig(dir string) (Config, error) { return ReadConfigFile(filepath.Join(dir, configFile)) }

// ReadConfigFile is ReadConfig for the file itself.
func ReadConfigFile(path string) (Config, error) {
	data, err := modelfile.Read(path, maxJSON)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("%w; name a folder that holds a model's config.json and safetensors files", err)
	} else if err != nil {
		return Config{}, err
	}
	config, err := parseConfig(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

func openFolder(dir string) (*Checkpoint, error) {
	config, err := ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{Config: config, tensors: map[string]stored{}}
	if err := c.load(dir); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("model in %s: %w", dir, err)
	}
	return c, nil
}

func (c *Checkpoint) load(dir string) error {
	names, err := WeightFiles(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := c.addFile(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	keepText(c.tensors)
	if c.Config.TiedHead {
		if err := c.resolveTie(); err != nil {
			return err
		}
	}
	return c.renameTensors()
}

// WeightFiles names the files in dir that should hold its text model's weights. It prefers the single file to an index, as transformers does.
func WeightFiles(dir string) ([]string, error) {
	if _, err := os.Stat(filepath.Join(dir, weightsFile)); !errors.Is(err, fs.ErrNotExist) {
		return []string{weightsFile}, nil
	}
	data, err := modelfile.Read(filepath.Join(dir, indexFile), maxJSON)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no %s or %s; download the weights as safetensors, or name a GGUF file itself (.bin files are not read)", weightsFile, indexFile)
	} else if err != nil {
		return nil, err
	}
	names, err := parseIndex(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", indexFile, err)
	}
	return names, nil
}

func parseIndex(data []byte) ([]string, error) {
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	if err := decodeJSON(data, &index); err != nil {
		return nil, err
	}
	maps.DeleteFunc(index.Files, func(tensor, _ string) bool { return isUnused(tensor) })
	names := slices.Compact(slices.Sorted(maps.Values(index.Files)))
	if len(names) == 0 || len(names) > maxFiles {
		return nil, fmt.Errorf("weight_map names %d files, not 1 to %d; download the model again", len(names), maxFiles)
	}
	for _, name := range names {
		// Only the name is checked: Hugging Face's cache is made of links to another folder.
		if !filepath.IsLocal(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return nil, fmt.Errorf("%.100q is not a file inside the model's folder; get the model from a source you trust", name)
		}
	}
	return names, nil
}

func (c *Checkpoint) addFile(path string) error {
	file, size, err := modelfile.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the file is missing; download the model again")
	} else if err != nil {
		return err
	}
	c.files = append(c.files, file)
	tensors, err := indexSafetensors(file, size)
	if err != nil {
		return err
	}
	for name, t := range tensors {
		if _, seen := c.tensors[name]; seen {
			return fmt.Errorf("tensor %.100q is also in another file; download the model again", name)
		}
		c.tensors[name] = t
	}
	return nil
}

// resolveTie handles a tied model that stores a head anyway. Like transformers, it takes
// either tensor for both when one is absent, and unties them when they differ.
func (c *Checkpoint) resolveTie() error {
	names := c.Config.family().names.outer
	embedding, head := names[Embedding], names[Head]
	if _, found := c.tensors[head]; !found {
		return nil
	}
	if _, found := c.tensors[embedding]; !found {
		c.tensors[embedding] = c.tensors[head]
	} else if same, err := c.headIsEmbedding(embedding, head); err != nil || !same {
		c.Config.TiedHead = false
		return err
	}
	delete(c.tensors, head)
	return nil
}

func (c *Checkpoint) headIsEmbedding(embedding, head string) (bool, error) {
	names, width := [2]string{embedding, head}, c.Config.Width
	var rows [2][]float32
	for i, name := range names {
		if err := c.tensors[name].check(Weight{Name: name, Shape: []int{c.Config.Vocab, width}}); err != nil {
			return false, err
		}
		rows[i] = make([]float32, width)
	}
	for row := range int64(c.Config.Vocab) {
		for i, name := range names {
			if err := c.Read(name, row*int64(width), rows[i]); err != nil {
				return false, err
			}
		}
		if !slices.Equal(rows[0], rows[1]) {
			return false, nil
		}
	}
	return true, nil
}

// renameTensors checks the files' tensors, splits those that are fused, and gives them the names that Read takes.
func (c *Checkpoint) renameTensors() error {
	unexpected := c.tensors
	c.tensors = map[string]stored{}
	c.Config.family().names.modernise(unexpected)
	if err := c.takeStacks(unexpected); err != nil {
		return err
	}
	for _, weight := range c.Config.Weights() {
		t, found := unexpected[weight.Name]
		if !found {
			return missingTensor(weight.Name)
		}
		if err := t.check(weight); err != nil {
			return err
		}
		delete(unexpected, weight.Name)
		first := 0
		for _, part := range weight.Parts {
			c.tensors[part.Name] = c.Config.asApplied(part, t.rows(first, part.Rows))
			first += part.Rows
		}
	}
	if len(unexpected) > 0 {
		return fmt.Errorf("tensor %.100q is no part of the %s model that config.json describes; use the config.json that came with these weights, or another model",
			slices.Min(slices.Collect(maps.Keys(unexpected))), c.Config.Architecture)
	}
	return nil
}

func missingTensor(name string) error {
	return fmt.Errorf("tensor %s is missing; download the whole model, with the config.json that came with it", name)
}

func decodeJSON(data []byte, v any) error {
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%w; correct the JSON or download the model again", err)
	}
	return nil
}
