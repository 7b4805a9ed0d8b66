package swarm

import (
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/member/folder"
)

// CopyFolder copies a data folder or a whole publication, within one file system. Shards and shares are large and never change, so it links them.
func CopyFolder(from, to string) error {
	from = filepath.Clean(from)
	return filepath.WalkDir(from, func(path string, entry os.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := filepath.Join(to, path[len(from):])
		if entry.IsDir() {
			return os.Mkdir(target, 0o700)
		}
		if entry.Name() == string(folder.Shard) || filepath.Base(filepath.Dir(path)) == string(folder.Shares) {
			return os.Link(path, target)
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(target, data, 0o600)
	})
}
