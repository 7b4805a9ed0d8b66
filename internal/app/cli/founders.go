package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gimbal/gimbal/internal/member/folder"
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

// founderConfigs returns a configuration for each founder in config.Dir that is the publisher's own and has not left.
func founderConfigs(config node.Config) (configs hosting, _ error) {
	for _, dir := range founderDirs(config.Dir) {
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
		c.Dir = dir
		configs = append(configs, c)
	}
	if len(configs) == 0 {
		return nil, fmt.Errorf("every founder in %s has left or is for another operator, who runs it with its own folder as --dir", config.Dir)
	}
	return configs, nil
}
