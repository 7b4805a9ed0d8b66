package publish

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/transform"
)

// Calibration gives other bytes on another CPU, so the seed cannot make a q4_0 shard again.
// The publisher's folder keeps a copy instead, which only the seed opens.
func sealedPath(publisher folder.Dir, stage int) string {
	return publisher.Path(folder.Name(fmt.Sprintf("stage-%d.sealed", stage)))
}

// sealShards keeps those copies, if there is to be a recovery file.
func sealShards(o Options, publisher folder.Dir, founders []*founder, seed *transform.Secret) error {
	if o.Quant != model.Q4_0 || o.Recovery == "" {
		return nil
	}
	for stage, f := range founders {
		if _, err := encipher(sealedPath(publisher, stage), f.dir.Path(folder.Shard), stage, seed); err != nil {
			return err
		}
	}
	return nil
}

func (p *Publisher) unsealShards(founders []*founder, seed *transform.Secret) error {
	for _, f := range founders {
		path := sealedPath(p.dir, f.stage)
		content, err := encipher(f.dir.Path(folder.Shard), path, f.stage, seed)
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
func encipher(to, from string, stage int, seed *transform.Secret) (manifest.Content, error) {
	key := haar.Derive(*seed, "sealed shard", stage)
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
