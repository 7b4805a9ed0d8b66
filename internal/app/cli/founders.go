package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
)

var founderPattern = regexp.MustCompile(`^(?:(stage-(?:0|[1-9][0-9]*))|seat-[a-z][1-3])$`)

// founderDirs returns the founding folders that `publish` or `recover` wrote in out and that are still there, in order of stage and seat.
// A peer's own folder has none.
func founderDirs(out string) (dirs []string) {
	if folder.Dir(out).Has(folder.Grant) {
		return nil
	}
	files, _ := os.ReadDir(out) // The command that follows says what is wrong with a folder that cannot be read.
	var stages, seats []string
	for _, file := range files {
		if match := founderPattern.FindStringSubmatch(file.Name()); match != nil && match[1] != "" {
			stages = append(stages, filepath.Join(out, file.Name()))
		} else if match != nil {
			seats = append(seats, filepath.Join(out, file.Name()))
		}
	}
	slices.SortStableFunc(stages, func(a, b string) int { return len(a) - len(b) }) // stage-10 comes after stage-9.
	return append(stages, seats...)
}

// peerConfigs returns a configuration for each peer in config.Dir: its own, or each of the publisher's founders that has not left.
func peerConfigs(config node.Config) ([]node.Config, error) {
	dirs := founderDirs(config.Dir)
	if len(dirs) == 0 {
		return []node.Config{config}, nil
	}
	if config.Invite != "" {
		return nil, fmt.Errorf("%s holds a model's founders, which need no invite; leave out --join, or join with a new --dir", config.Dir)
	}
	listen, err := p2p.ParseAddrs(config.Listen)
	if err != nil {
		return nil, err
	}
	var configs []node.Config
	var least int64
	for _, dir := range dirs {
		if folder.Dir(dir).IsRetired() {
			continue
		}
		self, err := folder.Dir(dir).Membership()
		if err != nil {
			return nil, err
		}
		if !publish.IsOwn(self) { // Running it would make that operator's copy stale.
			config.Log.Warn("not running a folder that is for another operator; move it to them, and leave no copy", "folder", dir, "operator", self.Operator)
			continue
		}
		c := config
		c.Dir, c.Log = dir, config.Log.With("folder", filepath.Base(dir))
		if !self.IsEntry() {
			c.Draft = ""
		}
		if len(configs) > 0 { // Only the first can have the given ports.
			c.Listen, c.Announce = p2p.OnAnyPort(listen), nil
		}
		c.Memory, _ = stage.Memory(self.Manifest.ShardSpec(self.Stage))
		configs, least = append(configs, c), least+c.Memory
	}
	switch {
	case len(configs) == 0:
		return nil, fmt.Errorf("every founder in %s has left or is for another operator, who runs it with its own folder as --dir", config.Dir)
	case config.Memory > 0 && config.Memory < least:
		return nil, fmt.Errorf("the founders in %s need about %s of memory together, and --memory allows %s; raise it", config.Dir, printable.Size(least), printable.Size(config.Memory))
	}
	for i := range configs {
		if configs[i].Memory += (config.Memory - least) / int64(len(configs)); config.Memory == 0 {
			configs[i].Memory = 0
		}
	}
	return configs, nil
}
