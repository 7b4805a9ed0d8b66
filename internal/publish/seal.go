package publish

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/transform"
)

// Calibration gives other bytes on another CPU, so the seed cannot make a q4_0 shard again.
// The publisher's folder keeps a copy instead, which only the seed opens.
func sealedPath(publisher folder.Dir, stage int) string {
	return publisher.Path(folder.Name(fmt.Sprintf("stage-%d.sealed", stage)))
}

// sealShards keeps those copies, in the folder of their weights.
func sealShards(publisher folder.Dir, weights revision.Weights, founders []*founder, seed *transform.Secret) error {
	if err := os.MkdirAll(string(publisher), 0o700); err != nil {
		return err
	}
	for stage, f := range founders {
		// An update that is run again finds the copies of its first run, which may be cut short or the only ones.
		path := sealedPath(publisher, stage)
		if err := os.RemoveAll(path + ".new"); err != nil {
			return err
		}
		if _, err := encipher(path+".new", f.dir.Path(folder.Shard), weights, stage, seed); err != nil {
			return err
		}
		if err := os.Rename(path+".new", path); err != nil {
			return err
		}
	}
	return atomicfile.SyncDir(string(publisher))
}

func (p recipe) unsealShards(founders []*founder, seed *transform.Secret) error {
	for _, f := range founders {
		path := sealedPath(p.sealed, f.stage)
		content, err := encipher(f.dir.Path(folder.Shard), path, p.weights, f.stage, seed)
		if errors.Is(err, os.ErrNotExist) || err == nil && !content.CID.Equals(p.Manifest.Stages[f.stage].Shard.CID) {
			return fmt.Errorf("%s is missing or damaged, and a q4_0 shard cannot be rebuilt without it; restore it from a backup of the publisher's folder", path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// encipher copies a file through AES-CTR, which is its own inverse. A key serves one shard only,
// so the counter starts at zero, and the CID in the signed manifest authenticates the result.
func encipher(to, from string, weights revision.Weights, stage int, seed *transform.Secret) (manifest.Content, error) {
	key := haar.Derive(*seed, "sealed shard"+string(weights), stage)
	defer clear(key[:])
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return manifest.Content{}, err
	}
	file, err := os.Open(from)
	if err != nil {
		return manifest.Content{}, err
	}
	defer func() { _ = file.Close() }()
	return createFile(to, func(w io.Writer) error {
		_, err := io.Copy(w, cipher.StreamReader{S: cipher.NewCTR(block, make([]byte, aes.BlockSize)), R: file})
		return err
	})
}
