package sharestore

import (
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/transform/refresh"
)

// Copy reads one epoch's share into memory. It changes nothing, so the folder may be in use.
func Copy(dir string, epoch refresh.Epoch) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(dir, fileName(epoch, shareExt)))
	if err != nil {
		return nil, err
	}
	_, body, err := parse(data)
	return body, err
}
