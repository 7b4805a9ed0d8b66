package publisher

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gimbal/gimbal/internal/calibrate"
	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/haar"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/transform"
)

// prepareCalibration finds a fault in the text before the long work.
func (s *source) prepareCalibration(o Options) (err error) {
	if o.Quant != model.Q4_0 {
		if o.Calibration != "" {
			return fmt.Errorf("--calibration is only for --quant q4_0; %s needs none", o.Quant)
		}
		return nil
	}
	passage := calibrate.DefaultText
	if o.Calibration != "" {
		passage, err = calibrate.ReadText(o.Calibration)
	}
	if err == nil {
		s.windows, err = calibrate.Windows(s.codec, s.checkpoint.Config, passage)
	}
	if err != nil {
		return fmt.Errorf("--calibration: %w", err)
	}
	return nil
}

// narrow replaces the founders' q8_0 shards by q4_0 ones, in their folders and in d, if d calls for that.
func (s *source) narrow(ctx context.Context, d *manifest.Description, founders []*founder, progress Progress) error {
	if d.Quant != model.Q4_0 {
		return nil
	}
	r := ring{*d, founders, engine.NewPool(0)}
	defer r.pool.Close()
	run := calibrate.New(d.Config, s.windows, r.pool)
	for stage, f := range founders {
		path := f.dir.Path(folder.Shard)
		wide := path + ".q8_0"
		if err := os.Rename(path, wide); err != nil {
			return err
		}
		var err error
		d.Stages[stage].Shard, err = createFile(path, func(w io.Writer) error {
			return run.Narrow(ctx, w, wide, d.Stages[stage].Layers, func(done, total int64) {
				progress.report(fmt.Sprintf("calibrating stage %d", stage), done, total)
			})
		})
		if err != nil {
			return err
		}
		if err := errors.Join(os.Remove(wide), r.cross(stage, run.States)); err != nil {
			return err
		}
	}
	return nil
}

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
