package hub

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	configFile    = "config.json"
	tokenizerFile = "tokenizer.json"
	weightsFile   = "model.safetensors"
	indexFile     = "model.safetensors.index.json"
	// So few models have this one that a cache counts as complete with no record of its absence.
	toolTemplateFile = "additional_chat_templates/tool_use.jinja"
)

func optionalFiles() []string {
	return []string{"generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json"}
}

// cache is one model's part of huggingface_hub's cache:
//
//	refs/REVISION          holds a commit
//	snapshots/COMMIT/FILE  links to a blob
//	blobs/HASH             holds a file
//	.no_exist/COMMIT/FILE  says that the commit has no such file
type cache struct{ dir, locks, revision string }

func newCache(root string, m repo) cache {
	folder := "models--" + strings.ReplaceAll(m.name, "/", "--")
	return cache{filepath.Join(root, folder), filepath.Join(root, ".locks", folder), m.revision}
}

func (c cache) path(parts ...string) string { return filepath.Join(c.dir, filepath.Join(parts...)) }

type state int

const (
	incomplete state = iota
	usable           // it may lack an optional file that the hub has
	complete
)

// find looks for the model without using the network.
func (c cache) find() (dir string, _ state) {
	commit := c.revision
	if ref, err := os.ReadFile(c.path("refs", c.revision)); err == nil {
		commit = strings.TrimSpace(string(ref))
	}
	if !sha1Pattern.MatchString(commit) {
		return "", incomplete
	}
	dir = c.path("snapshots", commit)
	weights, err := weightFiles(dir)
	if err != nil {
		return "", incomplete
	}
	for _, name := range append(weights, configFile, tokenizerFile) {
		if checkWhole(filepath.Join(dir, name), name) != nil {
			return "", incomplete
		}
	}
	found := complete
	for _, name := range optionalFiles() {
		if path := filepath.Join(dir, name); exists(path) {
			if checkWhole(path, name) != nil {
				return "", incomplete
			}
		} else if !c.knownAbsent(commit, name) {
			found = usable
		}
	}
	return dir, found
}

// knownAbsent also reads the listing that Python's snapshot_download leaves.
func (c cache) knownAbsent(commit, name string) bool {
	if exists(c.path(".no_exist", commit, name)) {
		return true
	}
	var tree struct{ Files map[string]struct{} }
	data, err := os.ReadFile(c.path("trees", commit+".json"))
	if err != nil || json.Unmarshal(data, &tree) != nil || len(tree.Files) == 0 {
		return false
	}
	_, listed := tree.Files[name]
	return !listed
}

// weightFiles allows only names that are safe in the cache and in a request.
func weightFiles(dir string) ([]string, error) {
	names, err := model.WeightFiles(dir)
	for _, name := range names {
		if !weightsPattern.MatchString(name) {
			return nil, fmt.Errorf("%s names %.80q, which is not a safetensors file beside it", indexFile, name)
		}
	}
	return names, err
}

// write replaces a small file atomically. Its temporary name is unique, as it takes no lock.
func (c cache) write(content string, parts ...string) error {
	path := c.path(parts...)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temporary := c.path(rand.Text() + ".incomplete")
	if err := os.WriteFile(temporary, []byte(content), 0o666); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

// link puts a blob in a snapshot, moving it there if the system has no symbolic links.
func (c cache) link(blob, commit, name string) error {
	temporary, path := c.path("snapshots", commit, rand.Text()+".incomplete"), c.path("snapshots", commit, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if os.Symlink(filepath.Join(strings.Repeat("../", 2+strings.Count(name, "/")), "blobs", blob), temporary) != nil {
		temporary = c.path("blobs", blob)
	}
	return os.Rename(temporary, path)
}
