// Package hub finds a model's files, in a folder or on Hugging Face. It shares
// its cache and its environment variables with Python's huggingface_hub.
package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// Progress hears of each step: a file, in bytes, or a wait. The total is 0 if it is unknown.
type Progress func(step string, done, total int64)

// A Check may refuse a model before its weights are downloaded. dir has all its other files.
type Check func(dir string, config model.Config) error

// Fetch returns the folder or GGUF file that holds a model. It takes either of those, or a
// Hugging Face name with an optional "@revision", which it downloads unless it is cached.
// It downloads no weights if the config is not supported or a check fails. Progress may be nil.
func Fetch(ctx context.Context, nameOrFolder string, progress Progress, checks ...Check) (dir string, err error) {
	return fetch(ctx, readSettings(os.Getenv), nameOrFolder, progress, checks...)
}

func fetch(ctx context.Context, s settings, typed string, progress Progress, checks ...Check) (string, error) {
	m, path, err := s.locate(typed)
	if path != "" || err != nil {
		return path, err
	}
	c := newCache(s.cache, m)
	dir, state := c.find()
	switch {
	case state == complete, state == usable && s.offline:
		return dir, nil
	case s.offline:
		return "", s.notCached(m)
	}
	if progress == nil {
		progress = func(string, int64, int64) {}
	}
	if state == usable {
		s.maxWaits = 0 // What is cached will do.
	}
	fresh, err := download(ctx, s, m, progress, checks)
	if err != nil && state == usable && ctx.Err() == nil {
		return dir, nil
	}
	return fresh, err
}

// locate returns the model on the hub that was typed, or else the path of one on disk.
func (s settings) locate(typed string) (m repo, path string, err error) {
	typed = strings.TrimSpace(typed)
	if path, ok := Local(typed); ok {
		path, err = localModel(path)
		return m, path, err
	}
	if isGGUF(typed) {
		return m, "", fmt.Errorf("there is no file %q: check the path, or download the GGUF file first", typed)
	}
	if m, err = parseName(typed); err == nil && s.cache == "" {
		err = errors.New("there is no home folder to keep models in: set HF_HOME")
	}
	return m, "", err
}

func (s settings) notCached(m repo) error {
	return fmt.Errorf("%s is not in %s, or not whole, and HF_HUB_OFFLINE is set: unset it to download the model, or give a folder that holds it", m, s.cache)
}

// Local returns the path that Fetch takes what was typed for, if it does.
func Local(typed string) (path string, ok bool) {
	path = expandHome(strings.TrimSpace(typed))
	return path, exists(path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func localModel(path string) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		if !isGGUF(path) && !gguf.HasMagic(path) { // Ollama's files have no extension
			return "", fmt.Errorf("%s is a file, but not GGUF: give the folder that holds config.json and the safetensors weights", path)
		}
	} else if !exists(filepath.Join(path, configFile)) {
		entries, _ := os.ReadDir(path) // only for a hint
		for _, entry := range entries {
			if isGGUF(entry.Name()) {
				return "", fmt.Errorf("the folder %s has no config.json: give one of its GGUF files, such as %q", path, filepath.Join(path, entry.Name()))
			}
		}
		return "", fmt.Errorf("the folder %s has no config.json: give the folder that holds it and the safetensors weights", path)
	}
	return filepath.Abs(path)
}

func isGGUF(name string) bool { return strings.EqualFold(filepath.Ext(name), ".gguf") }

// A repo is a model on the hub.
type repo struct{ name, revision string }

func (m repo) String() string {
	if m.revision == "main" {
		return m.name
	}
	return m.name + "@" + m.revision
}

// segment is one safe part of a path. Everything that reaches the cache's paths matches it.
const segment = `\w([\w.-]{0,126}\w)?`

var (
	namePattern     = regexp.MustCompile(`^` + segment + `(/` + segment + `)?$`)
	revisionPattern = regexp.MustCompile(`^` + segment + `(/` + segment + `){0,4}$`)
	weightsPattern  = regexp.MustCompile(`^` + segment + `\.safetensors$`)
	sha1Pattern     = regexp.MustCompile(`^[0-9a-f]{40}$`)
	sha256Pattern   = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func parseName(typed string) (repo, error) {
	name, revision, pinned := strings.Cut(typed, "@")
	if page, ok := strings.CutPrefix(name, defaultEndpoint+"/"); ok {
		name = strings.TrimSuffix(strings.TrimSuffix(page, "/"), "/tree/main")
	}
	if !pinned {
		revision = "main"
	}
	if !namePattern.MatchString(name) || strings.Contains(name, "--") {
		return repo{}, fmt.Errorf("there is no folder %q: check the path, or give a Hugging Face name such as HuggingFaceTB/SmolLM2-135M-Instruct", typed)
	}
	if !revisionPattern.MatchString(revision) {
		return repo{}, fmt.Errorf("%q is not a revision: put a branch, tag or commit after the @", revision)
	}
	return repo{name, revision}, nil
}
