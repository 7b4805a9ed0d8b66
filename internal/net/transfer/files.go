package transfer

import (
	"fmt"
	"os"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
)

// A File is content, and where it is in a folder.
type File struct {
	Name    folder.Name
	Content manifest.Content
	// Sealed says that only the recovery file opens it, so that the publisher and any leased holder may have it.
	Sealed bool
	// Public says that any member may have it.
	Public bool
}

// Files lists what a holder of a stage must have whole before it serves a revision, its shard first.
func Files(r *revision.Revision, stage int) []File {
	if !r.Manifest.InRing(stage) {
		return nil
	}
	var files []File
	if r.Manifest.HasWeights() {
		files = append(files, File{Name: folder.ShardOf(r), Content: r.Shards[stage]})
	}
	if stage == 0 {
		files = append(files, File{Name: folder.TextOf(r), Content: r.Text, Public: true})
	}
	if stage == 0 && (r.Weights != "" || r.Manifest.Untrained) {
		files = append(files, File{Name: folder.BackupKey, Content: r.BackupKey})
	}
	return files
}

// Check returns an error if the file at path is not the content. It is folder.ErrDamaged if the file is there and can be read.
func Check(path string, content manifest.Content) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	fault := fmt.Sprintf("it is truncated or has grown: it has %d bytes and should have %d", info.Size(), content.Bytes)
	if info.Size() == content.Bytes {
		missing, err := content.Missing(file)
		if err != nil || len(missing) == 0 {
			return err
		}
		fault = fmt.Sprintf("it has been altered: %d of its %d chunks do not match the manifest", len(missing), content.Chunks())
	}
	return fmt.Errorf("%s %w (%s)", path, folder.ErrDamaged, fault)
}
