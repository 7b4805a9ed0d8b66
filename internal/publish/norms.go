package publish

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/transform"
)

// No shard has the scales of the norms, and an export must undo them. So the publisher's folder keeps them, for each set of shards.
const normsDir folder.Name = "norms"

func normsFile(d manifest.Description) folder.Name {
	var shards []byte
	for _, stage := range d.Stages {
		shards = append(shards, stage.Shard.CID.Bytes()...)
	}
	return folder.Name(filepath.Join(string(normsDir), manifest.DescribeBytes(shards).CID.String()+".json"))
}

// keepNorms takes the checkpoint from which the described shards were made.
func (p *Publisher) keepNorms(checkpoint *model.Checkpoint, d manifest.Description) error {
	norms, err := train.ReadNorms(checkpoint)
	if err = errors.Join(err, os.MkdirAll(p.dir.Path(normsDir), 0o700)); err != nil {
		return err
	}
	return p.dir.Write(normsFile(d), norms)
}

// loadNorms turns to the model, which is at origin, if the folder lacks them.
func (p *Publisher) loadNorms(ctx context.Context, d manifest.Description, origin string, seed *transform.Secret, progress Progress) (norms train.NormScales, err error) {
	if err = p.dir.Read(normsFile(d), &norms); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, folder.ErrDamaged) {
		return norms, err
	}
	source, err := openSource(ctx, origin, progress, func(s *source) error {
		if !slices.Equal(s.checkpoint.Config.Tensors(), d.Config.Tensors()) {
			return errors.New("it has another shape")
		}
		return nil
	})
	if err == nil {
		defer source.close()
		err = source.checkMade(ctx, d, seed, progress)
	}
	if err != nil {
		return nil, fmt.Errorf("this folder lacks the scales of the model's norms, and %s cannot give them: %w; pass --model with the files that were published", origin, err)
	}
	if d.Quant != model.Q4_0 { // A mistake that nothing has checked must not be kept.
		if err := p.keepNorms(source.checkpoint, d); err != nil {
			return nil, err
		}
	}
	return train.ReadNorms(source.checkpoint)
}

// checkMade tells the published model from a relative of the same shape, by making its shards again.
// Those in q4_0 cannot be made again, and one with blind layers only together with its shares.
func (s *source) checkMade(ctx context.Context, d manifest.Description, seed *transform.Secret, progress Progress) error {
	for number, stage := range d.Stages {
		if d.Quant == model.Q4_0 || number == 0 && len(d.Blind) > 0 {
			continue
		}
		basis := haar.New(transform.BasisSeed(*seed, number), d.Config.Width)
		r, w := io.Pipe()
		go func() {
			defer basis.Erase()
			_ = w.CloseWithError(shard.Write(ctx, w, s.checkpoint, stage.Layers, basis, d.Quant, func(done, total int64) {
				progress.report(fmt.Sprintf("checking stage %d", number), done, total)
			}))
		}()
		made, err := manifest.Describe(bufio.NewReader(r))
		if err != nil {
			return err
		}
		if !made.CID.Equals(stage.Shard.CID) {
			return errors.New("it has other weights")
		}
	}
	return nil
}
