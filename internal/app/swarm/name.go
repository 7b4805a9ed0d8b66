package swarm

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/publish"
)

// PublicationName names a folder, and is the same for the same model and layout. A model on disk is known by its files' sizes and times.
func PublicationName(o publish.Options) string {
	identity := sha256.New()
	name := o.Model
	if path, ok := hub.Local(o.Model); ok {
		name, _ = filepath.Abs(path) // Without it, the files still tell models apart.
		files, _ := os.ReadDir(path) // A GGUF file has none.
		paths := []string{path}
		for _, file := range files {
			paths = append(paths, filepath.Join(path, file.Name()))
		}
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && !info.IsDir() {
				_, _ = fmt.Fprintf(identity, "%s %d %d\n", info.Name(), info.Size(), info.ModTime().UnixNano())
			}
		}
	}
	_, _ = fmt.Fprintf(identity, "%s", name)
	if o.EntryLayers != 0 {
		_, _ = fmt.Fprintf(identity, "\n%d", o.EntryLayers)
	}
	if o.IsBlind() {
		_, _ = fmt.Fprintf(identity, "\n%s %d %d", strings.ToLower(strings.TrimSpace(o.Blind)), max(o.BlindStages, 1), o.Stages)
		return fmt.Sprintf("%x-%s-blind", identity.Sum(nil)[:6], o.Quant)
	}
	return fmt.Sprintf("%x-%s-%d-stages", identity.Sum(nil)[:6], o.Quant, o.Stages)
}
