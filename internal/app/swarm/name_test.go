package swarm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gimbal/gimbal/internal/publish"
)

func TestTheDemoPublishesAgainWhenAModelOnDiskChanges(t *testing.T) {
	dir := t.TempDir()
	file, names := filepath.Join(dir, "model.gguf"), map[string]bool{}
	for _, content := range []string{"one", "another"} {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, typed := range []string{file, " " + file, dir} {
			names[PublicationName(publish.Options{Model: typed})] = true
		}
	}
	if len(names) != 4 {
		t.Errorf("two versions of a file and its folder have the names %v", names)
	}
}
