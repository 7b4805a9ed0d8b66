// Package shard turns some layers of a checkpoint into a GGUF file in a secret basis.
package shard

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// Write streams one stage's shard to w, using every core. The bytes depend only on the checkpoint, layers,
// basis and quant. Unless it is nil, progress is called from this goroutine with counts of tensor bytes.
// It rounds q4_0 plainly: a shard to publish is written in q8_0, and given to Requantise.
func Write(ctx context.Context, w io.Writer, ckpt *model.Checkpoint, layers model.Range, basis *haar.Transform,
	quant model.Quant, progress func(done, total int64),
) error {
	return WriteBlind(ctx, w, ckpt, model.ShardSpec{Layers: layers, Quant: quant}, basis, nil, progress)
}

// A Dealer turns the matrices of blind layers into shares. It is given each site's rows in order, and then asked for its key.
type Dealer interface {
	// Deal takes whole rows of little-endian f32.
	Deal(rows []byte) error
	SiteKey() []byte
}

// WriteBlind is like Write, but gives the matrices of the spec's blind layers, if it has any, to the dealer.
func WriteBlind(ctx context.Context, w io.Writer, ckpt *model.Checkpoint, spec model.ShardSpec, basis *haar.Transform,
	dealer Dealer, progress func(done, total int64),
) error {
	b := &builder{ckpt: ckpt, basis: basis, slabLen: 1 << 22, workers: make([][]float64, runtime.GOMAXPROCS(0)), blind: spec.Blind, dealer: dealer}
	return b.write(ctx, w, spec.Layers, spec.Quant, progress)
}

// WriteWhole writes every layer to path as one shard, for a caller that runs the model by itself. Its basis is no secret.
func WriteWhole(ctx context.Context, path string, ckpt *model.Checkpoint, quant model.Quant, progress func(done, total int64)) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	c, buffered := ckpt.Config, bufio.NewWriterSize(file, 1<<20)
	err = Write(ctx, buffered, ckpt, model.Range{End: c.Layers}, haar.New([32]byte{}, c.Width), quant, progress)
	return errors.Join(err, buffered.Flush(), file.Close())
}

func (b *builder) write(ctx context.Context, w io.Writer, layers model.Range, quant model.Quant, progress func(done, total int64)) error {
	plan, err := b.plan(layers, quant)
	if err != nil {
		return err
	}
	var done, total int64
	for _, t := range plan.ShardTensors(layers) {
		if plan.spec().IsBlind(t) {
			total += t.Info(model.F32).Size()
		} else {
			total += t.Info(plan.quant).Size()
		}
	}
	build := func(r recipe, emit func([]byte) error) error {
		return b.build(ctx, r, func(data []byte) error {
			if err := emit(data); err != nil {
				return err
			}
			if done += int64(len(data)); progress != nil {
				progress(done, total)
			}
			return nil
		})
	}
	return plan.write(w, func(r recipe, file io.Writer) error {
		emit := func(data []byte) error {
			_, err := file.Write(data)
			return err
		}
		if r.Role != model.BlindKey {
			return build(r, emit)
		}
		for _, matrix := range plan.dealt(r.Tensor) {
			if err := build(matrix, b.dealer.Deal); err != nil {
				return err
			}
		}
		return emit(b.dealer.SiteKey())
	})
}

// write writes the header, and has fill write each tensor.
func (l layout) write(w io.Writer, fill func(r recipe, file io.Writer) error) error {
	recipes := l.recipes()
	infos := make([]gguf.Info, len(recipes))
	for i, r := range recipes {
		infos[i] = r.info
	}
	file, err := gguf.NewWriter(w, l.metadata(), infos)
	if err != nil {
		return fmt.Errorf("writing a shard's header: %w", err)
	}
	for _, r := range recipes {
		if err := fill(r, file); err != nil {
			return fmt.Errorf("writing %s of the shard for layers %d to %d: %w", r.Name, l.layers.First, l.layers.End-1, err)
		}
	}
	return file.Close()
}

func (b *builder) plan(layers model.Range, quant model.Quant) (layout, error) {
	config := b.ckpt.Config
	if err := layers.Validate(config); err != nil {
		return layout{}, err
	}
	if b.basis.Dim() != config.Width {
		return layout{}, fmt.Errorf("the basis has width %d, but the model has width %d", b.basis.Dim(), config.Width)
	}
	quant, err := model.ParseQuant(string(quant))
	return layout{config, layers, quant, b.blind}, err
}
